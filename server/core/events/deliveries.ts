// What a webhook has yet to accept: when each is tried, the list of failures, and trying again.

import { and, eq, gt, isNotNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { backoffMs } from "../../../protocol/waiting.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { FailedDelivery, Retry } from "../../../protocol/wire/events.ts";
import { deliveries, events, webhooks } from "../../../schema/events.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { fromNow, toPage } from "../database.ts";
import type { Subjects, Turn } from "../jobs/queue.ts";
import { wakeWebhooks } from "./emit.ts";
import { describeEvent, positionOf } from "./listing.ts";
import { type Failure, send } from "./receivers.ts";
import { changeWebhook, requireWebhook } from "./webhooks.ts";

/** With their jitter, the pauses add up to about a day. */
const RETRY = { firstMs: 2000, longestMs: 4 * 3600_000, attempts: 21 };

const IS_ITS_EVENT = and(eq(events.accountId, deliveries.accountId), eq(events.position, deliveries.position));

/** How long to wait after so many attempts have failed. Nothing if it is to be given up. */
export function pauseAfter(attempts: number, { isFinal, retryAfterMs = 0 }: Failure): number | undefined {
  if (isFinal || attempts >= RETRY.attempts) return undefined;
  return Math.max(backoffMs(attempts, RETRY.firstMs, RETRY.longestMs), Math.min(retryAfterMs, RETRY.longestMs));
}

/** Tries a webhook's next delivery, if that is due. Gives how long until it should look again, unless none is left. */
export async function deliverNext({ ctx, subject, commit }: Turn<Subjects["deliver"]>): Promise<number | undefined> {
  const isOfWebhook = eq(deliveries.webhookId, subject.webhookId);
  const dueInMs = sql<number>`(extract(epoch from ${deliveries.dueAt} - now()) * 1000)::float8`;
  const [next] = await ctx.db
    .select({ webhook: webhooks, event: events, attempts: deliveries.attempts, dueInMs })
    .from(deliveries)
    .innerJoin(webhooks, and(eq(webhooks.id, deliveries.webhookId), isNotNull(webhooks.sealedSecret)))
    .innerJoin(events, IS_ITS_EVENT)
    .where(and(isOfWebhook, isNotNull(deliveries.dueAt)))
    .orderBy(deliveries.dueAt, deliveries.position)
    .limit(1);
  if (!next || next.dueInMs > 0) return next?.dueInMs;

  const event = describeEvent(next.event);
  const failure = await send(ctx, next.webhook, event);
  const isThis = and(isOfWebhook, eq(deliveries.position, next.event.position));
  if (!failure) {
    await commit(async (tx) => tx.delete(deliveries).where(isThis));
    return 0;
  }
  const [attempts, { problem }] = [next.attempts + 1, failure];
  const pauseMs = pauseAfter(attempts, failure);
  const dueAt = pauseMs === undefined ? null : fromNow(pauseMs);
  await commit(async (tx) =>
    tx.update(deliveries).set({ attempts, problem, dueAt, triedAt: sql`now()` }).where(isThis),
  );
  ctx.log("info", dueAt ? "a delivery failed" : "a delivery was given up", { event: event.id, attempts, problem });
  return 0;
}

/** Those that will be tried again, and those that have been given up. Oldest first. */
export async function listFailures(
  ctx: Context,
  caller: Caller,
  id: string,
  query: PageQuery,
): Promise<Page<FailedDelivery>> {
  await requireWebhook(ctx.db, caller.accountId, id);
  const found = await ctx.db
    .select({ delivery: deliveries, event: events })
    .from(deliveries)
    .innerJoin(events, IS_ITS_EVENT)
    .where(
      and(eq(deliveries.webhookId, id), gt(deliveries.attempts, 0), gt(deliveries.position, positionOf(query.cursor))),
    )
    .orderBy(deliveries.position)
    .limit(query.limit + 1);
  const failures = found.map(({ event, delivery: { attempts, problem, triedAt, dueAt } }) => ({
    webhook: id,
    event: describeEvent(event),
    attempts,
    problem: problem ?? "",
    triedAt: (triedAt ?? event.at).toISOString(),
    nextAt: dueAt?.toISOString(),
  }));
  return toPage(failures, query, ({ event }) => event.id);
}

/** Makes one failed delivery due now, or all of them. */
export function retryFailures(ctx: Context, caller: Caller, id: string, event: string | undefined): Promise<Retry> {
  return changeWebhook(ctx, caller, id, async (tx, { origin }) => {
    const isNamed = event === undefined ? undefined : eq(deliveries.position, positionOf(event));
    const isChosen = and(eq(deliveries.webhookId, id), gt(deliveries.attempts, 0), isNamed);
    const count = await tx.$count(deliveries, isChosen);
    if (event !== undefined && count === 0) {
      const hint = `They are listed by: warmstart webhook failures ${id}`;
      throw new WarmstartError("not_found", `The webhook has no failed delivery of ${event}.`, hint);
    }
    await tx.update(deliveries).set({ dueAt: sql`now()` }).where(isChosen);
    await wakeWebhooks(tx, caller.accountId, [id]);
    await logChange(tx, caller, "webhook.retry", id, { origin, event, deliveries: count });
    return { deliveries: count };
  });
}
