import { sql } from "drizzle-orm";
import {
  boolean,
  doublePrecision,
  index,
  integer,
  jsonb,
  pgTable,
  primaryKey,
  text,
  unique,
  uniqueIndex,
} from "drizzle-orm/pg-core";
import type { Selection } from "../protocol/globs.ts";
import type { Mount, Tier } from "../protocol/names.ts";
import type { Cause, Release } from "../protocol/wire/endpoints.ts";
import type { MountedVersion } from "../protocol/wire/plans.ts";
import { accounts } from "./accounts.ts";
import { bytes, createdAt, id, idOf, partOf, sortedText, time } from "./columns.ts";
import { fileColumns, versions } from "./models.ts";
import { volumes } from "./volumes.ts";

/** What `deploy` last asked for. What workers get is the live release. */
export const endpoints = pgTable(
  "endpoints",
  {
    id: id(),
    accountId: idOf(() => accounts.id),
    name: sortedText().notNull(),
    mounts: jsonb().$type<Mount[]>().notNull(),
    /** Null until a deploy chooses one. */
    tier: text().$type<Tier>(),
    lazy: boolean().notNull(),
    /** The percentage of its workers that get a new release until that is promoted. At 0 it goes live by itself. */
    canary: doublePrecision().notNull().default(0),
    /** Its files get compact forms, and its plans offer them. */
    compact: boolean().notNull().default(true),
    /** Its workers may save what they compile, for its later workers to run. */
    compileCache: boolean().notNull().default(false),
    /** Globs of the paths that a lazy endpoint keeps warm, and of the models that its workers may pull on demand. */
    pin: jsonb().$type<string[]>().notNull(),
    allow: jsonb().$type<string[]>().notNull(),
    /** The files that `warmstart warm` is prefetching. They count as pinned until they are warm. */
    warmUp: jsonb().$type<Selection[]>(),
    /** The live release is not what the mounts name, and stays until they or their tags change. */
    isRolledBack: boolean().notNull().default(false),
    createdAt: createdAt(),
  },
  (endpoint) => [
    unique("endpoints_by_name").on(endpoint.accountId, endpoint.name),
    index("endpoints_by_mount").using("gin", endpoint.mounts.op("jsonb_path_ops")).with({ fastupdate: "off" }),
    index("endpoints_that_allow").on(endpoint.accountId).where(sql`allow <> '[]'`),
    index("endpoints_with_canaries").on(endpoint.accountId).where(sql`canary > 0`),
  ],
);

/** The network volume that an endpoint uses in each of its regions. */
export const attachments = pgTable(
  "attachments",
  {
    endpointId: partOf(() => endpoints.id),
    volumeId: idOf(() => volumes.id),
  },
  (link) => [
    primaryKey({ name: "attachments_pk", columns: [link.endpointId, link.volumeId] }),
    index("attachments_by_volume").on(link.volumeId),
  ],
);

/** True of the row in `releases` that is in one of these states. An endpoint has at most one in each. */
export const IS_CURRENT = sql`state in ('warming', 'live', 'previous')`;

export const releases = pgTable(
  "releases",
  {
    id: text().primaryKey(),
    endpointId: partOf(() => endpoints.id),
    /** A canary is `warming`, with a `canaryAt`, since it is pinned, filled and replaced as any next release is. */
    state: text().$type<Exclude<Release["state"], "canary">>().notNull(),
    /** Kept as text, so that the history outlives the versions. */
    models: jsonb().$type<MountedVersion[]>().notNull(),
    files: integer().notNull(),
    bytes: bytes().notNull(),
    createdAt: createdAt(),
    /** What made it, and what else last made it live, if anything did. */
    cause: jsonb().$type<Cause>(),
    switchedBy: jsonb().$type<Cause>(),
    canaryAt: time(),
    liveAt: time(),
    /** For the live release, the canary that a rollback has ended in its favour. */
    endedCanary: text(),
    /** For a retired or cancelled release, when it stops answering renewals and referencing its versions. */
    expiresAt: time(),
    /** It has expired, and only this row is left of it. */
    isDropped: boolean().notNull().default(false),
  },
  (release) => [
    uniqueIndex("releases_one_per_state").on(release.endpointId, release.state).where(IS_CURRENT),
    index("releases_by_endpoint").on(release.endpointId, release.createdAt),
    index("releases_expiring").on(release.expiresAt).where(sql`not is_dropped`),
  ],
);

const partOfRelease = () =>
  text()
    .notNull()
    .references(() => releases.id, { onDelete: "cascade" });

/** The versions that a release references. */
export const releaseVersions = pgTable(
  "release_versions",
  {
    releaseId: partOfRelease(),
    versionId: idOf(() => versions.id),
  },
  (link) => [
    primaryKey({ name: "release_versions_pk", columns: [link.releaseId, link.versionId] }),
    index("release_versions_by_version").on(link.versionId),
  ],
);

/** A release's files under their mounted paths, so that a page of a plan is one index scan. */
export const releaseFiles = pgTable(
  "release_files",
  {
    releaseId: partOfRelease(),
    ...fileColumns(),
    /** Whether the endpoint keeps this file warm while the release is live or warming. */
    pinned: boolean().notNull(),
  },
  (file) => [
    primaryKey({ name: "release_files_pk", columns: [file.releaseId, file.path] }),
    index("release_files_by_blob").on(file.blobId),
  ],
);

export type EndpointRow = typeof endpoints.$inferSelect;
export type ReleaseRow = typeof releases.$inferSelect;

/** True of the row in `releases` that is being served as a canary. */
export const IS_CANARY = sql`(state = 'warming' and canary_at is not null)`;

export function isCanary(release: Pick<ReleaseRow, "state" | "canaryAt"> | undefined): boolean {
  return release?.state === "warming" && release.canaryAt !== null;
}

/**
 * True of the row in `releases` that a rollback goes to. There is none right after a rollback, which leaves a previous
 * release that is the newer one, or else a live one with an `endedCanary`.
 */
export const IS_ROLLBACK_TARGET = sql`(releases.state = 'previous' and releases.created_at <= (
  select created_at from releases live
  where live.endpoint_id = releases.endpoint_id and live.state = 'live' and live.ended_canary is null))`;

/** True of the release `r` while it may be read, and references its versions. */
export const IS_READABLE = sql`(r.expires_at is null or r.expires_at > now())`;

/** True of a release that a rollback made live, the last time that it went live. */
export const IS_BY_ROLLBACK = sql`switched_by->>'action' = 'rollback'`;
