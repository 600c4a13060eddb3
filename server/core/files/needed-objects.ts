// An object in a user's bucket may be the home copy of a file that an endpoint serves. Nothing that we do destroys it.

import { and, eq, inArray, type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { pathsOf } from "../../../protocol/paths.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { ChangeCheck } from "../../../protocol/wire/files.ts";
import { copies } from "../../../schema/blobs.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { volumeFor } from "../accounts/grants.ts";
import { type FileSelection, isObjectIn, pathOn } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { findCopies, type Placed } from "../copies/copies.ts";
import { checkExternalCopies } from "../copies/objects.ts";
import { discardCopies } from "../copies/states.ts";
import { type Database, rows, transact } from "../database.ts";
import { bucketOf } from "../volumes/buckets.ts";

/** The releases that read the row in `copies` as their home copy. */
const RELEASES_OF_COPY = sql`
  from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
  join release_versions held on held.version_id = v.id join releases r on r.id = held.release_id and ${IS_READABLE}
  where f.blob_id = copies.blob_id and m.home_id = copies.volume_id`;

/** A copy that names a version of its object outlives an overwrite and a deletion. */
const IS_AT_RISK = sql`copies.state = 'ready' and copies.object->>'versionId' is null and exists (select ${RELEASES_OF_COPY})`;

/** The needed copies of one blob on one volume that a change would destroy, and the equal objects that would be left. */
interface Loss {
  blobId: string;
  lost: Placed[];
  left: Placed[];
}

/** Volumes may overlap, so a copy of another volume may have a path on this one too. */
function pathOfCopy(volume: VolumeRow, { copy, volume: other }: Placed): string {
  return pathOn(volume, other, copy.object?.path ?? "") ?? "";
}

/** Two addresses may lead to one provider, and two providers may have buckets of one name. The object tells which. */
async function isSameObject(ctx: Context, volume: VolumeRow, placed: Placed): Promise<boolean> {
  const { copy, volume: other } = placed;
  if (other.bucket?.endpointUrl === volume.bucket?.endpointUrl) return true;
  const here = await bucketOf(ctx, volume).head(pathOfCopy(volume, placed)).catch(ignoring("not_found"));
  if (!here || here.etag !== copy.object?.etag) return false;
  const there = await bucketOf(ctx, other).head(copy.object.path).catch(ignoring("not_found"));
  return there?.modifiedAt.getTime() === here.modifiedAt.getTime();
}

async function copiesAtRisk(ctx: Context, volume: VolumeRow, selection: FileSelection): Promise<Placed[]> {
  const atRisk: Placed[] = [];
  for (const placed of await findCopies(ctx.db, and(await isObjectIn(ctx.db, volume, selection), IS_AT_RISK)))
    if (await isSameObject(ctx, volume, placed)) atRisk.push(placed);
  return atRisk;
}

/** Throws if the copy is still needed. A worker key is told the name of no endpoint but its own (invariant 10). */
async function checkCopyUnneeded(db: Database, caller: Caller, volume: VolumeRow, placed: Placed): Promise<void> {
  const [need] = await rows<{ id: string; state: string; name: string }>(
    db,
    sql`
      select need.id, need.state, e.name from copies, lateral (select r.* ${RELEASES_OF_COPY}) need
      join endpoints e on e.id = need.endpoint_id
      where copies.id = ${placed.copy.id} and copies.state = 'ready'
      order by need.state = 'live' desc, need.expires_at nulls first, e.name limit 1`,
  );
  if (!need) return;
  const place = formatPlace({ volume: volume.name, path: pathOfCopy(volume, placed) });
  const isHidden = caller.role === "worker" && caller.endpoint !== need.name;
  const release = isHidden
    ? "a release of another endpoint"
    : `the ${need.state} release ${need.id} of the endpoint "${need.name}"`;
  const hint = "Write new files to another folder, and publish that. This one is free once no release has it.";
  throw new WarmstartError("in_use", `${place} cannot be deleted or overwritten: it is in ${release}.`, hint);
}

/** Throws if a release would be left with no object for one of its files. */
async function checkLosses(ctx: Context, caller: Caller, volume: VolumeRow, atRisk: Placed[]): Promise<Loss[]> {
  const losses: Loss[] = [];
  for (const lost of groupBy(atRisk, ({ copy }) => `${copy.volumeId} ${copy.blobId}`).values()) {
    const { volumeId, blobId } = lost[0].copy;
    const isEqual = and(eq(copies.volumeId, volumeId), eq(copies.blobId, blobId), eq(copies.state, "ready"));
    const left = await checkExternalCopies(ctx, await findCopies(ctx.db, sql`${isEqual} and not ${isAmong(lost)}`));
    if (left.length > 0) {
      losses.push({ blobId, lost, left });
    } else {
      // An object that its owner has changed already leaves service here, so that the right bytes can be put back.
      await checkExternalCopies(ctx, lost);
      for (const placed of lost) await checkCopyUnneeded(ctx.db, caller, volume, placed);
    }
  }
  return losses;
}

function isAmong(placed: Placed[]): SQL {
  const ids = placed.map(({ copy }) => copy.id);
  return inArray(copies.id, ids);
}

/** Throws if these objects may not be deleted or overwritten, before bytes are sent in vain. */
export async function checkUnneeded(ctx: Context, caller: Caller, volume: VolumeRow, paths: string[]): Promise<Loss[]> {
  return checkLosses(ctx, caller, volume, await copiesAtRisk(ctx, volume, { paths }));
}

/**
 * `checkUnneeded`, just before the change. Where an equal object is left, the one that goes leaves service under its
 * blob's lock, so that two requests cannot each take one of the last two (invariant 5).
 */
export async function releaseObjects(ctx: Context, caller: Caller, volume: VolumeRow, paths: string[]): Promise<void> {
  const losses = await checkUnneeded(ctx, caller, volume, paths);
  if (losses.length === 0) return;
  const blobIds = losses.map(({ blobId }) => blobId);
  await transact(ctx, async (tx) => {
    await lockBlobs(tx, blobIds, "change");
    for (const { lost, left } of losses) {
      if ((await tx.$count(copies, and(isAmong(left), eq(copies.state, "ready")))) === 0)
        for (const placed of lost) await checkCopyUnneeded(tx, caller, volume, placed);
      await discardCopies(ctx, tx, isAmong(lost));
    }
  });
}

/** True if a release needs the object at a path, which has this content. Writing it again would change its ETag. */
export async function isNeededAs(
  ctx: Context,
  volume: VolumeRow,
  { path, etag }: { path: string; etag: string },
  digest: string,
): Promise<boolean> {
  const atRisk = await copiesAtRisk(ctx, volume, { paths: [path] });
  return atRisk.some(({ copy, blob }) => blob.digest === digest && copy.object?.etag === etag);
}

/** Lets a command that needs many requests find out first whether any of them would be refused for a needed object. */
export async function checkChange(
  ctx: Context,
  caller: Caller,
  name: string,
  change: ChangeCheck,
): Promise<Record<string, never>> {
  const files = "files" in change ? change.files : [];
  const paths = "folder" in change ? [change.folder] : pathsOf(files);
  const volume = await volumeFor(ctx.db, caller, name, "write", paths);
  if (volume.kind !== "external") return {};
  const digests = new Map(files.map(({ path, digest }) => [path, digest]));
  const atRisk = await copiesAtRisk(ctx, volume, "folder" in change ? change : { paths });
  const changed = atRisk.filter((placed) => digests.get(pathOfCopy(volume, placed)) !== placed.blob.digest);
  await checkLosses(ctx, caller, volume, changed);
  return {};
}
