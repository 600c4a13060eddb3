// Which files a key may read and write: by its role, its grants, its endpoint's releases, and models' protection.

import { and, eq, or, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { nameMatcher } from "../../../protocol/globs.ts";
import { formatPlace, parsePlace } from "../../../protocol/places.ts";
import type { KeyRequest } from "../../../protocol/wire/accounts.ts";
import { blobs } from "../../../schema/blobs.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import type { PrefixGrant } from "../../../schema/keys.ts";
import type { ModelRow } from "../../../schema/models.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { type Caller, hiddenFrom, requireRole } from "../caller.ts";
import { type Database, rows } from "../database.ts";
import { outOfScope } from "./scope.ts";
import { findVolume, isObjectIn, requireVolume, volumesOf } from "./volumes.ts";

export type Access = "read" | "write";

function covers(grant: PrefixGrant, path: string, access: Access): boolean {
  const isInside = grant.path === "" || path === grant.path || path.startsWith(`${grant.path}/`);
  return isInside && (access === "read" || grant.access === "write");
}

/** The volume, if the caller may use all these paths on it. */
export async function volumeFor(
  db: Database,
  caller: Caller,
  name: string,
  access: Access,
  paths: string[],
): Promise<VolumeRow> {
  const isWorker = caller.role === "worker";
  if (!isWorker) requireRole(caller, access);
  // A worker key is not told which volumes exist.
  const volume = await (isWorker ? findVolume : requireVolume)(db, caller.accountId, name);
  // It needs a grant for each path (invariant 10), and so does a scoped key to write.
  const needsGrants = isWorker || (caller.scope && access === "write");
  const grants = caller.grants.filter(({ volumeId }) => volumeId === volume?.id);
  const barred = paths.find((path) => !grants.some((grant) => covers(grant, path, access)));
  if (!volume || (needsGrants && (grants.length === 0 || barred !== undefined)))
    throw notGranted(caller, access, formatPlace({ volume: name, path: barred ?? "" }));
  if (access === "write" && volume.kind === "external") await checkObjectsAreUnprotected(db, volume, paths);
  return volume;
}

function notGranted(caller: Caller, access: Access, place: string): WarmstartError {
  if (caller.role !== "worker") return outOfScope(caller, `write in ${place}, which it was not granted`);
  return hiddenFrom(caller, access === "write" ? `writable place ${place}` : `place ${place}`);
}

export async function volumesSeenBy(db: Database, { accountId, role, grants }: Caller): Promise<VolumeRow[]> {
  return (await volumesOf(db, accountId)).filter(
    ({ id }) => role !== "worker" || grants.some(({ volumeId }) => volumeId === id),
  );
}

/** Reads the places that a new key is to have. */
export async function grantsFor(db: Database, accountId: string, request: KeyRequest): Promise<PrefixGrant[]> {
  const grants: PrefixGrant[] = [];
  for (const access of ["read", "write"] as const) {
    for (const { volume, path } of (request[access] ?? []).map(parsePlace)) {
      grants.push({ volumeId: (await requireVolume(db, accountId, volume)).id, path, access });
    }
  }
  return grants;
}

/** True of the row in `blobs` if a worker can read its bytes already, in a granted file or in its endpoint's releases. */
export function isReadableBy({ grants, endpointId }: Caller): SQL {
  const granted = grants.map(
    ({ volumeId, path }) =>
      sql`(f.volume_id = ${volumeId} and (${path} in ('', f.path) or starts_with(f.path, ${`${path}/`})))`,
  );
  return sql`(
    exists (select from volume_files f where f.blob_id = blobs.id and (${sql.join([sql`false`, ...granted], sql` or `)}))
    or exists (
      select from release_files f join releases r on r.id = f.release_id
      where f.blob_id = blobs.id and r.endpoint_id = ${endpointId} and ${IS_READABLE}))`;
}

/** Whether a worker's endpoint serves or allows a version that has this blob, or it is a granted file or a compile cache of its own. */
export async function mayWorkerRead(db: Database, worker: Caller, blobId: string): Promise<boolean> {
  const isItsCache = sql`exists (
    select from compile_caches join releases r on r.id = release_id
    where blob_id = blobs.id and r.endpoint_id = ${worker.endpointId})`;
  if ((await db.$count(blobs, and(eq(blobs.id, blobId), or(isReadableBy(worker), isItsCache)))) > 0) return true;
  const holders = await rows<{ name: string; allow: string[]; isServed: boolean }>(
    db,
    sql`
      select distinct m.name, e.allow, exists (
        select from release_versions held join releases r on r.id = held.release_id
        where held.version_id = v.id and r.endpoint_id = e.id and ${IS_READABLE}) as "isServed"
      from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
      join endpoints e on e.id = ${worker.endpointId} and e.account_id = m.account_id
      where f.blob_id = ${blobId}`,
  );
  return holders.some(({ name, allow, isServed }) => isServed || nameMatcher(allow)(name));
}

export function checkIsUnprotected(
  { name, isProtected }: Pick<ModelRow, "name" | "isProtected">,
  refused: string,
): void {
  if (!isProtected) return;
  const hint = `The operator can lift that: warmstart model unprotect ${name}`;
  throw new WarmstartError("forbidden", `The model "${name}" is protected, so ${refused}.`, hint);
}

/** Refuses a change to objects in a user's bucket that are the home copies of a protected model. */
async function checkObjectsAreUnprotected(db: Database, volume: VolumeRow, paths: string[]): Promise<void> {
  const [held] = await rows<{ name: string; isProtected: boolean; path: string }>(
    db,
    sql`
      select m.name, m.is_protected as "isProtected", copies.object->>'path' as path from copies
      join version_files f on f.blob_id = copies.blob_id join versions v on v.id = f.version_id
      join models m on m.id = v.model_id and m.home_id = copies.volume_id and m.is_protected
      where ${await isObjectIn(db, volume, { paths })} and copies.state = 'ready'
      limit 1`,
  );
  if (held) checkIsUnprotected(held, `its file ${JSON.stringify(held.path)} cannot be changed or deleted`);
}
