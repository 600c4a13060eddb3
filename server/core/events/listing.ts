// Reading an account's events, and forgetting the old ones.

import { and, asc, desc, eq, gt, inArray, lte, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { nameMatcher } from "../../../protocol/globs.ts";
import { suggest } from "../../../protocol/suggest.ts";
import {
  EVENT_TYPES,
  type EventPage,
  type EventQuery,
  type EventType,
  type WarmstartEvent,
} from "../../../protocol/wire/events.ts";
import { type EventRow, events } from "../../../schema/events.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, fromNow, only, rows, toPage } from "../database.ts";

const ID_PREFIX = "evt_";
/** Long enough to mend a receiver after a holiday, and send it what it missed. */
const EVENT_RETENTION_DAYS = 30;
const OLDEST_KEPT = fromNow(-EVENT_RETENTION_DAYS * 86_400_000);
/** A round comes at least once a minute. */
const FORGOTTEN_PER_ROUND = 10_000;

export function eventIdOf(position: number): string {
  return ID_PREFIX + position;
}

export function positionOf(id: string | undefined): number {
  return Number(id?.slice(ID_PREFIX.length) ?? 0);
}

export function describeEvent({ position, type, at, data }: EventRow): WarmstartEvent {
  return { id: eventIdOf(position), type, timestamp: at.toISOString(), data } as WarmstartEvent;
}

/** People list types with commas or spaces. A comma in braces is the glob's own. */
export function globsIn(typed: string[] = []): string[] {
  return typed.length === 0 ? ["*"] : typed.flatMap((text) => text.match(/(?:\{[^{}]*\}|[^\s,])+/g) ?? text);
}

/** A glob that matches no type is a mistake, which silence would hide. */
export function typesMatching(globs: string[]): EventType[] {
  const idle = globs.find((glob) => !EVENT_TYPES.some(nameMatcher([glob])));
  if (idle === undefined) return EVENT_TYPES.filter(nameMatcher(globs));
  throw new WarmstartError("invalid", `No type of event matches "${idle}".`, suggest(idle, EVENT_TYPES, "types"));
}

/** Oldest first. */
export async function listEvents({ db }: Context, { accountId }: Caller, query: EventQuery): Promise<EventPage> {
  const types = typesMatching(globsIn(query.events ? [query.events] : []));
  const after = positionOf(query.cursor);
  const unread = sql`from events where account_id = ${accountId} and position > ${after}::bigint`;
  const bounds = sql`
    select (select max(position)::float8 ${unread}) as latest, (select at <= ${OLDEST_KEPT} ${unread} order by position limit 1) as "hasGap"`;
  const { latest, hasGap } = only(await rows<{ latest: number | null; hasGap: boolean | null }>(db, bounds));
  if (latest === null) return { items: [], position: eventIdOf(after) };
  if (hasGap && query.cursor !== undefined) {
    const message = `Some events after ${query.cursor} are over ${EVENT_RETENTION_DAYS} days old, and no longer kept.`;
    throw new WarmstartError("gone", message, "Ask with no cursor for those that are.");
  }
  const last = query.cursor === undefined ? query.last : undefined;
  const isListed = and(
    eq(events.accountId, accountId),
    gt(events.position, after),
    lte(events.position, latest),
    gt(events.at, OLDEST_KEPT),
    inArray(events.type, types),
  );
  const found = await db
    .select()
    .from(events)
    .where(isListed)
    .orderBy((last === undefined ? asc : desc)(events.position))
    .limit(last ?? query.limit + 1);
  found.sort((a, b) => a.position - b.position);
  const page = toPage(found.map(describeEvent), query, ({ id }) => id);
  return { ...page, position: page.cursor ?? eventIdOf(latest) };
}

/** An account's last expired event stays, unlisted. It shows that a cursor from before it has missed something. */
export async function forgetOldEvents(db: Database): Promise<void> {
  await db.execute(sql`
    delete from events where (account_id, position) in (
      select account_id, position from events e where at <= ${OLDEST_KEPT}
        and (select at from events where account_id = e.account_id and position > e.position order by position limit 1) <= ${OLDEST_KEPT}
      order by at limit ${FORGOTTEN_PER_ROUND} for update skip locked)`);
}
