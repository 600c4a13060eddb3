// Writes to a volume. Each file's `path` is where it is to go.

import { inPages, inParallel } from "../../../protocol/batches.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { BucketUpload, Condition, OpenWrite, WriteRequest, Written } from "../../../protocol/wire/files.ts";
import type { HeldFile } from "../../../protocol/wire/publishes.ts";
import { type Api, at } from "../api.ts";
import type { SourceFile } from "../local/scan.ts";
import { checkUnchanged } from "../local/scan.ts";
import type { Observer } from "../observer.ts";
import type { Delivery } from "../upload/deliver.ts";
import { deliver, hashFiles, manifestPages, orAbandon, toManifest } from "../upload/deliver.ts";
import type { AskForParts, SummedFile } from "../upload/upload.ts";
import { Uploader } from "../upload/upload.ts";
import { checkChange } from "./places.ts";

export interface WriteOptions extends Observer, Condition {
  contentType?: string;
}

/** What a part of a copy did. */
export interface Moved {
  unchanged: number;
  bytesTransferred: number;
}

export function totalOf(parts: Moved[]): Moved {
  return {
    unchanged: sum(parts, ({ unchanged }) => unchanged),
    bytesTransferred: sum(parts, ({ bytesTransferred }) => bytesTransferred),
  };
}

function termsOf({ ifAbsent, ifEtag, contentType }: WriteOptions): Omit<WriteOptions, keyof Observer> {
  return { ifAbsent, ifEtag, contentType };
}

async function write(
  api: Api,
  volume: string,
  body: WriteRequest,
  delivery: Pick<Delivery, "files" | "heldBytes">,
  observer: Observer,
): Promise<Moved> {
  const { id, missing } = await api.call<OpenWrite>("POST", at`/volumes/${volume}/writes`, {
    body,
    signal: observer.signal,
  });
  const route = at`/writes/${id}`;
  const { unchanged, bytesUploaded } = await orAbandon(api, route, () =>
    deliver<Written>(api, { ...delivery, route, missing }, observer),
  );
  return { unchanged: unchanged.length, bytesTransferred: bytesUploaded };
}

export async function writeLocalFiles(
  api: Api,
  volume: string,
  local: SourceFile[],
  options: WriteOptions,
): Promise<Moved> {
  const parts: Moved[] = [];
  for (const files of manifestPages(await hashFiles(local, options))) {
    const body = { files: files.map((file) => ({ ...toManifest(file), ...termsOf(options) })) };
    parts.push(await write(api, volume, body, { files }, options));
  }
  return totalOf(parts);
}

/** The service names the same blobs again, or has a job copy them. */
export async function writeHeldFiles(
  api: Api,
  volume: string,
  source: string,
  held: (HeldFile & { contentType: string })[],
  options: WriteOptions,
): Promise<Moved> {
  const parts: Moved[] = [];
  for (const page of inPages(held, PAGE_FILES)) {
    const files = page.map((file) => ({
      ...file,
      ...termsOf(options),
      contentType: options.contentType ?? file.contentType,
    }));
    parts.push(
      await write(api, volume, { source, files }, { files: [], heldBytes: sum(page, ({ size }) => size) }, options),
    );
  }
  return totalOf(parts);
}

export async function writeToBucket(
  api: Api,
  volume: string,
  local: SourceFile[],
  options: WriteOptions,
): Promise<Moved> {
  const uploader = new Uploader(api, options);
  const uploadIds = new Map<SummedFile, string | undefined>();
  let unchanged = 0;
  const ask: AskForParts = async (files) => {
    const lacking: Awaited<ReturnType<AskForParts>> = [];
    await inParallel(files, BUCKET_CALLS_AT_ONCE, async (file) => {
      // Nobody checks a bucket's bytes afterwards, so this is the last chance to notice.
      await checkUnchanged([file]);
      const body = {
        path: file.path,
        size: file.size,
        digest: file.digest,
        uploadId: uploadIds.get(file),
        ...termsOf(options),
      };
      const { state, uploadId, parts } = await api.call<BucketUpload>("POST", at`/volumes/${volume}/uploads`, {
        body,
        signal: options.signal,
      });
      uploadIds.set(file, uploadId);
      if (state === "sending") lacking.push({ file, parts });
      if (state === "unchanged") unchanged++;
    });
    return lacking;
  };
  const hashed = await hashFiles(local, options);
  await checkChange(api, volume, { files: hashed.map(({ path, digest }) => ({ path, digest })) });
  await uploader.upload(hashed, ask);
  return { unchanged, bytesTransferred: uploader.bytesUploaded };
}

const BUCKET_CALLS_AT_ONCE = 4;
