// Finds models and versions by the names that users give them.

import { and, eq, isNull, like, ne, or, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { type ModelRef, shortVersion } from "../../../protocol/names.ts";
import { MOST_CANDIDATES, suggest } from "../../../protocol/suggest.ts";
import { IS_LISTED, type ModelRow, models, tags, type VersionRow, versions } from "../../../schema/models.ts";
import { arrayOf, asJson, type Database } from "../database.ts";

export interface ModelVersion {
  model: ModelRow;
  version: VersionRow;
}

/** The names of the tags of a row in `versions`. */
export const TAGS_OF_VERSION: SQL<string[]> = sql`
  (select coalesce(jsonb_agg(name order by name), '[]') from tags where version_id = versions.id)`;

function modelsOf(db: Database, accountId: string, where: SQL | undefined, limit = 1): Promise<ModelRow[]> {
  const isWanted = and(eq(models.accountId, accountId), where);
  return db.select().from(models).where(isWanted).limit(limit);
}

function notFound(message: string, typed: string, known: { name: string }[], plural: string): WarmstartError {
  const names = known.map(({ name }) => name);
  return new WarmstartError("not_found", message, suggest(typed, names, plural));
}

function deleted(what: string, ref: string): WarmstartError {
  const hint = `If that was recent: warmstart model restore ${ref}`;
  return new WarmstartError("not_found", `${what} has been deleted.`, hint);
}

export async function findModel(db: Database, accountId: string, name: string): Promise<ModelRow | undefined> {
  return (await modelsOf(db, accountId, eq(models.name, name)))[0];
}

/** True of the row in `models` that was once called so. */
export function wasNamed(name: string): SQL {
  return sql`former_names @> ${asJson([name])}`;
}

export async function requireModel(db: Database, accountId: string, name: string): Promise<ModelRow> {
  const [model] = await modelsOf(db, accountId, and(IS_LISTED, eq(models.name, name)));
  if (model) return model;
  if (await findModel(db, accountId, name)) throw deleted(`The model "${name}"`, name);
  const renamed = (await modelsOf(db, accountId, wasNamed(name), MOST_CANDIDATES)).map((each) => `"${each.name}"`);
  if (renamed.length > 0) {
    const hint = `It is now ${renamed.sort().join(" or ")}.`;
    throw new WarmstartError("not_found", `The model "${name}" has been renamed.`, hint);
  }
  const known = await modelsOf(db, accountId, IS_LISTED, MOST_CANDIDATES);
  throw notFound(`There is no model "${name}".`, name, known, "models");
}

/** The model, even if it has been deleted and not yet collected. */
export async function requireAnyModel(db: Database, accountId: string, name: string): Promise<ModelRow> {
  return (await findModel(db, accountId, name)) ?? requireModel(db, accountId, name);
}

export function isNamedInAnyCase(names: string[]): SQL {
  const lowered = names.map((name) => name.toLowerCase());
  return sql`lower(${models.name}) = any(${arrayOf(lowered, "text")})`;
}

/** Models `a` and `a/b` cannot both exist, or `a/b/file` would name two things. Nor can `a` and `A`, which are one on the Hub. */
export async function checkNameIsFree(
  db: Database,
  accountId: string,
  name: string,
  renamed?: ModelRow,
): Promise<void> {
  const [owner = name] = name.split("/");
  const isBelow = sql`starts_with(lower(${models.name}), ${`${name.toLowerCase()}/`})`;
  const [other] = await modelsOf(
    db,
    accountId,
    and(or(isNamedInAnyCase([owner, name]), isBelow), renamed && ne(models.id, renamed.id)),
  );
  if (renamed && other?.name === name) {
    const hint = "Choose another name. A deleted model keeps its own until delete_after has passed.";
    throw new WarmstartError("conflict", `The model "${name}" exists already.`, hint);
  }
  if (!other || other.name === name) return;
  const isTwin = other.name.toLowerCase() === name.toLowerCase();
  const message = `A model "${name}" cannot exist beside "${other.name}"${isTwin ? ", which differs only in case" : ""}.`;
  const hint = isTwin && !renamed ? `Publish to ${other.name}, or choose another name.` : "Choose another name.";
  throw new WarmstartError("conflict", message, hint);
}

export function liveVersions(db: Database, model: ModelRow): Promise<VersionRow[]> {
  return db.select().from(versions).where(isLiveIn(model));
}

function isLiveIn(model: ModelRow): SQL | undefined {
  return and(eq(versions.modelId, model.id), isNull(versions.deleteAt));
}

export async function taggedVersion(db: Database, modelId: string, tag: string): Promise<VersionRow | undefined> {
  const isTagged = sql`id = (select version_id from tags where tags.model_id = ${modelId} and name = ${tag})`;
  return (await db.select().from(versions).where(isTagged))[0];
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
  throw notFound(`The model "${model.name}" has no tag "${tag}".`, tag, known, "tags");
}

/** The version whose id starts so, even if it has been deleted and not yet collected. */
export async function anyVersion(db: Database, model: ModelRow, prefix: string): Promise<VersionRow> {
  const matches = and(eq(versions.modelId, model.id), like(versions.hash, `${prefix}%`));
  const [version, another] = await db.select().from(versions).where(matches).limit(2);
  if (another) {
    const message = `Several versions of "${model.name}" start with ${prefix}.`;
    throw new WarmstartError("invalid", message, "Give more digits.");
  }
  if (version) return version;
  const live = await db.select().from(versions).where(isLiveIn(model)).limit(MOST_CANDIDATES);
  const known = live.map(({ hash }) => ({ name: shortVersion(hash) }));
  throw notFound(`The model "${model.name}" has no version ${prefix}.`, shortVersion(prefix), known, "versions");
}
