import type { Condition, VolumeFile } from "../../../protocol/wire/files.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { countWrites } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { transact } from "../database.ts";
import { putFiles, rowsAt } from "./changes.ts";
import type { ReadableFile } from "./reading.ts";
import { type CheckedBody, type Destination, putStreamed, writableVolume } from "./streamed.ts";

/** Copies a file, and gives the copy's etag. Inside one global or network volume no bytes move, and `read` is not called. */
export async function copyFile(
  ctx: Context,
  caller: Caller,
  { file, volumeId }: ReadableFile,
  destination: Destination,
  condition: Condition,
  read: () => Promise<CheckedBody>,
): Promise<string> {
  const volume = await writableVolume(ctx, caller, destination, file.size);
  const isLinkable = volume.id === volumeId && volume.kind !== "external";
  const linked = isLinkable && (await linkFile(ctx, caller, volume, file, destination, condition));
  return linked || putStreamed(ctx, caller, destination, await read(), condition);
}

/** Gives a file's content another path on its own volume, with no bytes moved. Nothing if the file has changed meanwhile. */
async function linkFile(
  ctx: Context,
  caller: Caller,
  volume: VolumeRow,
  from: VolumeFile,
  { path, contentType, metadata }: Destination,
  condition: Condition,
): Promise<string | undefined> {
  return transact(ctx, async (tx) => {
    await lockVolume(tx, volume.id);
    const { blobId, etag, checksum } = (await rowsAt(tx, volume.id, [from.path])).get(from.path) ?? {};
    if (!blobId || etag !== from.etag) return undefined;
    await putFiles(ctx, tx, volume, [{ path, blobId, etag, contentType, metadata, checksum, ...condition }]);
    await countWrites(ctx, tx, caller, volume, [path]);
    return etag;
  });
}
