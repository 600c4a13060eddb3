import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished } from "vitest";
import { parseRange } from "../../functions/byte-ranges.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { FaultProxy } from "./fault-proxy.ts";
import { MIB } from "./files.ts";

const COMMIT = "c0".repeat(20);

/**
 * A small Hub with one repo. Files of a MiB or more are in LFS, and are redirected to another origin, behind a proxy.
 * `rule` may give headers for a reply, and a status to answer with in its place.
 */
export async function startHub(files, { token } = {}) {
  const hub = { files, commit: COMMIT, requests: [], rule: () => undefined };
  const entry = ([path, content]) => {
    const bytes = Buffer.from(content);
    const oid = createHash("sha1").update(`blob ${bytes.length}\0`).update(bytes).digest("hex");
    return {
      type: "file",
      path,
      size: bytes.length,
      oid,
      lfs: bytes.length >= MIB ? { oid: sha256Hex(bytes) } : undefined,
    };
  };
  const server = createServer(({ url, headers }, response) => {
    hub.requests.push({ url, headers });
    const [, kind, path] = /^\/(cdn|acme\/repo\/resolve\/(?:c0)+)\/(.*)$/.exec(decodeURIComponent(url)) ?? [];
    const [, page] = /^\/api\/models\/acme\/repo\/tree\/(?:c0)+\?.*?(\d*)$/.exec(url) ?? [];
    const bytes = kind && Buffer.from(hub.files[path]);
    const ruled = hub.rule(url) ?? {};
    for (const [name, value] of Object.entries(ruled.headers ?? {})) response.setHeader(name, value);
    if (ruled.status) response.writeHead(ruled.status).end();
    else if (token && kind !== "cdn" && headers.authorization !== `Bearer ${token}`)
      response.writeHead(401, { "x-error-code": "GatedRepo" }).end();
    else if (url === "/api/models/acme/repo/revision/main") response.end(JSON.stringify({ sha: COMMIT }));
    else if (page !== undefined) {
      const entries = Object.entries(hub.files).map(entry);
      const next = Number(page) + 2;
      if (next < entries.length) response.setHeader("link", `<?cursor=${next}>; rel="next"`);
      response.end(JSON.stringify(entries.slice(next - 2, next)));
    } else if (!kind)
      response
        .writeHead(404, { "x-error-code": url.includes("acme/repo") ? "RevisionNotFound" : "RepoNotFound" })
        .end();
    else if (kind !== "cdn" && bytes.length >= MIB)
      response.writeHead(302, { location: `${hub.cdn.url}/cdn/${encodeURIComponent(path)}` }).end();
    else {
      const { offset = 0, length = bytes.length } = parseRange(headers.range, bytes.length) ?? {};
      response
        .writeHead(headers.range ? 206 : 200, {
          "content-range": `bytes ${offset}-${offset + length - 1}/${bytes.length}`,
        })
        .end(bytes.subarray(offset, offset + length));
    }
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  hub.url = `http://127.0.0.1:${server.address().port}`;
  hub.cdn = await FaultProxy.start(hub.url);
  onTestFinished(() => {
    hub.cdn.stop();
    server.close().closeAllConnections();
  });
  return hub;
}
