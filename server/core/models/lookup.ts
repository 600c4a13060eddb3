import { and, eq, inArray, isNull, like, or, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { nameMatcher } from "../../../protocol/globs.ts";
import { type ModelRef, shortVersion } from "../../../protocol/names.ts";
import { MOST_CANDIDATES, suggest } from "../../../protocol/suggest.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { type ModelRow, models, tags, type VersionRow, versions } from "../../../schema/models.ts";
import { findEndpoint } from "../accounts/endpoints.ts";
import type { Caller } from "../caller.ts";
import { arrayOf, type Database } from "../database.ts";

export interface ModelVersion {
  model: ModelRow;
  version: VersionRow;
}

export async function findModel(db: Database, accountId: string, name: string): Promise<ModelRow | undefined> {
  const [model] = await db
    .select()
    .from(models)
    .where(and(eq(models.accountId, accountId), eq(models.name, name)));
  return model;
}

/** True of a row in `models` unless all its versions are deleted, which is what deleting a model means. */
export const IS_LISTED = sql`exists (select from versions where model_id = models.id and delete_at is null)`;

export async function requireModel(db: Database, accountId: string, name: string): Promise<ModelRow> {
  const listed = and(eq(models.accountId, accountId), IS_LISTED);
  const [model] = await db
    .select()
    .from(models)
    .where(and(listed, eq(models.name, name)));
  if (model) return model;
  if (await findModel(db, accountId, name)) throw deleted(`The model "${name}"`, name);
  const known = await db.select().from(models).where(listed).limit(MOST_CANDIDATES);
  throw new WarmstartError(
    "not_found",
    `There is no model "${name}".`,
    suggest(
      name,
      known.map((other) => other.name),
      "models",
    ),
  );
}

/** The model, even if it has been deleted and not yet collected. */
export async function requireAnyModel(db: Database, accountId: string, name: string): Promise<ModelRow> {
  return (await findModel(db, accountId, name)) ?? requireModel(db, accountId, name);
}

function deleted(what: string, ref: string): WarmstartError {
  return new WarmstartError(
    "not_found",
    `${what} has been deleted.`,
    `If that was recent: warmstart model restore ${ref}`,
  );
}

export function isNamedInAnyCase(names: string[]): SQL {
  return sql`lower(${models.name}) = any(${arrayOf(
    names.map((name) => name.toLowerCase()),
    "text",
  )})`;
}

/** Models `a` and `a/b` cannot both exist, or `a/b/file` would name two things. Nor can `a` and `A`, which are one on the Hub. */
export async function checkNameIsFree(db: Database, accountId: string, name: string): Promise<void> {
  const [owner = name] = name.split("/");
  const clashes = or(
    isNamedInAnyCase([owner, name]),
    sql`starts_with(lower(${models.name}), ${`${name.toLowerCase()}/`})`,
  );
  const [other] = await db
    .select()
    .from(models)
    .where(and(eq(models.accountId, accountId), clashes))
    .limit(1);
  if (!other || other.name === name) return;
  const isTwin = other.name.toLowerCase() === name.toLowerCase();
  throw new WarmstartError(
    "conflict",
    `A model "${name}" cannot exist beside "${other.name}"${isTwin ? ", which differs only in case" : ""}.`,
    isTwin ? `Publish to ${other.name}, or choose another name.` : "Choose another name.",
  );
}

export async function taggedVersion(db: Database, modelId: string, tag: string): Promise<VersionRow | undefined> {
  const [found] = await db
    .select({ version: versions })
    .from(tags)
    .innerJoin(versions, eq(versions.id, tags.versionId))
    .where(and(eq(tags.modelId, modelId), eq(tags.name, tag)));
  return found?.version;
}

export async function requireVersion(db: Database, accountId: string, ref: ModelRef): Promise<ModelVersion> {
  const model = await requireModel(db, accountId, ref.model);
  const version =
    ref.tag === undefined ? await anyVersion(db, model, ref.version) : await versionByTag(db, model, ref.tag);
  const shortRef = `${model.name}@${shortVersion(version.hash)}`;
  if (version.deleteAt) throw deleted(`The version ${shortRef}`, shortRef);
  return { model, version };
}

async function versionByTag(db: Database, model: ModelRow, tag: string): Promise<VersionRow> {
  const version = await taggedVersion(db, model.id, tag);
  if (version) return version;
  const known = await db.select().from(tags).where(eq(tags.modelId, model.id)).limit(MOST_CANDIDATES);
  const hint = suggest(
    tag,
    known.map(({ name }) => name),
    "tags",
  );
  throw new WarmstartError("not_found", `The model "${model.name}" has no tag "${tag}".`, hint);
}

/** The version whose id starts so, even if it has been deleted and not yet collected. */
export async function anyVersion(db: Database, model: ModelRow, prefix: string): Promise<VersionRow> {
  const ofModel = eq(versions.modelId, model.id);
  const [version, another] = await db
    .select()
    .from(versions)
    .where(and(ofModel, like(versions.hash, `${prefix}%`)))
    .limit(2);
  if (another) {
    throw new WarmstartError(
      "invalid",
      `Several versions of "${model.name}" start with ${prefix}.`,
      "Give more digits.",
    );
  }
  if (version) return version;
  const known = await db
    .select()
    .from(versions)
    .where(and(ofModel, isNull(versions.deleteAt)))
    .limit(MOST_CANDIDATES);
  const hint = suggest(
    shortVersion(prefix),
    known.map(({ hash }) => shortVersion(hash)),
    "versions",
  );
  throw new WarmstartError("not_found", `The model "${model.name}" has no version ${prefix}.`, hint);
}

/** The model that a path starts with, in one segment or two, if the caller may know of it. `a` and `a/b` never both exist. */
export async function modelStarting(
  db: Database,
  caller: Caller,
  segments: string[],
): Promise<{ model: string; rest: string[] } | undefined> {
  const [model] = await visibleModels(db, caller, inArray(models.name, namesStarting(segments)));
  return model && splitAfter(model.name, segments);
}

/** As the Hub does, which finds a name in any case. Of names that differ only in case, each means itself alone. */
export async function modelStartingInAnyCase(
  db: Database,
  caller: Caller,
  segments: string[],
): Promise<{ model: string; rest: string[] } | undefined> {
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

function splitAfter(model: string, segments: string[]): { model: string; rest: string[] } {
  return { model, rest: segments.slice(model.split("/").length) };
}

/** `isWhole` is false where a worker key has only what its endpoint's releases hold. */
export async function visibleModels(
  db: Database,
  caller: Caller,
  where: SQL,
): Promise<{ id: string; name: string; isWhole: boolean }[]> {
  const isServed = sql<boolean>`exists (
    select from releases r join release_versions held on held.release_id = r.id join versions v on v.id = held.version_id
    where r.endpoint_id = ${caller.endpointId ?? null} and v.model_id = models.id and ${IS_READABLE})`;
  const found = await db
    .select({ id: models.id, name: models.name, isServed })
    .from(models)
    .where(and(eq(models.accountId, caller.accountId), IS_LISTED, where));
  const allow =
    caller.role === "worker" ? ((await findEndpoint(db, caller.accountId, caller.endpoint ?? ""))?.allow ?? []) : ["*"];
  const isAllowed = nameMatcher(allow);
  return found.flatMap(({ id, name, isServed }) =>
    isServed || isAllowed(name) ? [{ id, name, isWhole: isAllowed(name) }] : [],
  );
}
