// A file's bytes pass through the service both ways. The page may speak to no other origin, and a store need not allow CORS.

import { Crc32Js } from "@aws-sdk/checksums/crc";
import { WarmstartError } from "../protocol/errors.ts";
import type { Link, OpenStream } from "../protocol/wire/files.ts";
import { type Api, asProblem, at, isTransient, withQuery } from "./api.ts";

/** The pauses before a part is sent again. */
const RETRY_MS = [500, 2000, 8000];

interface Upload {
  volume: string;
  path: string;
  file: File;
  ifAbsent: boolean;
  signal: AbortSignal;
  onSent(bytes: number): void;
}

async function withRetries(send: () => Promise<unknown>, signal: AbortSignal): Promise<unknown> {
  for (const pause of RETRY_MS) {
    try {
      return await send();
    } catch (error) {
      const problem = asProblem(error);
      const wasDamaged = problem.field === "crc32";
      if (signal.aborted || !(isTransient(problem) || wasDamaged)) throw error;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }
  return send();
}

function bytesOf(part: Blob, name: string): Promise<ArrayBuffer> {
  return part.arrayBuffer().catch(() => {
    const message = `${name} cannot be read: it has been changed or moved since it was chosen.`;
    throw new WarmstartError("bad_source", message, "Choose it again.").about("files");
  });
}

/** It is a CRC32, since a page that is not served over HTTPS has no SHA-256. */
function checksumOf(bytes: ArrayBuffer): string {
  const crc = new Crc32Js();
  crc.update(new Uint8Array(bytes));
  return crc.digestSync().toString(16).padStart(8, "0");
}

/** The file appears whole or not at all. */
export async function upload(api: Api, { volume, path, file, ifAbsent, signal, onSent }: Upload): Promise<void> {
  // A browser gives the size 0 for a file that has gone, and only a read tells that from an empty one.
  if (file.size === 0) await bytesOf(file, file.name);
  const streams = at`/volumes/${volume}/streams`;
  const request = { path, size: file.size, ifAbsent };
  const { id, partBytes } = await api.post<OpenStream>(streams, request);
  try {
    for (let offset = 0; offset < file.size; offset += partBytes) {
      const part = file.slice(offset, offset + partBytes);
      const crc32 = checksumOf(await bytesOf(part, file.name));
      const address = withQuery(streams, { id, path, part: offset / partBytes + 1, crc32 });
      const options = { signal, onSent: (bytes: number) => onSent(offset + bytes) };
      await withRetries(() => api.send("PUT", address, part, options), signal);
    }
    await withRetries(() => api.post(`${streams}/commit`, { ...request, id }, { signal }), signal);
  } catch (error) {
    // This frees its room at once. If it fails too, the upload expires by itself.
    void api.send("DELETE", withQuery(streams, { id, path })).catch(() => {});
    throw error;
  }
}

/** The browser saves it straight from a link, so no size is too large for the page's memory. */
export async function download(api: Api, volume: string, path: string): Promise<void> {
  const { pathname, search } = new URL((await api.post<Link>(at`/volumes/${volume}/links`, { path })).url);
  Object.assign(document.createElement("a"), { href: pathname + search, download: path.split("/").at(-1) }).click();
}
