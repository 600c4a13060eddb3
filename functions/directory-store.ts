// Answers the signed URLs of directory stores, as an S3 server answers its own.
import { storeNamed } from "../core/volumes/stores.ts";
import { WarmstartError } from "../protocol/errors.ts";
import { type Grant, readGrant } from "../stores/directory-urls.ts";
import { absent, type Store } from "../stores/store.ts";
import { parseRange, toBody } from "./byte-ranges.ts";
import type { Exchange } from "./http.ts";

/** S3's limit on a part. */
const MAX_PART_BYTES = 5 * 2 ** 30;

function granted(c: Exchange): Omit<Grant, "store"> & { store: Store } {
  const { ctx } = c.env;
  const grant = readGrant(ctx.secret, new URL(c.req.url), ctx.now());
  return { ...grant, store: storeNamed(ctx, grant.store) };
}

export async function readObject(c: Exchange): Promise<Response> {
  const { store, key, upload } = granted(c);
  if (upload) throw new WarmstartError("forbidden", "The URL was signed for writing.");
  const size = await store.sizeOf(key);
  if (size === undefined) throw absent(store.name, "such object");
  const asked = parseRange(c.req.header("range"), size);
  const { offset, length } = asked ?? { offset: 0, length: size };
  const headers = {
    "content-type": "application/octet-stream",
    "content-length": String(length),
    "accept-ranges": "bytes",
    ...(asked && { "content-range": `bytes ${offset}-${offset + length - 1}/${size}` }),
  };
  const body = c.req.method === "HEAD" ? null : toBody(store.read(key, { offset, length }));
  return new Response(body, { status: asked ? 206 : 200, headers });
}

export async function writePart(c: Exchange): Promise<Response> {
  const { store, key, upload } = granted(c);
  if (!upload) throw new WarmstartError("forbidden", "The URL was signed for reading.");
  const length = Number(c.req.header("content-length"));
  const { body } = c.req.raw;
  if (!body || !(length > 0 && length <= MAX_PART_BYTES)) {
    throw new WarmstartError("invalid", "A part needs a Content-Length of 1 byte to 5 GiB.");
  }
  await store.putPart({ key, uploadId: upload.id }, upload.part, body, length);
  return c.body(null, 200);
}
