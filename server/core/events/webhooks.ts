// Adding, listing and deleting webhooks. One hears of the whole account, so a scoped key may change none.

import { randomUUID } from "node:crypto";
import { and, eq, getTableColumns, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MAX_WEBHOOKS } from "../../../protocol/limits.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { NewWebhook, Webhook, WebhookRequest } from "../../../protocol/wire/events.ts";
import { deliveries, type WebhookRow, webhooks } from "../../../schema/events.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { requireNoScope } from "../accounts/scope.ts";
import { seal } from "../accounts/sealing.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, only, type Transaction, toPage } from "../database.ts";
import { transactRecorded } from "../records/writing.ts";
import { isWebhookOf, wakeWebhooks } from "./emit.ts";
import { globsIn, typesMatching } from "./listing.ts";
import { newReceiver, receiverOf } from "./receivers.ts";

type Counts = Pick<Webhook, "pending" | "failed">;

function describeWebhook(ctx: Context, caller: Caller, row: WebhookRow, { pending, failed }: Counts): Webhook {
  const receiver = caller.role === "read" || caller.scope ? undefined : receiverOf(ctx, row);
  const url = row.origin + (receiver ? new URL(receiver.url).pathname : "");
  return { id: row.id, url, events: row.events, createdAt: row.createdAt.toISOString(), pending, failed };
}

export async function addWebhook(ctx: Context, caller: Caller, request: WebhookRequest): Promise<NewWebhook> {
  requireNoScope(caller, "add a webhook");
  const { accountId } = caller;
  const events = globsIn(request.events);
  typesMatching(events);
  const receiver = await newReceiver(ctx, request.url);
  const [id, { origin }] = [randomUUID(), new URL(receiver.url)];
  return transactRecorded(ctx, accountId, async (tx) => {
    await lockAccount(tx, accountId);
    if ((await tx.$count(webhooks, isWebhookOf(accountId))) >= MAX_WEBHOOKS)
      throw new WarmstartError(
        "conflict",
        `An account may have ${MAX_WEBHOOKS} webhooks at most.`,
        "Delete one first.",
      );
    const sealedSecret = await seal(ctx, tx, id, JSON.stringify(receiver));
    const row = only(await tx.insert(webhooks).values({ id, accountId, origin, events, sealedSecret }).returning());
    await logChange(tx, caller, "webhook.add", id, { origin, events });
    return { ...describeWebhook(ctx, caller, row, { pending: 0, failed: 0 }), secret: receiver.secret };
  });
}

/** Oldest first. */
export async function listWebhooks(ctx: Context, caller: Caller, query: PageQuery): Promise<Page<Webhook>> {
  const ofWebhook = sql`select count(*)::int from deliveries where webhook_id = webhooks.id`;
  const pending = sql<number>`(${ofWebhook} and due_at is not null)`;
  const failed = sql<number>`(${ofWebhook} and due_at is null)`;
  const all = await ctx.db
    .select({ ...getTableColumns(webhooks), pending, failed })
    .from(webhooks)
    .where(isWebhookOf(caller.accountId))
    .orderBy(webhooks.createdAt, webhooks.id);
  const rest = all.slice(all.findIndex(({ id }) => id === query.cursor) + 1);
  const described = rest.map((row) => describeWebhook(ctx, caller, row, row));
  return toPage(described, query, ({ id }) => id);
}

export async function requireWebhook(db: Database, accountId: string, id: string): Promise<WebhookRow> {
  const isIt = and(isWebhookOf(accountId), eq(webhooks.id, id));
  const [webhook] = await db.select().from(webhooks).where(isIt);
  if (webhook) return webhook;
  throw new WarmstartError("not_found", `There is no webhook ${id}.`, "See: warmstart webhook list");
}

/** Runs a caller's change to a webhook under the account's lock, and waits for its record. */
export function changeWebhook<T>(
  ctx: Context,
  caller: Caller,
  id: string,
  change: (tx: Transaction, webhook: WebhookRow) => Promise<T>,
): Promise<T> {
  requireNoScope(caller, "change a webhook");
  return transactRecorded(ctx, caller.accountId, async (tx) => {
    await lockAccount(tx, caller.accountId);
    return change(tx, await requireWebhook(tx, caller.accountId, id));
  });
}

export function deleteWebhook(ctx: Context, caller: Caller, id: string): Promise<{ id: string }> {
  return changeWebhook(ctx, caller, id, async (tx, webhook) => {
    await removeWebhook(tx, webhook);
    await logChange(tx, caller, "webhook.delete", id, { origin: webhook.origin });
    return { id };
  });
}

/** Its deliveries go with it, and its job ends on finding none. */
export async function removeWebhook(tx: Transaction, { id, accountId }: WebhookRow): Promise<void> {
  await tx.update(webhooks).set({ sealedSecret: null }).where(eq(webhooks.id, id));
  await tx.delete(deliveries).where(eq(deliveries.webhookId, id));
  await wakeWebhooks(tx, accountId, [id]);
}
