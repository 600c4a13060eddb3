import { signingAt, sourceOf } from "../../server/core/copies/signing.ts";
import { streamContent } from "../../server/core/copies/streaming.ts";
import { admitRange } from "../../server/core/files/ranged-reads.ts";
import { filesInVersion, type OpenVersion, routeFile } from "../../server/core/plans/version-files.ts";
import { escapeKey } from "../../server/stores/s3-location.ts";
import { parseRange, rangeResponse } from "../byte-ranges.ts";
import { originOf, readerOf } from "../http.ts";
import { type HubRequest, noSuchEntry, pathIn, versionIn } from "./request.ts";

/** How the JavaScript client asks for a file's size and etag. After a redirect it would see the store's etag. */
const PROBE = "bytes=0-0";

/** From a tag to its version, which a client then resumes from. The address is relative, or it would drop its key. */
function redirectToVersion(request: HubRequest, { target }: OpenVersion, headers: Headers): Response {
  const { base, model } = request;
  headers.set("location", `${new URL(base).pathname}/${model}/resolve/${target.release}/${escapeKey(pathIn(request))}`);
  return new Response(null, { status: 307, headers });
}

/** Redirects a GET to the source that a resolve would choose. Where a redirect will not do, the bytes come from here. */
export async function resolveFile(request: HubRequest): Promise<Response> {
  const { c, ctx, caller, region, model, rest } = request;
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
  const isHead = c.req.method === "HEAD";
  const isStart = range === undefined || (range !== PROBE && range.startsWith("bytes=0-"));
  const content = await routeFile(ctx, version, path, region, isStart && !isHead);
  const asked = file.size === 0 ? undefined : parseRange(range, file.size);
  // A store's URL is signed for GET, so a client that followed it with HEAD would be refused.
  const located = isHead || range === PROBE ? undefined : content.sources[0];
  const source = located && (await sourceOf(ctx, located, signingAt(ctx, originOf(c))));
  if (version.isByTag && source) {
    const read = { ...readerOf(c, caller), path: `models/${model}/${rest[0]}/${path}` };
    // The service does not see the store send these bytes, so the read counts as unfinished: more ranges may follow.
    await admitRange(ctx, read, { ...file, range: asked ?? { offset: 0, length: file.size } });
  }
  if (source && !source.headers) {
    headers.set("location", source.url);
    return new Response(null, { status: 302, headers });
  }
  if (version.isByTag && (source || isHead)) return redirectToVersion(request, version, headers);
  headers.set("content-type", "application/octet-stream");
  // An empty file has no range, and the probe must still find its size.
  if (file.size === 0 && range) headers.set("content-range", "bytes */0");
  return rangeResponse(c, file.size, asked, headers, async (bytes) => streamContent(ctx, content, bytes));
}
