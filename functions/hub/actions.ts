// The answers to the Hub's requests about one model: its files, and its listings.

import { z } from "zod";
import { abridged, WarmstartError } from "../../protocol/errors.ts";
import { MAX_SMALL_REQUEST_BYTES, PAGE_FILES } from "../../protocol/limits.ts";
import { DEFAULT_TAG, shortVersion } from "../../protocol/names.ts";
import { asFolder, foldersOf, withoutOuterSlashes } from "../../protocol/paths.ts";
import { PageQuery, Text } from "../../protocol/wire/common.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import type { Caller } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import { signingAt, sourceOf } from "../../server/core/copies/signing.ts";
import { streamContent } from "../../server/core/copies/streaming.ts";
import { admitRange } from "../../server/core/files/ranged-reads.ts";
import { revisionsOf } from "../../server/core/models/visibility.ts";
import {
  filesInVersion,
  listVersion,
  type OpenVersion,
  openVersion,
  routeFile,
  sourceToRedirectTo,
} from "../../server/core/plans/version-files.ts";
import { pathOfEntry } from "../../server/stores/objects.ts";
import { escapeKey } from "../../server/stores/s3-location.ts";
import { parseRange, rangeResponse } from "../byte-ranges.ts";
import { type Exchange, originOf, readerOf } from "../http.ts";
import { checked, readJson, readText, V1 } from "../json.ts";

/** Something that was not found. The Hub's clients choose their exception by its code, which goes in a header. */
export class HubMiss extends WarmstartError {
  constructor(
    readonly hubCode: "RepoNotFound" | "RevisionNotFound" | "EntryNotFound",
    message: string,
    /** With this, a client remembers that the version has no such file. */
    readonly commit?: string,
  ) {
    // The message quotes the address, and must fit in a header.
    super("not_found", abridged(message));
  }
}

export interface HubRequest {
  c: Exchange;
  ctx: Context;
  caller: Caller;
  /** From the base URL. */
  region?: string;
  /** The base URL that the client has. */
  base: string;
  model: string;
  /** A tag, a version, or `HEAD` for the default tag. */
  revision: string;
  path: string;
}

async function versionIn({ ctx, caller, model, revision }: HubRequest): Promise<OpenVersion> {
  const version = await openVersion(ctx, caller, model, revision === "HEAD" ? DEFAULT_TAG : revision);
  if (version) return version;
  const message = `The model "${model}" has no tag or version ${JSON.stringify(revision)} for this key.`;
  throw new HubMiss("RevisionNotFound", message);
}

function noSuchEntry({ model, path }: HubRequest, { target }: OpenVersion): HubMiss {
  const message = `${model}@${shortVersion(target.release)} has no ${JSON.stringify(path)}.`;
  return new HubMiss("EntryNotFound", message, target.release);
}

/** How the JavaScript client asks for a file's size and etag. After a redirect it would see the store's etag. */
const PROBE = "bytes=0-0";

/** Sends a client from a tag to its version, where it will resume. Clients keep their key only on a relative redirect. */
function redirectToVersion({ base, model, path }: HubRequest, { target }: OpenVersion, headers: Headers): Response {
  headers.set("location", `${new URL(base).pathname}/${model}/resolve/${target.release}/${escapeKey(path)}`);
  return new Response(null, { status: 307, headers });
}

/** Redirects a GET to the source that a resolve would choose. Where a redirect will not do, the bytes come from here. */
export async function resolveFile(request: HubRequest): Promise<Response> {
  const { c, ctx, caller, region, model, revision, path } = request;
  const version = await versionIn(request);
  const [file] = await filesInVersion(ctx.db, version, [path]);
  if (!file) throw noSuchEntry(request, version);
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
  const located = isHead || range === PROBE ? undefined : await sourceToRedirectTo(ctx, version, content);
  const source = located && (await sourceOf(ctx, located, signingAt(ctx, originOf(c))));
  if (version.isByTag && source) {
    const read = { ...readerOf(c, caller), path: `models/${model}/${revision}/${path}` };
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

/** Fields of the Hub's answer that have no meaning here. */
const OF_ANY_MODEL = { private: true, gated: false, disabled: false, downloads: 0, likes: 0, tags: [] };

const PathsBody = z.object({ paths: z.union([Text.transform((path) => [path]), z.array(Text).max(PAGE_FILES)]) });

function entryOf({ target, createdAt }: OpenVersion, entry: VolumeFile | string): object {
  const lastCommit = { id: target.release, title: "Published", date: createdAt.toISOString() };
  if (typeof entry !== "string")
    return { type: "file", path: entry.path, size: entry.size, oid: entry.digest, lastCommit };
  return { type: "directory", path: withoutOuterSlashes(entry), size: 0, oid: target.release, lastCommit };
}

export async function modelInfo(request: HubRequest): Promise<Response> {
  const { c, ctx, model } = request;
  const version = await versionIn(request);
  const files = await filesInVersion(ctx.db, version);
  const siblings = files.map(({ path, size, digest }) => ({ rfilename: path, size, blobId: digest }));
  const [sha, time] = [version.target.release, version.createdAt.toISOString()];
  const names = { _id: model, id: model, modelId: model };
  return c.json({ ...names, sha, lastModified: time, createdAt: time, ...OF_ANY_MODEL, siblings });
}

export async function listTree(request: HubRequest): Promise<Response> {
  const { c, ctx, base, model, path: folder } = request;
  const version = await versionIn(request);
  const isRecursive = /^(true|1)$/i.test(c.req.query("recursive") ?? "");
  const { cursor = "", limit } = checked(V1, PageQuery, c.req.query(), "query");
  const delimiter = isRecursive ? undefined : "/";
  const page = await listVersion(ctx.db, version, { prefix: asFolder(folder), delimiter, cursor, limit });
  if (page.items.length === 0 && cursor === "") throw noSuchEntry(request, version);
  // A recursive listing names each folder too, before the first file in it.
  const entries = page.items.flatMap((entry, at) => {
    const before = pathOfEntry(page.items[at - 1] ?? cursor);
    const isNew = (each: string): boolean => each.length > folder.length && !before.startsWith(`${each}/`);
    return [...(isRecursive ? foldersOf(pathOfEntry(entry)).filter(isNew) : []), entry];
  });
  if (page.cursor !== undefined) {
    // By the version's id, so that a tag which moves meanwhile cannot mix two versions (invariant 1).
    const query = new URLSearchParams({ recursive: String(isRecursive), limit: String(limit), cursor: page.cursor });
    const next = `${base}/api/models/${model}/tree/${version.target.release}/${escapeKey(folder)}?${query}`;
    c.header("link", `<${next}>; rel="next"`);
  }
  return c.json(entries.map((entry) => entryOf(version, entry)));
}

export async function pathsInfo(request: HubRequest): Promise<Response> {
  const { c, ctx } = request;
  const version = await versionIn(request);
  const isJson = c.req.header("content-type")?.includes("json");
  const body = isJson
    ? await readJson(c, MAX_SMALL_REQUEST_BYTES)
    : { paths: new URLSearchParams(await readText(c, MAX_SMALL_REQUEST_BYTES)).getAll("paths") };
  const paths = checked(V1, PathsBody, body, "body").paths.map(withoutOuterSlashes);
  const files = new Map((await filesInVersion(ctx.db, version, paths)).map((file) => [file.path, file]));
  const entries: (VolumeFile | string)[] = [];
  for (const path of paths) {
    const file = files.get(path);
    if (file || (await listVersion(ctx.db, version, { prefix: `${path}/`, limit: 1 })).items.length > 0)
      entries.push(file ?? path);
  }
  return c.json(entries.map((entry) => entryOf(version, entry)));
}

export async function listRefs({ c, ctx, caller, model }: HubRequest): Promise<Response> {
  const tags = (await revisionsOf(ctx, caller, model)).filter(({ name, version }) => name !== version);
  const branches = tags.map(({ name, version }) => ({ name, ref: `refs/heads/${name}`, targetCommit: version }));
  return c.json({ branches, tags: [], converts: [], pullRequests: [] });
}
