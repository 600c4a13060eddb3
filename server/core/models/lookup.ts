import { and, eq, isNull, like, or, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { type ModelRef, shortVersion } from "../../../protocol/names.ts";
import { MOST_CANDIDATES, suggest } from "../../../protocol/suggest.ts";
import { type ModelRow, models, tags, type VersionRow, versions } from "../../../schema/models.ts";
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
