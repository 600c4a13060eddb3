// Holds a follower's request until that worker should run another release.

import { sql } from "drizzle-orm";
import { releaseFor } from "../../../protocol/canaries.ts";
import { Refusal, WarmstartError } from "../../../protocol/errors.ts";
import { FOLLOWER_AWAY_MS } from "../../../protocol/limits.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { Watch, WatchRequest } from "../../../protocol/wire/workers.ts";
import { IS_CANARY } from "../../../schema/endpoints.ts";
import { type Caller, hiddenFrom } from "../caller.ts";
import type { Context } from "../context.ts";
import { asJson, preparedRows } from "../database.ts";
import type { WatchedEndpoint, WatchQuery } from "../memory/watches.ts";
import { orStandby } from "../outage.ts";
import { noteWorker } from "../reporting/workers.ts";
import { noteLive, SEEN_TIMES } from "../standby/reading.ts";

/** Under the half minute after which some proxies give up. The spread keeps a fleet from asking in step. */
const HOLD_MS = { least: 20_000, spread: 5000 };
/** Held requests wake on multiples of this, so a thousand of them wake the process no more often than one. */
const TICK_MS = 250;
/** Each waking takes some 10 µs, so a larger crowd wakes less often, and leaves the thread to resolves. */
const WAKINGS_PER_TICK = 2000;
/** A request that there is no room to hold waits at most this long for a look. */
const UNHELD_MS = 1000;

/** In place of "no news", for a follower that there is no room to hold. It gives up its connection, and asks again. */
export class TooManyFollowers extends Refusal {
  readonly retryAfter = String(FOLLOWER_AWAY_MS / 1000);

  constructor() {
    const message = "It holds as many followers as it has connections for, so this one hears of a release later.";
    super("rate_limited", message, "The operator can add a process, or raise the limit on open files.");
  }
}

export async function watchEndpoint(
  ctx: Context,
  caller: Caller,
  name: string,
  request: WatchRequest,
  hasLeft: () => boolean,
): Promise<Watch> {
  if (caller.role === "worker" && caller.endpoint !== name) throw hiddenFrom(caller, `endpoint "${name}"`);
  const { watches } = ctx.memory;
  if (watches.held >= watches.mostHeld) {
    const news = await awaitNews(ctx, caller, name, request, { isHeld: false, hasLeft });
    if (news.release || request.leaving) return news;
    throw new TooManyFollowers();
  }
  watches.held++;
  return awaitNews(ctx, caller, name, request, { isHeld: true, hasLeft }).finally(() => watches.held--);
}

async function awaitNews(
  ctx: Context,
  caller: Caller,
  name: string,
  request: WatchRequest,
  { isHeld, hasLeft }: { isHeld: boolean; hasLeft(): boolean },
): Promise<Watch> {
  const { watches } = ctx.memory;
  const { worker, release, known = release, leaving = false } = request;
  const { accountId, endpointId, keyId } = caller;
  const query = { accountId, name, endpointId, keyId };
  // An older look could send the worker back from a release that another process has just told it of.
  const staleLooks = watches.looksBegun;
  const arrivedAt = ctx.now();
  const endsAt = arrivedAt + (isHeld ? HOLD_MS.least + Math.random() * HOLD_MS.spread : UNHELD_MS);
  let isNoted = false;
  const note = (id: string): void => {
    if (!isNoted && release) noteWorker(ctx, id, { ...request, release, at: arrivedAt, follows: !leaving });
    isNoted = true;
  };
  if (endpointId) note(endpointId);
  for (;;) {
    // Nothing can switch while the database is away, so then there is no news.
    const look = await orStandby(
      ctx,
      () => watches.latest(query, ctx.now(), (queries) => readEndpoints(ctx, queries)),
      async () => undefined,
    );
    if (look?.found && (leaving || !isHeld || look.number > staleLooks)) note(look.found.id);
    if (isNoted && (leaving || hasLeft())) return {};
    // Any look will do to say that there is no news.
    if (!isHeld && look?.found && releaseIn(look.found, caller, name, worker) === known) return {};
    if (look && look.number > staleLooks) {
      const wanted = releaseIn(look.found, caller, name, worker);
      if (wanted !== known) return { release: wanted };
    }
    if (watches.isClosed || ctx.now() >= endsAt) return {};
    const tickMs = TICK_MS * (isHeld ? Math.ceil(watches.held / WAKINGS_PER_TICK) : 1);
    await sleep(tickMs - (ctx.now() % tickMs));
  }
}

function releaseIn(found: WatchedEndpoint | undefined, caller: Caller, name: string, worker?: string | null): string {
  if (!found) throw new WarmstartError("not_found", `There is no endpoint "${name}", or no longer is.`);
  if (found.hasKeyEnded) {
    const message = `The key "${caller.name}" (${caller.keyId}) was revoked, or has expired.`;
    throw new WarmstartError("unauthorized", message, "Ask for a new one: `warmstart key create`.");
  }
  return releaseFor(worker, found);
}

/** By their places. `offset 0` makes each a look-up by index, however many of them Postgres expects. */
async function readEndpoints(ctx: Context, queries: WatchQuery[]): Promise<Map<number, WatchedEndpoint>> {
  const found = await preparedRows<WatchedEndpoint & { place: number }>(
    ctx.db,
    sql`
      select place, watched.*
      from jsonb_to_recordset(${asJson(queries.map((query, place) => ({ ...query, place })))}) asked(
          place int, "accountId" uuid, name text, "endpointId" uuid, "keyId" text),
        lateral (
          select e.id, live.id as live, e.canary as percent, ${SEEN_TIMES},
            (select id from releases where endpoint_id = e.id and ${IS_CANARY}) as canary,
            exists (
              select from keys where access_key_id = asked."keyId" and (revoked_at is not null or expires_at <= now())
            ) as "hasKeyEnded"
          from endpoints e join releases live on live.endpoint_id = e.id and live.state = 'live'
          where e.account_id = asked."accountId" and e.name = asked.name and coalesce(e.id = asked."endpointId", true)
          offset 0
        ) watched`,
  );
  // In an outage, a follower that restarts must not be sent back from what this process has told it to run.
  for (const endpoint of found) {
    const query = queries[endpoint.place];
    if (query) noteLive(ctx, query.accountId, query.name, endpoint, endpoint);
  }
  return new Map(found.map((endpoint) => [endpoint.place, endpoint]));
}
