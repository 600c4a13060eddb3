import { sql } from "drizzle-orm";
import {
  bigint,
  boolean,
  foreignKey,
  index,
  integer,
  jsonb,
  pgTable,
  primaryKey,
  text,
  uuid,
} from "drizzle-orm/pg-core";
import type { NewEvent } from "../protocol/wire/events.ts";
import { accounts } from "./accounts.ts";
import { createdAt, id, idOf, partOf, time } from "./columns.ts";
import { releases } from "./endpoints.ts";

export const events = pgTable(
  "events",
  {
    accountId: idOf(() => accounts.id),
    /** Rises in the order of the account's commits. See `emit`. */
    position: bigint({ mode: "number" }).notNull(),
    type: text().$type<NewEvent["type"]>().notNull(),
    data: jsonb().$type<NewEvent["data"]>().notNull(),
    at: time().notNull().default(sql`clock_timestamp()`),
  },
  (event) => [
    primaryKey({ name: "events_pk", columns: [event.accountId, event.position] }),
    index("events_by_age").on(event.at),
  ],
);

export type EventRow = typeof events.$inferSelect;

export const webhooks = pgTable(
  "webhooks",
  {
    id: id(),
    accountId: idOf(() => accounts.id),
    /** The only part of its URL that is no secret. */
    origin: text().notNull(),
    /** Globs of the types that it is sent. */
    events: jsonb().$type<string[]>().notNull(),
    /** The whole URL and the signing secret. Null once it is deleted: the row stays, so that no older record revives it. */
    sealedSecret: text(),
    createdAt: createdAt(),
  },
  (webhook) => [index("webhooks_by_account").on(webhook.accountId)],
);

export type WebhookRow = typeof webhooks.$inferSelect;

/** The events that a webhook has yet to accept. One that it has accepted is deleted. */
export const deliveries = pgTable(
  "deliveries",
  {
    webhookId: partOf(() => webhooks.id),
    accountId: uuid().notNull(),
    position: bigint({ mode: "number" }).notNull(),
    /** Null once it has been given up. */
    dueAt: time().default(sql`clock_timestamp()`),
    attempts: integer().notNull().default(0),
    /** Both are of the last attempt. */
    problem: text(),
    triedAt: time(),
  },
  (delivery) => [
    primaryKey({ name: "deliveries_pk", columns: [delivery.webhookId, delivery.position] }),
    foreignKey({
      name: "deliveries_event_fk",
      columns: [delivery.accountId, delivery.position],
      foreignColumns: [events.accountId, events.position],
    }).onDelete("cascade"),
    index("deliveries_by_event").on(delivery.accountId, delivery.position),
    index("deliveries_in_order").on(delivery.webhookId, delivery.dueAt, delivery.position),
  ],
);

/** The releases whose `release.warm` is still to come. A rollout's job looks many times, and each event is made once. */
export const coldReleases = pgTable("cold_releases", {
  releaseId: text()
    .primaryKey()
    .references(() => releases.id, { onDelete: "cascade" }),
  /** Its `release.held` has been made. */
  isHeld: boolean().notNull().default(false),
});
