// Answers the links of `warmstart url`.

import { followLink, LINK_ROUTE } from "../server/core/files/links.ts";
import { KEPT_HEADER, KEPT_HEADERS } from "../server/stores/objects.ts";
import { parseRange, rangeResponse } from "./byte-ranges.ts";
import { AS_USERS_CONTENT } from "./directory-store.ts";
import { type Exchange, tryDecode } from "./http.ts";

/** No cache may go on giving a file whose link has ended, and a page must not tell other sites its own URL. */
const AS_A_SECRET = { "cache-control": "private, no-store", "referrer-policy": "no-referrer" };

export async function answerLink(c: Exchange): Promise<Response> {
  const { pathname, searchParams } = new URL(c.req.url);
  const name = tryDecode(pathname.slice(LINK_ROUTE.length)) ?? "";
  const { file, open } = await followLink(c.env.ctx, name, searchParams.get("signature") ?? "");
  const kept = KEPT_HEADERS.flatMap((header) => {
    const value = file.metadata?.[KEPT_HEADER + header];
    return value ? [[header, value]] : [];
  });
  const headers = new Headers({
    ...Object.fromEntries(kept),
    ...AS_USERS_CONTENT,
    ...AS_A_SECRET,
    "content-type": file.contentType,
    etag: `"${file.etag}"`,
    "last-modified": new Date(file.modifiedAt).toUTCString(),
  });
  // A download that is resumed may have begun with another link, to another content.
  const ifRange = c.req.header("if-range");
  const isSame = !ifRange || ifRange === headers.get("etag") || ifRange === headers.get("last-modified");
  return rangeResponse(c, file.size, isSame ? parseRange(c.req.header("range"), file.size) : undefined, headers, open);
}
