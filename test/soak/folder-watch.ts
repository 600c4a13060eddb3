// A reader beside a pull. Whenever it finds all of a version's files in the folder, they must be those of one version.

import { mkdirSync, readFileSync, watch } from "node:fs";
import { join } from "node:path";
import { ignoring } from "../../protocol/errors.ts";
import { versionOfBytes, WEIGHTS } from "./contents.ts";
import { type Holdings, Violation } from "./ledger.ts";

function look(folder: string): string | undefined {
  const read = (path: string): Buffer => readFileSync(join(folder, path));
  try {
    const files = { [WEIGHTS]: read(WEIGHTS), vocabulary: read("vocabulary") };
    // Otherwise the two were not there at one instant.
    return files[WEIGHTS].equals(read(WEIGHTS)) ? versionOfBytes(files) : undefined;
  } catch (error) {
    return ignoring("ENOENT")(error);
  }
}

/** Looks at each change to the folder during `pull`, and once more when that has ended or failed. */
export async function watchingFolder<T>(folder: string, everybody: Holdings[], pull: () => Promise<T>): Promise<T> {
  mkdirSync(folder, { recursive: true });
  const seen = new Set<string | undefined>();
  const watcher = watch(folder, () => seen.add(look(folder)));
  return pull().finally(() => {
    watcher.close();
    seen.add(look(folder));
    if ([...seen].some((id) => id && !everybody.some(({ versions }) => versions.has(id))))
      throw new Violation("A folder held files of two releases.");
  });
}
