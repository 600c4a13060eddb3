// An event commits with its cause, and so do its deliveries and the jobs that make them.

import { and, eq, isNotNull, type SQL, sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import type { NewEvent } from "../../../protocol/wire/events.ts";
import { webhooks } from "../../../schema/events.ts";
import { lockAccount } from "../accounts/accounts.ts";
import type { Context } from "../context.ts";
import { asJson, type Database, type Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";

/** The account's webhooks that have not been deleted. */
export function isWebhookOf(accountId: string): SQL | undefined {
  return and(eq(webhooks.accountId, accountId), isNotNull(webhooks.sealedSecret));
}

/** Has each webhook's job look at its deliveries. */
export function wakeWebhooks(db: Database, accountId: string, ids: string[]): Promise<void> {
  const jobs = ids.map((webhookId) => newJob("deliver", { webhookId }, { accountId }));
  return nudge(db, jobs);
}

/**
 * Adds events to the transaction of their cause. Every read key of the account sees them.
 *
 * Positions are given out under the account's lock, which lasts until the commit. So none can appear behind one that a
 * reader has seen, and a cursor misses nothing. They follow the clock's microseconds, so a cursor outlasts the database too.
 * The account comes first in the order of locks, so a caller that takes others takes it before them.
 */
export async function emit(ctx: Context, tx: Transaction, accountId: string, ...happened: NewEvent[]): Promise<void> {
  if (ctx.isRecovering || happened.length === 0) return;
  await lockAccount(tx, accountId);
  const types = [...new Set(happened.map(({ type }) => type))];
  const wanted = (await tx.select().from(webhooks).where(isWebhookOf(accountId))).flatMap(({ id, events }) =>
    types.filter(nameMatcher(events)).map((type) => ({ id, type })),
  );
  await tx.execute(sql`
    with start as materialized (
      select greatest((extract(epoch from clock_timestamp()) * 1000000)::bigint, max(position)) as position
      from events where account_id = ${accountId}
    ), added as (
      insert into events (account_id, position, type, data)
      select ${accountId}::uuid, position + number, event->>'type', event->'data'
      from start, jsonb_array_elements(${asJson(happened)}) with ordinality listed(event, number)
      returning position, type)
    insert into deliveries (webhook_id, account_id, position)
    select id, ${accountId}::uuid, position from added join jsonb_to_recordset(${asJson(wanted)}) wanted(id uuid, type text) using (type)
    order by position`);
  await wakeWebhooks(tx, accountId, [...new Set(wanted.map(({ id }) => id))]);
}
