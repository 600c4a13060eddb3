// Which models a caller of the S3 API or the Hub's routes may know of, and by which names it can read their versions.

import { and, eq, inArray, type SQL, sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import { DEFAULT_TAG } from "../../../protocol/names.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { IS_LISTED, models } from "../../../schema/models.ts";
import { currentReleases, findEndpoint } from "../accounts/endpoints.ts";
import type { Caller } from "../caller.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { isNamedInAnyCase } from "./lookup.ts";

/** A model at the start of a path, and the segments after its name. */
interface ModelPath {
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

/** The model that a path starts with, in one segment or two. `a` and `a/b` never both exist. */
export async function modelStarting(db: Database, caller: Caller, segments: string[]): Promise<ModelPath | undefined> {
  const [model] = await visibleModels(db, caller, inArray(models.name, namesStarting(segments)));
  return model && splitAfter(model.name, segments);
}

/** As the Hub does, which finds a name in any case. Of names that differ only in case, each means itself alone. */
export async function modelStartingInAnyCase(
  db: Database,
  caller: Caller,
  segments: string[],
): Promise<ModelPath | undefined> {
  const exact = await modelStarting(db, caller, segments);
  if (exact) return exact;
  const names = namesStarting(segments);
  const isSpeltOtherwise = sql`${isNamedInAnyCase(names)} and not exists (
    select from models twin where twin.account_id = ${caller.accountId} and twin.name = any(${arrayOf(names, "text")}))`;
  const [model, twin] = await visibleModels(db, caller, isSpeltOtherwise);
  return model && !twin ? splitAfter(model.name, segments) : undefined;
}

function namesStarting(segments: string[]): string[] {
  return [1, 2].map((count) => segments.slice(0, count).join("/"));
}

function splitAfter(model: string, segments: string[]): ModelPath {
  return { model, rest: segments.slice(model.split("/").length) };
}

/** Of the models that meet a condition. For a worker key, its endpoint's live release decides what a tag means. */
export async function revisionsOf(db: Database, caller: Caller, where: SQL): Promise<(Revision & { model: string })[]> {
  const visible = await visibleModels(db, caller, where);
  const allowedIds = visible.flatMap(({ id, isAllowed }) => (isAllowed ? [id] : []));
  const found = await rows<Revision & { model: string }>(
    db,
    sql`
      select m.name as model, named.name, v.hash as version
      from models m join versions v on v.model_id = m.id and v.delete_at is null
      cross join lateral (select v.hash as name union all select name from tags where version_id = v.id) named
      where m.id = any(${arrayOf(allowedIds, "uuid")})`,
  );
  const live = caller.endpointId ? (await currentReleases(db, caller.endpointId)).live : undefined;
  const mounted = live?.models.filter(({ model }) => visible.some(({ name }) => name === model)) ?? [];
  // Later ones take the place of earlier ones with the same name.
  const all = [
    ...found,
    ...mounted.toReversed().map(({ model, version }) => ({ model, version, name: DEFAULT_TAG })),
    ...mounted.flatMap(({ model, version, tag = version }) => [tag, version].map((name) => ({ model, version, name }))),
  ];
  return [...new Map(all.map((each) => [`${each.model}:${each.name}`, each])).values()];
}

export function revisionsOfModel(db: Database, caller: Caller, model: string): Promise<Revision[]> {
  return revisionsOf(db, caller, eq(models.name, model));
}
