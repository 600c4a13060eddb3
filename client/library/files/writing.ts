// Writes to a volume. Each file's `path` is where it is to go.

import { inPages, inParallel } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { totalSize } from "../../../protocol/quantities.ts";
import type {
  BucketUpload,
  Condition,
  FileCount,
  OpenWrite,
  WriteRequest,
  Written,
} from "../../../protocol/wire/files.ts";
import { type Api, at } from "../api.ts";
import { checkUnchanged, type SourceFile, type SummedFile } from "../local/scan.ts";
import type { Observer } from "../observer.ts";
import { type Delivery, deliver, hashFiles, manifestPages, orAbandon, toManifest } from "../upload/deliver.ts";
import { type AskForParts, type Lacking, Uploader } from "../upload/upload.ts";
import { checkChange, type RoutedFile } from "./places.ts";

export interface WriteOptions extends Observer, Condition {
  contentType?: string;
}

export interface CopyResult extends FileCount {
  unchanged: number;
  bytesTransferred: number;
}

/** A copy or a move in progress. Each step adds what it did to the `result`. */
export interface Copying {
  api: Api;
  options: WriteOptions;
  result: CopyResult;
  /** The source is about to be deleted, so only a checksum can show that the destination has a file already. */
  isMove: boolean;
}

const BUCKET_CALLS_AT_ONCE = 4;

/** The options that the service applies to each file. */
function termsOf({ ifAbsent, ifEtag, contentType }: WriteOptions): Omit<WriteOptions, keyof Observer> {
  return { ifAbsent, ifEtag, contentType };
}

async function write(copying: Copying, volume: string, body: WriteRequest, content: Partial<Delivery>): Promise<void> {
  const { api, options, result } = copying;
  const request = { body, signal: options.signal };
  const { id, missing } = await api.call<OpenWrite>("POST", at`/volumes/${volume}/writes`, request);
  const route = at`/writes/${id}`;
  const written = await orAbandon(api, route, () => deliver<Written>(api, { ...content, route, missing }, options));
  result.unchanged += written.unchanged.length;
  result.bytesTransferred += written.bytesUploaded;
}

export async function writeLocalFiles(copying: Copying, volume: string, local: SourceFile[]): Promise<void> {
  for (const files of manifestPages(await hashFiles(local, copying.options))) {
    const body = { files: files.map((file) => ({ ...toManifest(file), ...termsOf(copying.options) })) };
    await write(copying, volume, body, { files });
  }
}

/** From the volume `source`. The service names the same blobs again, or has a job copy them. */
export async function writeHeldFiles(
  copying: Copying,
  volume: string,
  source: string,
  held: RoutedFile[],
): Promise<void> {
  for (const page of inPages(held, PAGE_FILES)) {
    const files = page.map(({ path: from, location: path, size, etag, contentType }) => {
      const terms = termsOf(copying.options);
      return { from, path, size, etag, ...terms, contentType: terms.contentType ?? contentType };
    });
    await write(copying, volume, { source, files }, { heldBytes: totalSize(page) });
  }
}

/** Uploads straight into a user's bucket, where each file is an upload of its own. */
export async function writeToBucket(
  { api, options, result }: Copying,
  volume: string,
  local: SourceFile[],
): Promise<void> {
  const route = at`/volumes/${volume}/uploads`;
  const uploadIds = new Map<SummedFile, string | undefined>();
  const ask: AskForParts = async (files) => {
    const lacking: Lacking[] = [];
    await inParallel(files, BUCKET_CALLS_AT_ONCE, async (file) => {
      // Nobody checks a bucket's bytes afterwards, so this is the last chance to notice a change.
      await checkUnchanged([file]);
      const { path, size, digest } = file;
      const body = { path, size, digest, uploadId: uploadIds.get(file), ...termsOf(options) };
      const { state, uploadId, parts } = await api.call<BucketUpload>("POST", route, { body, signal: options.signal });
      uploadIds.set(file, uploadId);
      if (state === "sending") lacking.push({ file, parts });
      if (state === "unchanged") result.unchanged++;
    });
    return lacking;
  };
  const hashed = await hashFiles(local, options);
  await checkChange(api, volume, { files: hashed.map(({ path, digest }) => ({ path, digest })) });
  const uploader = new Uploader(api, options);
  await uploader.upload(hashed, ask);
  result.bytesTransferred += uploader.bytesUploaded;
}
