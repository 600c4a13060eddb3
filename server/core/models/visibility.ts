// Which models a caller of the S3 API or the Hub's routes may know of, and by which names it can read their versions.

import { and, eq, inArray, type SQL, sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import { DEFAULT_TAG, type ModelRef } from "../../../protocol/names.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { IS_LISTED, models } from "../../../schema/models.ts";
import { currentReleases, findEndpoint } from "../accounts/endpoints.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { orStandby } from "../outage.ts";
import { type StandbyEndpoint, standbyEndpoint } from "../standby/reading.ts";
import { isNamedInAnyCase } from "./lookup.ts";

/** A model at the start of a path, and the segments after its name. */
export interface ModelPath {
  model: string;
  rest: string[];
}

export interface Revision {
  /** A tag, or a version's own id. */
  name: string;
  version: string;
}

/** A worker key sees what its endpoint allows. Of other models it has only the versions in that endpoint's releases. */
async function visibleModels(
  db: Database,
  caller: Caller,
  where: SQL,
): Promise<{ id: string; name: string; isAllowed: boolean }[]> {
  const isServed = sql<boolean>`exists (
    select from releases r join release_versions held on held.release_id = r.id join versions v on v.id = held.version_id
    where r.endpoint_id = ${caller.endpointId ?? null} and v.model_id = models.id and ${IS_READABLE})`;
  const isWanted = and(eq(models.accountId, caller.accountId), IS_LISTED, where);
  const found = await db.select({ id: models.id, name: models.name, isServed }).from(models).where(isWanted);
  const allow =
    caller.role === "worker" ? ((await findEndpoint(db, caller.accountId, caller.endpoint ?? ""))?.allow ?? []) : ["*"];
  const allows = nameMatcher(allow);
  return found
    .map((model) => ({ ...model, isAllowed: allows(model.name) }))
    .filter((model) => model.isServed || model.isAllowed);
}

/** What a reference means among some releases of an endpoint. `main` is a model's first mount, unless one follows `main`. */
export function mountMeant(releases: { models: MountedVersion[] }[], ref: ModelRef): MountedVersion | undefined {
  const served = releases.flatMap(({ models }) => models).filter(({ model }) => model === ref.model);
  if (ref.tag === undefined) return served.find(({ version }) => version.startsWith(ref.version));
  return served.find(({ tag }) => tag === ref.tag) ?? (ref.tag === DEFAULT_TAG ? served[0] : undefined);
}

/** While the database is away, only a worker key's own endpoint is known. */
async function ownEndpoint(ctx: Context, caller: Caller, away: unknown): Promise<StandbyEndpoint> {
  if (caller.endpoint === undefined) throw away;
  return standbyEndpoint(ctx, caller, caller.endpoint);
}

/** The model that a path starts with, in one segment or two. `a` and `a/b` never both exist. */
export function modelStarting(ctx: Context, caller: Caller, segments: string[]): Promise<ModelPath | undefined> {
  const names = namesStarting(segments);
  return orStandby(
    ctx,
    async () => {
      const [model] = await visibleModels(ctx.db, caller, inArray(models.name, names));
      return model && splitAfter(model.name, segments);
    },
    async (away) => {
      const { releases } = await ownEndpoint(ctx, caller, away);
      const mount = releases.flatMap((release) => release.models).find(({ model }) => names.includes(model));
      if (!mount) throw away;
      return splitAfter(mount.model, segments);
    },
  );
}

/** As the Hub does, which finds a name in any case. Of names that differ only in case, each means itself alone. */
export function modelStartingInAnyCase(
  ctx: Context,
  caller: Caller,
  segments: string[],
): Promise<ModelPath | undefined> {
  const names = namesStarting(segments);
  const isSpeltOtherwise = sql`${isNamedInAnyCase(names)} and not exists (
    select from models twin where twin.account_id = ${caller.accountId} and twin.name = any(${arrayOf(names, "text")}))`;
  const only = ([model, twin]: string[]): ModelPath | undefined =>
    model && !twin ? splitAfter(model, segments) : undefined;
  return orStandby(
    ctx,
    async () =>
      (await modelStarting(ctx, caller, segments)) ??
      only((await visibleModels(ctx.db, caller, isSpeltOtherwise)).map(({ name }) => name)),
    async (away) => {
      const { releases } = await ownEndpoint(ctx, caller, away);
      const served = new Set(releases.flatMap((release) => release.models).map(({ model }) => model));
      const lowered = names.map((name) => name.toLowerCase());
      return only([...served].filter((model) => lowered.includes(model.toLowerCase()))) ?? Promise.reject(away);
    },
  );
}

function namesStarting(segments: string[]): string[] {
  return [1, 2].map((count) => segments.slice(0, count).join("/"));
}

function splitAfter(model: string, segments: string[]): ModelPath {
  return { model, rest: segments.slice(model.split("/").length) };
}

type ModelRevision = Revision & { model: string };

/** Of one model, and of those whose names have a prefix. For a worker key, its live release decides what a tag means. */
export function revisionsOf(ctx: Context, caller: Caller, name: string, prefix?: string): Promise<ModelRevision[]> {
  const hasPrefix = prefix === undefined ? sql`false` : sql`starts_with(name, ${prefix})`;
  return orStandby(
    ctx,
    () => revisionsWhere(ctx.db, caller, sql`(${hasPrefix} or name = ${name})`),
    async (away) => {
      const { live, allow } = await ownEndpoint(ctx, caller, away);
      // Of an allowed model the standby lacks tags and versions, and a part of a listing would pass for the whole.
      if (!live || (name === "" ? allow.length > 0 : nameMatcher(allow)(name))) throw away;
      return withMounted(
        [],
        live.models.filter(({ model }) => model === name || (prefix !== undefined && model.startsWith(prefix))),
      );
    },
  );
}

async function revisionsWhere(db: Database, caller: Caller, where: SQL): Promise<ModelRevision[]> {
  const visible = await visibleModels(db, caller, where);
  const allowedIds = visible.flatMap(({ id, isAllowed }) => (isAllowed ? [id] : []));
  const found = await rows<ModelRevision>(
    db,
    sql`
      select m.name as model, named.name, v.hash as version
      from models m join versions v on v.model_id = m.id and v.delete_at is null
      cross join lateral (select v.hash as name union all select name from tags where version_id = v.id) named
      where m.id = any(${arrayOf(allowedIds, "uuid")})`,
  );
  const live = caller.endpointId ? (await currentReleases(db, caller.endpointId)).live : undefined;
  const mounted = live?.models.filter(({ model }) => visible.some(({ name }) => name === model)) ?? [];
  return withMounted(found, mounted);
}

function withMounted(found: ModelRevision[], mounted: MountedVersion[]): ModelRevision[] {
  // Later ones take the place of earlier ones with the same name.
  const all = [
    ...found,
    ...mounted.toReversed().map(({ model, version }) => ({ model, version, name: DEFAULT_TAG })),
    ...mounted.flatMap(({ model, version, tag = version }) => [tag, version].map((name) => ({ model, version, name }))),
  ];
  return [...new Map(all.map((each) => [`${each.model}:${each.name}`, each])).values()];
}
