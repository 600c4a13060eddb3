// Answers the signed URLs of directory stores, as an S3 server answers its own.

import { WarmstartError } from "../protocol/errors.ts";
import { MAX_PUT_BYTES } from "../protocol/limits.ts";
import { secretsOf } from "../server/core/accounts/sealing.ts";
import { storeNamed } from "../server/core/stores.ts";
import { EMPTY_OBJECT, type Grant, readGrant } from "../server/stores/directory-urls.ts";
import { absent } from "../server/stores/store.ts";
import { parseRange, rangeResponse } from "./byte-ranges.ts";
import type { Exchange } from "./http.ts";
import { bodyOf } from "./http.ts";

/** A user chooses a file's type, so a page among them must not act with the service's origin. */
export const AS_USERS_CONTENT = { "content-security-policy": "sandbox", "x-content-type-options": "nosniff" };

function granted({ env: { ctx }, req }: Exchange): Grant {
  return readGrant(secretsOf(ctx), new URL(req.url), ctx.now());
}

export async function readObject(c: Exchange): Promise<Response> {
  const { store: name, key, upload, contentType = "application/octet-stream" } = granted(c);
  const typed = { "content-type": contentType, ...AS_USERS_CONTENT };
  if (name === EMPTY_OBJECT.store) return new Response("", { headers: typed });
  const store = storeNamed(c.env.ctx, name);
  if (upload) throw new WarmstartError("forbidden", "The URL was signed for writing.");
  const size = await store.sizeOf(key);
  if (size === undefined) throw absent(store.name, "such object");
  return rangeResponse(c, size, parseRange(c.req.header("range"), size), new Headers(typed), async (range) =>
    store.read(key, range),
  );
}

export async function writePart(c: Exchange): Promise<Response> {
  const { store, key, upload } = granted(c);
  if (!upload) throw new WarmstartError("forbidden", "The URL was signed for reading.");
  const length = Number(c.req.header("content-length"));

  if (!(length > 0 && length <= MAX_PUT_BYTES)) {
    throw new WarmstartError("invalid", "A part needs a Content-Length of 1 byte to 5 GiB.");
  }
  await storeNamed(c.env.ctx, store).putPart({ key, uploadId: upload.id }, upload.part, bodyOf(c), length);
  return c.body(null, 200);
}
