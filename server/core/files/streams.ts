// A file that is sent in parts through the JSON API, by a client that cannot reach the stores, such as a browser.

import { partSize } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { totalSize, withCommas } from "../../../protocol/quantities.ts";
import type { OpenStream, StreamCommit, StreamRequest, Written } from "../../../protocol/wire/files.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { contentTypeOf } from "./lookup.ts";
import { beginMultipart, completeMultipart, findMultipart, partsOf } from "./multipart.ts";
import { checkAhead, writableVolume } from "./streamed.ts";

export async function beginStream(
  ctx: Context,
  caller: Caller,
  volume: string,
  request: StreamRequest,
): Promise<OpenStream> {
  const { path, size, ...condition } = request;
  await checkAhead(ctx, await writableVolume(ctx, caller, { volume, path }), path, condition);
  const id = await beginMultipart(ctx, caller, { volume, path, contentType: contentTypeOf(path) });
  return { id, partBytes: partSize(size) };
}

/** A repeat changes nothing. */
export async function commitStream(
  ctx: Context,
  caller: Caller,
  volume: string,
  request: StreamCommit,
): Promise<Written> {
  const { id, path, size, ...condition } = request;
  const multipart = await findMultipart(ctx, caller, { volume, path, id });
  if (multipart.etag) return { state: "written", unchanged: [], etag: multipart.etag };
  const parts = await partsOf(ctx.db, multipart);
  if (totalSize(parts) !== size) {
    const message = `The parts hold ${withCommas(totalSize(parts))} bytes, and the file has ${withCommas(size)}.`;
    throw new WarmstartError("invalid", message, "Send the parts that are missing.");
  }
  const etag = await completeMultipart(ctx, caller, multipart, parts, null, condition);
  return { state: "written", unchanged: [], etag };
}
