// Small files go through the service, many to a request, since a multipart upload would cost each a dozen requests.

import { inBatches, inParallel } from "../../../protocol/batches.ts";
import { tryOrUndefined } from "../../../protocol/errors.ts";
import { MAX_BLOBS_REQUEST_BYTES, MAX_SMALL_BLOB_BYTES, UPLOAD_BATCH_BLOBS } from "../../../protocol/limits.ts";
import { totalSize } from "../../../protocol/quantities.ts";
import type { Declined, SmallBlob } from "../../../protocol/wire/publishes.ts";
import type { Api } from "../api.ts";
import { readSmall } from "../local/disk.ts";
import { changed, type SummedFile } from "../local/scan.ts";

/** Base64 adds a third to the bytes, and the digests take far less than what is then left. */
const BATCH = { count: UPLOAD_BATCH_BLOBS, weight: 0.7 * MAX_BLOBS_REQUEST_BYTES };
/** The service stores six of a batch at a time, and a distant store takes as long for a small file as for none. */
const BATCHES_AT_ONCE = 8;

interface Sending {
  /** Of the publish or the write. */
  route: string;
  signal?: AbortSignal;
  onStored(bytes: number): void;
}

/** Sends those of the files that are small, and gives the others, with any that the service declines. */
export async function sendSmallFiles(api: Api, files: SummedFile[], sending: Sending): Promise<SummedFile[]> {
  const { route, signal, onStored } = sending;
  const small = files.filter(({ size }) => size <= MAX_SMALL_BLOB_BYTES);
  const left = new Set(files);
  const batches = inBatches(small, ({ size }) => size, BATCH);
  await inParallel(batches, BATCHES_AT_ONCE, async (batch) => {
    const blobs = batch.map(toSmallBlob);
    const { declined } = await api.call<Declined>("POST", `${route}/blobs`, { body: { blobs }, signal });
    const stored = batch.filter(({ digest }) => !declined.includes(digest));
    for (const file of stored) left.delete(file);
    onStored(totalSize(stored));
  });
  return [...left];
}

function toSmallBlob(file: SummedFile): SmallBlob {
  const bytes = tryOrUndefined(() => readSmall(file.location, Buffer.allocUnsafe(file.size)));
  if (!bytes) throw changed(file);
  return { digest: file.digest, content: bytes.toString("base64") };
}
