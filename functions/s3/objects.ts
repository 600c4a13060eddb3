import { volumeFor } from "../../core/access/grants.ts";
import { streamContent } from "../../core/blobs/streaming.ts";
import { locateFiles } from "../../core/files/reading.ts";
import { filesInVersion, modelStarting, openVersion, routeFile } from "../../core/models/as-files.ts";
import type { ByteRange } from "../../protocol/checksums.ts";
import { codeOf, ignoring } from "../../protocol/errors.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { unquoted } from "../../stores/etags.ts";
import type { ByteStream } from "../../stores/store.ts";
import { S3Error } from "./errors.ts";
import type { S3Request, Sent } from "./request.ts";

export const MODELS_BUCKET = "models";

/** An object of any bucket. Opening it may start a fill, so a HEAD does not. */
export interface S3Object {
  file: VolumeFile;
  volumeId?: string;
  open(range: ByteRange): Promise<ByteStream>;
}

/** A worker key is told of no bucket in which it has no place. */
export async function checkBucket({ ctx, caller }: S3Request, bucket: string): Promise<void> {
  await volumeFor(ctx.db, caller, bucket, "read", []).catch((error: unknown) => {
    throw codeOf(error) === "not_found"
      ? new S3Error("NoSuchBucket", `There is no volume "${bucket}" for this key.`)
      : error;
  });
}

export async function findObject(request: S3Request, bucket: string, key: string): Promise<S3Object> {
  const found = await (bucket === MODELS_BUCKET ? inModels(request, key) : onVolume(request, bucket, key));
  if (found) return found;
  throw new S3Error("NoSuchKey", `There is no file ${JSON.stringify(key)} in "${bucket}".`, { Key: key });
}

async function onVolume(request: S3Request, bucket: string, key: string): Promise<S3Object | undefined> {
  const { ctx, caller } = request;
  if (caller.role === "worker") await checkBucket(request, bucket);
  const volume = await volumeFor(ctx.db, caller, bucket, "read", [key]);
  const [openable] = (await locateFiles(ctx, volume, [key]).catch(ignoring("not_found", "invalid"))) ?? [];
  if (!openable) return undefined;
  const { file, crc32, located } = openable;
  const content = {
    size: file.size,
    blockSums: crc32 ? Buffer.from(crc32, "base64") : undefined,
    sources: located ? [located] : [],
  };
  return {
    file,
    volumeId: volume.id,
    async open(range) {
      ctx.memory.tally.use(volume.id, { reads: 1, plannedBytes: range.length });
      return streamContent(ctx, content, range);
    },
  };
}

async function inModels({ ctx, caller, region }: S3Request, key: string): Promise<S3Object | undefined> {
  const { model, rest: [revision = "", ...path] = [] } = (await modelStarting(ctx.db, caller, key.split("/"))) ?? {};
  const version = model === undefined ? undefined : await openVersion(ctx, caller, model, revision);
  const [file] = version ? await filesInVersion(ctx.db, version, [path.join("/")]) : [];
  if (!version || !file) return undefined;
  // A client reads a file in many ranges, and the first stands for them all.
  return {
    file,
    open: async (range) =>
      streamContent(ctx, await routeFile(ctx, version, file.path, region, range.offset === 0), range),
  };
}

function hasEtag(list: string, { etag }: VolumeFile): boolean {
  return list.split(",").some((each) => ["*", etag].includes(unquoted(each.trim().replace(/^W\//, ""))));
}

/** Throws if a condition of the request fails. False if the client has the object already. `prefix` is for a copy's source. */
export function isWanted({ header }: Sent, file: VolumeFile, prefix = ""): boolean {
  const [match, noneMatch, since, notSince] = ["match", "none-match", "modified-since", "unmodified-since"].map(
    (name) => header(`${prefix}if-${name}`),
  );
  const modifiedAt = Math.floor(Date.parse(file.modifiedAt) / 1000) * 1000;
  if (match === undefined ? modifiedAt > Date.parse(notSince ?? "") : !hasEtag(match, file)) {
    throw new S3Error("PreconditionFailed", "A condition of the request does not hold.");
  }
  return !(noneMatch === undefined ? modifiedAt <= Date.parse(since ?? "") : hasEtag(noneMatch, file));
}
