// Answers the URLs that the service signs itself: the links of `warmstart url`, and those of directory stores.

import { WarmstartError } from "../protocol/errors.ts";
import { MAX_PUT_BYTES } from "../protocol/limits.ts";
import { secretsOf } from "../server/core/accounts/sealing.ts";
import { followLink, LINK_ROUTE } from "../server/core/files/reading.ts";
import { trustRequest } from "../server/core/keys/authentication.ts";
import { storeNamed } from "../server/core/stores.ts";
import { EMPTY_OBJECT, type Grant, readGrant } from "../server/stores/directory-urls.ts";
import { KEPT_HEADER } from "../server/stores/objects.ts";
import { absent } from "../server/stores/store.ts";
import { headersOfFile, parseRange, rangeResponse, SANDBOX_HEADERS } from "./byte-ranges.ts";
import { bodyOf, type Exchange, tryDecode } from "./http.ts";

/** No cache may go on giving a file whose link has ended, and a page must not tell other sites its own URL. */
const LINK_HEADERS = { "cache-control": "private, no-store", "referrer-policy": "no-referrer" };

export async function answerLink(c: Exchange): Promise<Response> {
  const { pathname, searchParams } = new URL(c.req.url);
  const name = tryDecode(pathname.slice(LINK_ROUTE.length)) ?? "";
  const { file, open } = await followLink(c.env.ctx, name, searchParams.get("signature") ?? "");
  // The holder of a link is given the content, and not the owner's metadata.
  const kept = Object.entries(file.metadata ?? {}).filter(([name]) => name.startsWith(KEPT_HEADER));
  const headers = headersOfFile({ ...file, metadata: Object.fromEntries(kept) });
  for (const [name, value] of Object.entries(LINK_HEADERS)) headers.set(name, value);
  // A download that is resumed may have begun with another link, to another content.
  const ifRange = c.req.header("if-range");
  const isSame = !ifRange || ifRange === headers.get("etag") || ifRange === headers.get("last-modified");
  return rangeResponse(c, file.size, isSame ? parseRange(c.req.header("range"), file.size) : undefined, headers, open);
}

function grantIn({ env: { ctx }, req }: Exchange): Grant {
  const grant = readGrant(secretsOf(ctx), new URL(req.url), ctx.now());
  trustRequest(ctx);
  return grant;
}

export async function readObject(c: Exchange): Promise<Response> {
  const { store: name, key, upload, contentType = "application/octet-stream" } = grantIn(c);
  const typed = { "content-type": contentType, ...SANDBOX_HEADERS };
  if (name === EMPTY_OBJECT.store) return new Response("", { headers: typed });
  const store = storeNamed(c.env.ctx, name);
  if (upload) throw new WarmstartError("forbidden", "The URL was signed for writing.");
  const size = await store.sizeOf(key);
  if (size === undefined) throw absent(store.name, "such object");
  const asked = parseRange(c.req.header("range"), size);
  return rangeResponse(c, size, asked, new Headers(typed), async (range) => store.read(key, range));
}

export async function writePart(c: Exchange): Promise<Response> {
  const { store, key, upload } = grantIn(c);
  if (!upload) throw new WarmstartError("forbidden", "The URL was signed for reading.");
  const length = Number(c.req.header("content-length"));
  if (!(length > 0 && length <= MAX_PUT_BYTES))
    throw new WarmstartError("invalid", "A part needs a Content-Length of 1 byte to 5 GiB.");
  await storeNamed(c.env.ctx, store).putPart({ key, uploadId: upload.id }, upload.part, bodyOf(c), length);
  return c.body(null, 200);
}
