import { codeOf } from "../../protocol/errors.ts";
import type { VolumeFile } from "../../protocol/wire/files.ts";
import { volumeFor } from "../../server/core/accounts/grants.ts";
import { type ReadableFile, readableOn } from "../../server/core/files/reading.ts";
import { readableInTree } from "../../server/core/plans/model-tree.ts";
import { unquoted } from "../../server/stores/objects.ts";
import { S3Error } from "./errors.ts";
import type { S3Request, Sent } from "./request.ts";

export const MODELS_BUCKET = "models";

/** A worker key is told of no bucket in which it has no place. */
export async function checkBucket({ ctx, caller }: S3Request, bucket: string): Promise<void> {
  await volumeFor(ctx.db, caller, bucket, "read", []).catch((error: unknown) => {
    throw codeOf(error) === "not_found"
      ? new S3Error("NoSuchBucket", `There is no volume "${bucket}" for this key.`)
      : error;
  });
}

export async function findObject(
  request: S3Request,
  bucket: string,
  key: string,
): Promise<ReadableFile & { isByTag?: boolean }> {
  const { ctx, caller, region } = request;
  const isModels = bucket === MODELS_BUCKET;
  if (!isModels && caller.role === "worker") await checkBucket(request, bucket);
  const found = await (isModels ? readableInTree(ctx, caller, key, region) : readableOn(ctx, caller, bucket, key));
  if (found) return found;
  throw new S3Error("NoSuchKey", `There is no file ${JSON.stringify(key)} in "${bucket}".`, { Key: key });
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
