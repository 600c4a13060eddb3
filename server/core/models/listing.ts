import { and, desc, eq, gt, type SQL, sql } from "drizzle-orm";
import type { ModelRef } from "../../../protocol/names.ts";
import type { Page, SearchQuery } from "../../../protocol/wire/common.ts";
import type { Model, Version, VersionDetail, VersionFile } from "../../../protocol/wire/models.ts";
import { blobs } from "../../../schema/blobs.ts";
import {
  IS_LISTED,
  type ModelRow,
  models,
  versionFiles,
  versionPublishes,
  versions,
  weightIndexes,
} from "../../../schema/models.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, isoOf, only, toPage } from "../database.ts";
import { countOf, hasText } from "../search.ts";
import { requireAnyModel, requireModel, requireVersion, TAGS_OF_VERSION } from "./lookup.ts";

export async function listModels({ db }: Context, { accountId }: Caller, page: SearchQuery): Promise<Page<Model>> {
  const isListed = and(eq(models.accountId, accountId), IS_LISTED);
  const isFound = hasText(page.search, models.name);
  const found = await db
    .select({
      name: models.name,
      home: volumes.name,
      versions: sql<number>`(select count(*)::int from versions where model_id = models.id and delete_at is null)`,
      tags: sql<Model["tags"]>`(
        select coalesce(json_object_agg(t.name, v.hash order by t.name), '{}')
        from tags t join versions v on v.id = t.version_id where t.model_id = models.id)`,
      retention: models.retention,
      protected: models.isProtected,
      createdAt: sql<string>`${isoOf(sql`models.created_at`)}`,
    })
    .from(models)
    .innerJoin(volumes, eq(volumes.id, models.homeId))
    .where(and(isListed, isFound, gt(models.name, page.cursor ?? "")))
    .orderBy(models.name)
    .limit(page.limit + 1);
  const items = found.map((model) => ({ ...model, retention: model.retention ?? undefined }));
  return { ...toPage(items, page, ({ name }) => name), count: await countOf(db, page, models, isListed, isFound) };
}

async function describeVersions(db: Database, model: ModelRow, where?: SQL, limit = 1): Promise<Version[]> {
  const { hash, labels, files, bytes, createdAt, deleteAt } = versions;
  const found = await db
    .select({ version: hash, tags: TAGS_OF_VERSION, labels, files, bytes, createdAt, deleteAt })
    .from(versions)
    .where(and(eq(versions.modelId, model.id), where))
    .orderBy(desc(createdAt), desc(hash))
    .limit(limit);
  return found.map(({ createdAt, deleteAt, ...version }) => ({
    model: model.name,
    ...version,
    createdAt: createdAt.toISOString(),
    restorableUntil: deleteAt?.toISOString(),
  }));
}

/** Newest first. With `deleted`, those that can still be restored. */
export async function listVersions(
  { db }: Context,
  caller: Caller,
  name: string,
  page: SearchQuery & { deleted?: boolean },
): Promise<Page<Version>> {
  const model = await (page.deleted ? requireAnyModel : requireModel)(db, caller.accountId, name);
  const older = sql`(versions.created_at, versions.hash) <
    (select created_at, hash from versions last where model_id = ${model.id} and hash = ${page.cursor ?? ""})`;
  const state = page.deleted ? sql`delete_at > now()` : sql`delete_at is null`;
  const tagList = sql`select string_agg(name, ' ') from tags where version_id = versions.id`;
  const labelList = sql`select string_agg(key || '=' || value, ' ') from jsonb_each_text(versions.labels)`;
  const isFound = hasText(page.search, versions.hash, tagList, labelList);
  const count = await countOf(db, page, versions, and(eq(versions.modelId, model.id), state), isFound);
  const found = await describeVersions(db, model, and(state, isFound, page.cursor ? older : undefined), page.limit + 1);
  return { ...toPage(found, page, ({ version }) => version), count };
}

/** With each publish that made it, the first one first. */
export async function showVersion({ db }: Context, caller: Caller, ref: ModelRef): Promise<VersionDetail> {
  const { model, version } = await requireVersion(db, caller.accountId, ref);
  const described = only(await describeVersions(db, model, eq(versions.id, version.id)));
  const { versionId, at, id } = versionPublishes;
  const found = await db.select().from(versionPublishes).where(eq(versionId, version.id)).orderBy(at, id);
  const publishes = found.map(({ at, key, tag, labels }) => ({
    at: at.toISOString(),
    key: key ?? undefined,
    tag: tag ?? undefined,
    labels,
  }));
  return { ...described, publishes };
}

export async function listFiles(
  { db, pacer }: Context,
  caller: Caller,
  ref: ModelRef,
  page: SearchQuery,
): Promise<Page<VersionFile>> {
  if (page.cursor) await pacer?.turn({ files: page.limit });
  const { version } = await requireVersion(db, caller.accountId, ref);
  const isListed = eq(versionFiles.versionId, version.id);
  const isFound = hasText(page.search, versionFiles.path);
  const count = await countOf(db, page, versionFiles, isListed, isFound);
  const found = await db
    .select({
      path: versionFiles.path,
      kind: versionFiles.kind,
      size: blobs.size,
      digest: sql<string>`digest`,
      sha256: blobs.sha256,
      weights: weightIndexes.summary,
    })
    .from(versionFiles)
    .innerJoin(blobs, eq(blobs.id, versionFiles.blobId))
    .leftJoin(weightIndexes, eq(weightIndexes.blobId, blobs.id))
    .where(and(isListed, isFound, gt(versionFiles.path, page.cursor ?? "")))
    .orderBy(versionFiles.path)
    .limit(page.limit + 1);
  const items = found.map((file) => ({
    ...file,
    sha256: file.sha256 ?? undefined,
    weights: file.weights ?? undefined,
  }));
  return { ...toPage(items, page, ({ path }) => path), count };
}
