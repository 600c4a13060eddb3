import { z } from "zod";
import { MAX_SMALL_REQUEST_BYTES, PAGE_FILES } from "../../protocol/limits.ts";
import { asFolder, foldersOf, withoutOuterSlashes } from "../../protocol/paths.ts";
import { PageQuery, Text } from "../../protocol/wire/common.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { revisionsOfModel } from "../../server/core/models/visibility.ts";
import { filesInVersion, listVersion, type OpenVersion } from "../../server/core/plans/version-files.ts";
import { pathOfEntry } from "../../server/stores/objects.ts";
import { escapeKey } from "../../server/stores/s3-location.ts";
import { checked, readJson, readText, V1 } from "../json.ts";
import { type HubRequest, noSuchEntry, pathIn, versionIn } from "./request.ts";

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
  const { c, ctx, base, model } = request;
  const [version, folder] = [await versionIn(request), pathIn(request)];
  const isRecursive = /^(true|1)$/i.test(c.req.query("recursive") ?? "");
  const { cursor = "", limit } = checked(V1, PageQuery, c.req.query(), "query");
  const delimiter = isRecursive ? undefined : "/";
  const page = await listVersion(ctx.db, version, { prefix: asFolder(folder), delimiter, cursor, limit });
  if (page.items.length === 0 && cursor === "") throw noSuchEntry(request, version, folder);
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
  const tags = (await revisionsOfModel(ctx.db, caller, model)).filter(({ name, version }) => name !== version);
  const branches = tags.map(({ name, version }) => ({ name, ref: `refs/heads/${name}`, targetCommit: version }));
  return c.json({ branches, tags: [], converts: [], pullRequests: [] });
}
