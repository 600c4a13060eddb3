import { streamContent } from "../../core/blobs/streaming.ts";
import { filesInVersion, routeFile } from "../../core/models/as-files.ts";
import { signingAt, sourceOf } from "../../core/plans/signing.ts";
import { admitRange } from "../../core/ranged-reads/admission.ts";
import { escapeKey } from "../../stores/s3-signer.ts";
import { parseRange, rangeResponse } from "../byte-ranges.ts";
import { originOf } from "../http.ts";
import { readerOf } from "../readers.ts";
import type { HubRequest } from "./request.ts";
import { noSuchEntry, pathIn, versionIn } from "./request.ts";

/** How the JavaScript client asks for a file's size and etag. After a redirect it would see the store's etag. */
const PROBE = "bytes=0-0";

/** Redirects to the source that a resolve would choose. Where a redirect will not do, the bytes come from here. */
export async function resolveFile(request: HubRequest): Promise<Response> {
  const { c, ctx, caller, region, base, model, rest } = request;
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
  const isRedirected = source && !source.headers && range !== PROBE;
  const asked = file.size === 0 ? undefined : parseRange(range, file.size);
  if (version.isByTag && source && range !== PROBE) {
    if (c.req.method === "GET") {
      const read = { ...readerOf(c, caller), path: `models/${model}/${rest[0]}/${path}` };
      const admitted = await admitRange(ctx, read, { ...file, range: asked ?? { offset: 0, length: file.size } });
      // Nobody here sees a whole file arrive, and its reader may come back for the rest.
      if (asked) await admitted?.redirected();
    }
    if (!isRedirected) {
      // A client keeps the address that it ends at, to download from and to resume. Only a relative one keeps its key.
      headers.set(
        "location",
        `${new URL(base).pathname}/${model}/resolve/${version.target.release}/${escapeKey(path)}`,
      );
      return new Response(null, { status: 307, headers });
    }
  }
  if (isRedirected) {
    headers.set("location", source.url);
    return new Response(null, { status: 302, headers });
  }
  headers.set("content-type", "application/octet-stream");
  // An empty file has no range, and the probe must still find its size.
  if (file.size === 0 && range) headers.set("content-range", "bytes */0");
  return rangeResponse(c, file.size, asked, headers, async (bytes) => streamContent(ctx, content, bytes));
}
