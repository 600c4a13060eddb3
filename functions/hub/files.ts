import { streamContent } from "../../core/blobs/streaming.ts";
import { filesInVersion, routeFile } from "../../core/models/as-files.ts";
import { signingAt, sourceOf } from "../../core/plans/signing.ts";
import { parseRange, rangeResponse } from "../byte-ranges.ts";
import { originOf } from "../http.ts";
import type { HubRequest } from "./request.ts";
import { noSuchEntry, pathIn, versionIn } from "./request.ts";

/** How the JavaScript client asks for a file's size and etag. After a redirect it would see the store's etag. */
const PROBE = "bytes=0-0";

/** Redirects to the source that a resolve would choose. Where a redirect will not do, the bytes come from here. */
export async function resolveFile(request: HubRequest): Promise<Response> {
  const { c, ctx, region } = request;
  const [version, path] = [await versionIn(request), pathIn(request)];
  const [file] = await filesInVersion(ctx.db, version, [path]);
  if (!file) throw noSuchEntry(request, version, path);
  const etag = `"${file.digest}"`;
  const headers = new Headers({
    "x-repo-commit": version.target.release,
    "x-linked-etag": etag,
    "x-linked-size": String(file.size),
    etag,
    "cache-control": "no-store",
  });
  const range = c.req.header("range");
  const content = await routeFile(
    ctx,
    version,
    path,
    region,
    range === undefined || (range !== PROBE && range.startsWith("bytes=0-")),
  );
  const source = content.sources[0] && (await sourceOf(ctx, content.sources[0], signingAt(ctx, originOf(c))));
  if (source && !source.headers && range !== PROBE) {
    headers.set("location", source.url);
    return new Response(null, { status: 302, headers });
  }
  headers.set("content-type", "application/octet-stream");
  // An empty file has no range, and the probe must still find its size.
  if (file.size === 0 && range) headers.set("content-range", "bytes */0");
  const asked = file.size === 0 ? undefined : parseRange(range, file.size);
  return rangeResponse(c, file.size, asked, headers, async (bytes) => streamContent(ctx, content, bytes));
}
