import { sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import { checkVersion, DEFAULT_TAG, formatRef, type ModelRef } from "../../../protocol/names.ts";
import type { MountedVersion, Plan, ResolveRequest } from "../../../protocol/wire/plans.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import type { VersionRow } from "../../../schema/models.ts";
import { hasMount } from "../accounts/endpoints.ts";
import { type Caller, hiddenFrom } from "../caller.ts";
import type { Context } from "../context.ts";
import { homesOf } from "../copies/routing.ts";
import { type Database, only, rows } from "../database.ts";
import { anyVersion, requireAnyModel, requireVersion } from "../models/lookup.ts";
import { DOWN_STORES } from "../stores.ts";
import { readCursor } from "./cursor.ts";
import { makePlan } from "./plan.ts";
import { CACHES, type Cache, countResolve, type Target } from "./route-files.ts";

/** An endpoint that mounts or allows a model, and so caches it. */
interface CachingEndpoint {
  isAllowed: boolean;
  caches: Cache[];
}

/** The plan for one version of a model. Its `release` is the version's id. */
export async function resolveModel(
  ctx: Context,
  caller: Caller,
  asked: ModelRef,
  request: ResolveRequest,
  origin: string,
): Promise<Plan> {
  const resolved = await makePlan(ctx, (await targetOfModel(ctx, caller, asked, request)).target, request, origin);
  countResolve(ctx, resolved);
  return resolved.plan;
}

/** The version that a reference means to this caller, if it may read that. */
export async function targetOfModel(
  { db }: Context,
  caller: Caller,
  asked: ModelRef,
  request: ResolveRequest,
): Promise<{ target: Target; version: VersionRow }> {
  const { release } = readCursor(request);
  const bound = release === undefined ? asked : { model: asked.model, version: checkVersion(release) };
  const endpoints = await endpointsCaching(db, caller, asked.model);
  const served = caller.role === "worker" ? await asServed(db, caller, bound) : bound;
  if (!served && !endpoints.some(({ isAllowed }) => isAllowed)) throw hiddenFrom(caller, `model ${formatRef(bound)}`);

  const version = await versionFor(db, caller, served ?? bound, request);
  const target: Target = {
    accountId: caller.accountId,
    release: version.hash,
    models: [{ model: asked.model, version: version.hash, tag: asked.tag, subdir: "" }],
    files: sql`select path, kind, blob_id from version_files where version_id = ${version.id}`,
    caches: endpoints.flatMap(({ caches }) => caches),
    isFilled: true,
    ...only(
      await rows<Pick<Target, "down" | "homes">>(
        db,
        sql`select ${DOWN_STORES} as down, ${homesOf(sql`${version.id}`)} as homes`,
      ),
    ),
  };
  return { target, version };
}

/** A pull in progress survives a deletion, so a renewal also finds a version that has been deleted. */
async function versionFor(
  db: Database,
  { accountId }: Caller,
  ref: ModelRef,
  { purpose }: ResolveRequest,
): Promise<VersionRow> {
  if (purpose !== "renew" || ref.version === undefined) return (await requireVersion(db, accountId, ref)).version;
  return anyVersion(db, await requireAnyModel(db, accountId, ref.model), ref.version);
}

/** For a worker key, its own endpoint at most. */
async function endpointsCaching(
  db: Database,
  { accountId, endpointId }: Caller,
  model: string,
): Promise<CachingEndpoint[]> {
  const found = await rows<{ allow: string[]; isMounted: boolean; caches: Cache[] }>(
    db,
    sql`
      select allow, ${hasMount({ model })} as "isMounted", ${CACHES} as caches from endpoints e
      where account_id = ${accountId} and ${endpointId ? sql`id = ${endpointId}` : sql`(allow <> '[]' or ${hasMount({ model })})`}
      order by name`,
  );
  return found.flatMap(({ allow, isMounted, caches }) => {
    const isAllowed = nameMatcher(allow)(model);
    return isAllowed || isMounted ? [{ isAllowed, caches }] : [];
  });
}

/** What a reference means among an endpoint's releases. A tag that it follows is the version in the live one. */
async function asServed(db: Database, worker: Caller, ref: ModelRef): Promise<ModelRef | undefined> {
  const readable = await rows<{ isLive: boolean; models: MountedVersion[] }>(
    db,
    sql`select state = 'live' as "isLive", models from releases r where endpoint_id = ${worker.endpointId} and ${IS_READABLE}`,
  );
  const served = readable
    .flatMap(({ isLive, models }) => (isLive || ref.tag === undefined ? models : []))
    .filter(({ model }) => model === ref.model);
  const found =
    ref.tag === undefined
      ? served.find(({ version }) => version.startsWith(ref.version))
      : (served.find(({ tag }) => tag === ref.tag) ?? (ref.tag === DEFAULT_TAG ? served[0] : undefined));
  return found && { model: found.model, version: found.version };
}
