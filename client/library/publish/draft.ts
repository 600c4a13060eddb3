import { inPages } from "../../../protocol/batches.ts";
import { digestOf } from "../../../protocol/checksums.ts";
import { badSource, messageOf, type WarmstartError } from "../../../protocol/errors.ts";
import type { Inherited } from "../../../protocol/formats/inspect.ts";
import type { Selection } from "../../../protocol/globs.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { withoutFilledFolders } from "../../../protocol/paths.ts";
import type { VersionFile } from "../../../protocol/wire/models.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import type { Commit, ManifestFile, Missing, Pending } from "../../../protocol/wire/publishes.ts";
import { type Api, at } from "../api.ts";
import { readRange } from "../download/faults.ts";
import type { Observer } from "../observer.ts";

/** The version that `--from` names. */
interface Base extends Inherited {
  files: (VersionFile & { location: string })[];
}

/** A publish that is open at the service, and is having its files added. */
export interface Draft {
  api: Api;
  route: string;
  base: Base;
  /** Whether there is an earlier version to take unchanged tensors from. */
  hasBases?: boolean;
  options: Observer & Selection & { force?: boolean };
}

export type Published = Exclude<Commit, Pending> & { bytesUploaded: number };

/** `ref` is `NAME@VERSION`. With none, the base has no files. */
export async function openBase(api: Api, ref = ""): Promise<Base> {
  const files = ref ? await api.list<VersionFile>(at`/models/${ref}/files`) : [];
  return {
    files: files.map((file) => ({ ...file, location: `${ref}/${file.path}` })),
    async read({ path, size, location }, length) {
      if (length === 0) return Buffer.alloc(0);
      // A renewal is not counted as a pull.
      const body = { paths: [path], purpose: "renew" };
      const plan = await api.call<Plan>("POST", at`/models/${ref}/resolve`, { body });
      return readRange(api.connections, { ...plan.files[0], size }, { offset: 0, length }).catch((error: unknown) => {
        throw unreadable(
          `${location} could not be read from here, to check the index against its shards: ${messageOf(error)}.`,
        );
      });
    },
  };
}

/** The service may reach a store that this machine cannot. */
export function unreadable(problem: string): WarmstartError {
  return badSource(problem, "Try again where the store can be reached, or pass --force.");
}

/** Gives the digests that the service lacks. */
export async function addFiles({ api, route, options }: Draft, files: ManifestFile[]): Promise<string[]> {
  return (await api.call<Missing>("POST", `${route}/files`, { body: { files }, signal: options.signal })).missing;
}

/** Adds the empty folders that the base has not filled, since one at a pack's path would replace it, and gives those. */
export async function addEmptyFolders(draft: Draft, paths: string[]): Promise<ManifestFile[]> {
  const content = { kind: "folder" as const, size: 0, chunks: "", digest: digestOf(0, new Uint8Array()) };
  const folders = paths.map((path) => ({ path, ...content }));
  const staying = new Set(withoutFilledFolders<Pick<ManifestFile, "path" | "kind">>([...draft.base.files, ...folders]));
  const added = folders.filter((folder) => staying.has(folder));
  for (const page of inPages(added, PAGE_FILES)) await addFiles(draft, page);
  return added;
}
