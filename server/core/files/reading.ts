// Finds the bytes of a volume's files, and streams them with a check.

import type { ByteRange } from "../../../protocol/checksums.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { VolumeFile } from "../../../protocol/wire/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { ByteStream } from "../../stores/store.ts";
import { volumeFor } from "../accounts/grants.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { activeCopies, type Placed } from "../copies/copies.ts";
import type { Located } from "../copies/objects.ts";
import { arrivalSumsOf, type Content, streamContent } from "../copies/streaming.ts";
import { type Found, filesAt, noSuchFile } from "./lookup.ts";

/** A file whose bytes the service can stream itself. Opening it counts as a read and may start a fill. */
export interface ReadableFile {
  file: VolumeFile;
  /** Left out for a file of a version. */
  volumeId?: string;
  checksum?: Found["checksum"];
  open(range: ByteRange): Promise<ByteStream>;
}

/** A file, and the copy that holds it unless it is empty. */
export interface LocatedFile extends Omit<Found, "blobId"> {
  located?: Located | Placed;
}

/** Finds the bytes of files on a volume. Throws if one of them is not there. */
export async function locateFiles(ctx: Context, volume: VolumeRow, paths: string[]): Promise<LocatedFile[]> {
  // A merge or an overwrite can come between the two statements, so a file with no copy is looked up once more.
  for (let isRetry = false; ; isRetry = true) {
    const found = await filesAt(ctx, volume, paths);
    const blobIds = [...found.values()].flatMap(({ blobId }) => blobId ?? []);
    const ready = (await activeCopies(ctx.db, volume.id, blobIds)).filter(({ copy }) => copy.state === "ready");
    const byBlob = new Map(ready.map((placed) => [placed.blob.id, placed]));
    const files = paths.map((path): LocatedFile => {
      const { file, blobId, checksum } = found.get(path) ?? {};
      if (!file) throw noSuchFile({ volume: volume.name, path });
      if (file.size === 0) return { file, checksum };
      if (blobId === undefined)
        return { file, located: { volume, copy: { id: "", object: { path, etag: file.etag } } } };
      return { file, checksum, located: byBlob.get(blobId) };
    });
    const lost = files.find(({ file, located }) => file.size > 0 && !located);
    if (!lost) return files;
    if (!isRetry) continue;
    const place = formatPlace({ volume: volume.name, path: lost.file.path });
    throw new WarmstartError("no_good_copy", `The stored copy of ${place} is damaged.`, "Write the file again.");
  }
}

async function contentOf(ctx: Context, { file: { size }, located }: LocatedFile): Promise<Content> {
  if (!located) return { size, sources: [] };
  const sources = [located];
  if (!("blob" in located)) return { size, sources };
  if (located.blob.digest) return { size, sources, blockSums: located.blob.blockSums };
  return { size, sources, arrivalSums: await arrivalSumsOf(ctx, located) };
}

/** Nothing if there is no file at the path. */
export async function readableOn(
  ctx: Context,
  caller: Caller,
  name: string,
  path: string,
): Promise<ReadableFile | undefined> {
  const volume = await volumeFor(ctx.db, caller, name, "read", [path]);
  const [found] = (await locateFiles(ctx, volume, [path]).catch(ignoring("not_found", "invalid"))) ?? [];
  if (!found) return undefined;
  return {
    file: found.file,
    volumeId: volume.id,
    checksum: found.checksum,
    async open(range) {
      ctx.memory.tally.use(volume.id, { reads: 1, plannedBytes: range.length });
      return streamContent(ctx, await contentOf(ctx, found), range);
    },
  };
}
