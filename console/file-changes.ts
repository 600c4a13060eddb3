import type { VersionFile } from "../protocol/wire/models.ts";

export interface FileChange {
  path: string;
  kind: "added" | "removed" | "changed";
  before?: VersionFile;
  after?: VersionFile;
}

/** The files that differ between two versions, by path. */
export function fileChanges(from: VersionFile[], to: VersionFile[]): FileChange[] {
  const [old, fresh] = [new Map(from.map((file) => [file.path, file])), new Map(to.map((file) => [file.path, file]))];
  return [...new Set([...old.keys(), ...fresh.keys()])].sort().flatMap((path): FileChange[] => {
    const [before, after] = [old.get(path), fresh.get(path)];
    if (before?.digest === after?.digest) return [];
    return [{ path, before, after, kind: !before ? "added" : !after ? "removed" : "changed" }];
  });
}
