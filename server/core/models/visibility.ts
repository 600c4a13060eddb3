// Which models a caller may know of, and by which names it can read them and their versions.
//
// A name means the first of these that there is, so that a rename breaks no reader and opens nothing to one:
//   1. for a worker key, the model that its endpoint was deployed with by that name;
//   2. the model that has the name, if the caller may know of it;
//   3. the model that had it, if the caller may know of just one such.

import { and, eq, inArray, or, type SQL, sql } from "drizzle-orm";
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
import { isNamedInAnyCase, wasNamed } from "./lookup.ts";

/** A model at the start of a path, and the segments after its name. */
export interface ModelPath {
  model: string;
  rest: string[];
}

interface Names {
  name: string;
  formerNames?: string[];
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
  where: SQL | undefined,
): Promise<{ id: string; name: string; formerNames: string[]; isAllowed: boolean }[]> {
  const isServed = sql<boolean>`exists (
    select from releases r join release_versions held on held.release_id = r.id join versions v on v.id = held.version_id
    where r.endpoint_id = ${caller.endpointId ?? null} and v.model_id = models.id and ${IS_READABLE})`;
  const isWanted = and(eq(models.accountId, caller.accountId), IS_LISTED, where);
  const { id, name, formerNames } = models;
  const found = await db.select({ id, name, formerNames, isServed }).from(models).where(isWanted);
  const allow =
    caller.role === "worker" ? ((await findEndpoint(db, caller.accountId, caller.endpoint ?? ""))?.allow ?? []) : ["*"];
  const allows = nameMatcher(allow);
  return found
    .map((model) => ({ ...model, isAllowed: allows(model.name) }))
    .filter((model) => model.isServed || model.isAllowed);
}

/** A mount under the name that its workers have for it. */
export function asKnown({ knownAs, ...mount }: MountedVersion): MountedVersion {
  return { ...mount, model: knownAs ?? mount.model };
}

function mountsNamed(releases: { models: MountedVersion[] }[], name: string): MountedVersion[] {
  const mounts = releases.flatMap(({ models }) => models);
  const deployedSo = mounts.filter((mount) => asKnown(mount).model === name);
  return deployedSo.length > 0 ? deployedSo : mounts.filter(({ model }) => model === name);
}

/**
 * The present name of the model that a caller means by a former one. A version's id says which model is meant, whichever
 * others have or had the name.
 */
export async function renamedTo(
  db: Database,
  caller: Caller,
  name: string,
  version?: string,
): Promise<string | undefined> {
  const hasVersion = sql`exists (select from versions where model_id = models.id and starts_with(hash, ${version ?? ""}))`;
  const isMeant = version ? and(wasNamed(name), hasVersion) : or(wasNamed(name), eq(models.name, name));
  const [model, another] = await visibleModels(db, caller, isMeant);
  return (another && !version) || model?.name === name ? undefined : model?.name;
}

/** The same from the standby, which cannot tell whether an allowed model has the name now. */
export function renamedInStandby({ releases, allow }: StandbyEndpoint, name: string): string | undefined {
  const homes = releases.flatMap((release) => release.homes);
  const meant = homes.filter(({ model, formerNames }) => model === name || formerNames?.includes(name));
  const [model, another] = new Set(meant.map((home) => home.model));
  return another || model === name || nameMatcher(allow)(name) ? undefined : model;
}

/** What a reference means among some releases of an endpoint. `main` is a model's first mount, unless one follows `main`. */
export function mountMeant(releases: { models: MountedVersion[] }[], ref: ModelRef): MountedVersion | undefined {
  const served = releases.flatMap((release) => mountsNamed([release], ref.model));
  if (ref.tag === undefined) return served.find(({ version }) => version.startsWith(ref.version));
  return served.find(({ tag }) => tag === ref.tag) ?? (ref.tag === DEFAULT_TAG ? served[0] : undefined);
}

/** While the database is away, only a worker key's own endpoint is known. */
async function ownEndpoint(ctx: Context, caller: Caller, away: unknown): Promise<StandbyEndpoint> {
  if (caller.endpoint === undefined) throw away;
  return standbyEndpoint(ctx, caller, caller.endpoint);
}

/**
 * The model's name that a path starts with, in one segment or two: a present one, or else a former one. `a` and `a/b` are
 * never both present. The Hub finds a name in any case, but of names that differ only in case, each means itself alone.
 */
export function modelStarting(
  ctx: Context,
  caller: Caller,
  segments: string[],
  { isAnyCase = false } = {},
): Promise<ModelPath | undefined> {
  const names = [2, 1].map((count) => segments.slice(0, count).join("/"));
  const lowered = names.map((name) => name.toLowerCase());
  const among = (known: string[]): ModelPath | undefined => {
    const [alike, twin] = new Set(isAnyCase ? known.filter((name) => lowered.includes(name.toLowerCase())) : []);
    const model = names.find((name) => known.includes(name)) ?? (twin ? undefined : alike);
    return model === undefined ? undefined : { model, rest: segments.slice(model.split("/").length) };
  };
  const byFormerName = (known: Names[]): ModelPath | undefined =>
    among(known.flatMap(({ formerNames = [] }) => formerNames));
  const isSpeltOtherwise = sql`${isNamedInAnyCase(names)} and not exists (
    select from models twin where twin.account_id = ${caller.accountId} and twin.name = any(${arrayOf(names, "text")}))`;
  const wasNamedInAnyCase = sql`former_names <> '[]' and lower(former_names::text)::jsonb ?| ${arrayOf(lowered, "text")}`;
  const byPresentName = async (known: Names[]): Promise<ModelPath | undefined> => {
    const [found, former] = [among(known.map(({ name }) => name)), byFormerName(known)];
    if (!found || !former || former.rest.length >= found.rest.length) return found;
    // It was `a/b` and is now `a`, so a path may go on with `b` for either reason.
    const isRevision = (await revisionsOf(ctx, caller, found.model)).some(({ name }) => name === found.rest[0]);
    return isRevision ? found : former;
  };
  const present = async (where: SQL): Promise<ModelPath | undefined> =>
    byPresentName(await visibleModels(ctx.db, caller, where));
  return orStandby(
    ctx,
    async () =>
      (await present(inArray(models.name, names))) ??
      (isAnyCase ? await present(isSpeltOtherwise) : undefined) ??
      byFormerName(await visibleModels(ctx.db, caller, wasNamedInAnyCase)),
    async (away) => {
      const homes = (await ownEndpoint(ctx, caller, away)).releases.flatMap((release) => release.homes);
      const known = homes.map(({ model, formerNames }) => ({ name: model, formerNames }));
      return (await byPresentName(known)) ?? byFormerName(known) ?? Promise.reject(away);
    },
  );
}

type ModelRevision = Revision & { model: string };

/**
 * Of one model, under the name given, and of those whose present names have a prefix. For a worker key, its live release
 * decides what a tag means.
 */
export function revisionsOf(ctx: Context, caller: Caller, name: string, prefix?: string): Promise<ModelRevision[]> {
  const hasPrefix = prefix === undefined ? sql`false` : sql`starts_with(name, ${prefix})`;
  const mountedSo = (live?: { models: MountedVersion[] }): string | undefined =>
    live && mountsNamed([live], name)[0]?.model;
  const listed = (all: ModelRevision[], meant: string): ModelRevision[] => [
    ...all.filter(({ model }) => model === meant).map((each) => ({ ...each, model: name })),
    ...all.filter(({ model }) => model !== name && prefix !== undefined && model.startsWith(prefix)),
  ];
  return orStandby(
    ctx,
    async () => {
      const { db } = ctx;
      const live = caller.endpointId ? (await currentReleases(db, caller.endpointId)).live : undefined;
      const meant = name && (mountedSo(live) ?? (await renamedTo(db, caller, name)) ?? name);
      return listed(await revisionsWhere(db, caller, sql`(${hasPrefix} or name = ${meant})`, live?.models), meant);
    },
    async (away) => {
      const endpoint = await ownEndpoint(ctx, caller, away);
      const { live, allow } = endpoint;
      const meant = mountedSo(live) ?? renamedInStandby(endpoint, name) ?? name;
      // Of an allowed model the standby lacks tags and versions, and a part of a listing would pass for the whole.
      if (!live || (name === "" ? allow.length > 0 : nameMatcher(allow)(meant))) throw away;
      return listed(withMounted([], live.models), meant);
    },
  );
}

async function revisionsWhere(
  db: Database,
  caller: Caller,
  where: SQL,
  live: MountedVersion[] = [],
): Promise<ModelRevision[]> {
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
  const mounted = live.filter(({ model }) => visible.some(({ name }) => name === model));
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
