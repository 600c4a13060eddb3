import { sql } from "drizzle-orm";
import { boolean, index, integer, jsonb, pgTable, primaryKey, text, unique, uuid } from "drizzle-orm/pg-core";
import type { FileKind } from "../protocol/checksums.ts";
import type { Retention } from "../protocol/wire/models.ts";
import type { Weights } from "../protocol/wire/plans.ts";
import { accounts } from "./accounts.ts";
import { blobs } from "./blobs.ts";
import { bytes, createdAt, id, idOf, partOf, sortedText, time } from "./columns.ts";
import { volumes } from "./volumes.ts";

export const models = pgTable(
  "models",
  {
    id: id(),
    accountId: idOf(() => accounts.id),
    name: sortedText().notNull(),
    /** What it was called before it was renamed. Readers still find it by these: see `visibility.ts`. */
    formerNames: jsonb().$type<string[]>().notNull().default([]),
    homeId: idOf(() => volumes.id),
    retention: jsonb().$type<Retention>(),
    /** None of its versions can be deleted, by a key or by its rule. */
    isProtected: boolean().notNull().default(false),
    /** When collection last looked at that rule. */
    retainedAt: time().notNull().defaultNow(),
    createdAt: createdAt(),
  },
  (model) => [
    unique("models_by_name").on(model.accountId, model.name),
    index("models_by_home").on(model.homeId),
    index("models_to_retain").on(model.retainedAt).where(sql`retention is not null`),
  ],
);

export const versions = pgTable(
  "versions",
  {
    id: id(),
    modelId: idOf(() => models.id),
    /** The 40 hex digits by which users know it. Two models can share them. */
    hash: sortedText().notNull(),
    /** The latest value of each label. `version_publishes` has those of every publish. */
    labels: jsonb().$type<Record<string, string>>().notNull(),
    files: integer().notNull(),
    bytes: bytes().notNull(),
    createdAt: createdAt(),
    /** Set once it has been deleted. It can be restored until then, with the tags that went with it. */
    deleteAt: time(),
    deletedTags: jsonb().$type<string[]>().notNull().default([]),
    /** A retention rule spares a restored version for `delete_after`, which is time to give it a tag. */
    restoredAt: time(),
  },
  (version) => [
    unique("versions_by_hash").on(version.modelId, version.hash),
    index("versions_deleted").on(version.deleteAt).where(sql`delete_at is not null`),
  ],
);

/** Each publish that made a version. The same files always make the same version, so there may be many. */
export const versionPublishes = pgTable(
  "version_publishes",
  {
    versionId: partOf(() => versions.id),
    /** The publish's own, or `EARLY_PUBLISHES`. */
    id: uuid().notNull(),
    at: time().notNull().default(sql`clock_timestamp()`),
    /** As text, so that it outlives the key. */
    key: jsonb().$type<{ id: string; name: string }>(),
    tag: text(),
    labels: jsonb().$type<Record<string, string>>().notNull(),
  },
  (publish) => [primaryKey({ name: "version_publishes_pk", columns: [publish.versionId, publish.id] })],
);

/** The id of the one row, with no key or tag, that stands for a version's publishes from before each had its own. */
export const EARLY_PUBLISHES = "00000000-0000-0000-0000-000000000000";

/** The columns of every table that lists files. */
export const fileColumns = () => ({
  path: sortedText().notNull(),
  kind: text().$type<FileKind>().notNull(),
  blobId: idOf(() => blobs.id),
});

export const versionFiles = pgTable(
  "version_files",
  {
    versionId: partOf(() => versions.id),
    ...fileColumns(),
  },
  (file) => [
    primaryKey({ name: "version_files_pk", columns: [file.versionId, file.path] }),
    index("version_files_by_blob").on(file.blobId),
  ],
);

export const tags = pgTable(
  "tags",
  {
    modelId: idOf(() => models.id),
    name: sortedText().notNull(),
    versionId: idOf(() => versions.id),
    movedAt: time().notNull().defaultNow(),
    /** The id of the version that it named before, by which the retry of a conditional move is known. */
    movedFrom: text(),
  },
  (tag) => [
    primaryKey({ name: "tags_pk", columns: [tag.modelId, tag.name] }),
    index("tags_by_version").on(tag.versionId),
  ],
);

export type ModelRow = typeof models.$inferSelect;
export type VersionRow = typeof versions.$inferSelect;

/** What the header of a safetensors or GGUF blob says. */
export const weightIndexes = pgTable("weight_indexes", {
  blobId: uuid()
    .primaryKey()
    .references(() => blobs.id, { onDelete: "cascade" }),
  summary: jsonb().$type<Weights>().notNull(),
  /** For safetensors, where each tensor is. It is JSON as text, since a name may hold what `jsonb` cannot. */
  tensors: text(),
});

/** True of a row in `models` unless all its versions are deleted, which is what deleting a model means. */
export const IS_LISTED = sql`exists (select from versions where model_id = models.id and delete_at is null)`;
