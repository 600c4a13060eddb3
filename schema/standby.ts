// What the database knows of the standby: the objects in the global store that answer resolves while it is away.

import { sql } from "drizzle-orm";
import { bigint, boolean, index, integer, jsonb, pgTable, text, uuid } from "drizzle-orm/pg-core";
import { createdAt, sortedText, time } from "./columns.ts";

/** A row commits before its object exists, and goes once that has been deleted. */
export const standbyObjects = pgTable(
  "standby_objects",
  {
    key: sortedText().primaryKey(),
    /** The key, endpoint or version that it describes. */
    subject: sortedText().notNull(),
    /** In microseconds. It orders the states of a subject. */
    madeAt: bigint({ mode: "number" }).notNull(),
    accountId: uuid().notNull(),
    /** The endpoint whose deletion ends the subject. */
    endpointId: uuid(),
    /** A state's sealed text, until the store has it. A page has none, since it is written straight from the tables. */
    body: text(),
    /** The keys of the pages that a state names. Null for a page. */
    pages: jsonb().$type<string[]>(),
    /** Set once a later state is in the store. */
    deleteAt: time(),
    createdAt: createdAt(),
  },
  (object) => [
    index("standby_by_subject").on(object.subject, object.madeAt),
    index("standby_by_endpoint").on(object.endpointId).where(sql`endpoint_id is not null`),
    index("standby_unwritten").on(object.accountId).where(sql`body is not null`),
    index("standby_to_delete").on(object.deleteAt).where(sql`delete_at is not null`),
  ],
);

/** An object of a version. Its `hash` tells whether a later state can name the same one. */
export type PageObject = { key: string; hash: string };

/** A run of a version's files, which ends with the path `last`. */
export type StandbyPage = { last: string; files: PageObject; tensors?: PageObject };

/** Each version that a release references, and how far its standby has got. */
export const standbyVersions = pgTable(
  "standby_versions",
  {
    versionId: uuid().primaryKey(),
    accountId: uuid().notNull(),
    subject: sortedText().notNull(),
    /** Something has changed since the last draft began. */
    isStale: boolean().notNull().default(true),
    /** Of its latest state. Null until there is one. */
    pages: jsonb().$type<StandbyPage[]>(),
    /** The pages so far of its next state. */
    draft: jsonb().$type<StandbyPage[]>(),
    /** Counts the changes to `draft`, so that of two writers only one advances it. */
    step: integer().notNull().default(0),
    /** Its job leaves it alone until then. */
    restsUntil: time().notNull().defaultNow(),
  },
  (version) => [index("standby_versions_behind").on(version.accountId).where(sql`is_stale or draft is not null`)],
);

export type StandbyVersionRow = typeof standbyVersions.$inferSelect;
