// Finds the key that a request names. Anyone can name one, so this is where strangers are kept from the database.

import { sql } from "drizzle-orm";
import { Refusal } from "../../../protocol/errors.ts";
import { KEY_CACHE_MS } from "../../../protocol/keys.ts";
import { keys } from "../../../schema/keys.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, preparedRows } from "../database.ts";
import type { FoundKey } from "../memory/remembered-keys.ts";
import { orStandby } from "../outage.ts";
import { standbyKey } from "../standby/reading.ts";

/** Reached only while look-ups hang. Each holds its request, of some kilobytes. */
const MOST_WAITING = 4000;

/** No hash looks like this, so hashes and ids can share a cache and a statement. */
export const ACCESS_KEY_ID = /^WS\w{1,60}$/;

/**
 * `name` is a bearer key's hash or an access key id. A key that this process has admitted before is read again at once.
 * All others wait in one paced queue. That a key is unknown is not remembered, since it may be made in a moment.
 */
export async function lookUpKey(ctx: Context, name: string): Promise<FoundKey | undefined> {
  const { keys: remembered, newKeys } = ctx.memory;
  const last = remembered.get(name);
  if (last && ctx.now() < last.readAt + KEY_CACHE_MS) return last;
  const isProven = remembered.isProven(name);
  if (!isProven && newKeys.waiting >= MOST_WAITING)
    throw new Refusal("unavailable", "Too many keys are waiting to be looked up.", "Try again shortly.");
  const found = await orStandby(
    ctx,
    () => (isProven ? readAgain(ctx, name) : newKeys.run(name, (names) => readKeys(ctx, names))),
    () => standbyKey(ctx, name, last),
  );
  if (last && !found) ctx.memory.standby.deletedKeys.set(name, true);
  remembered.set(name, found, ctx.now());
  return found;
}

function readAgain(ctx: Context, name: string): Promise<FoundKey | undefined> {
  return ctx.keyLookUps.run(name, async (names) => {
    const found = await readKeys(ctx, [...new Set(names)]);
    return new Map(names.map((each, place) => [place, found.get(each)]));
  });
}

/** Those of the names that are keys. Every look-up of a request ends here, after the limits. */
function readKeys(ctx: Context, names: string[]): Promise<Map<string, FoundKey>> {
  return selectKeys(ctx.db, names, ctx.now());
}

interface KeyRow {
  name: string;
  caller: Omit<Caller, "end">;
  sealedSecret: string;
  /** In milliseconds since the epoch. */
  endsAt: number | null;
  isRevoked: boolean;
  leftMs: number;
}

/** One statement, with nothing remembered or shared. */
export async function selectKeys(db: Database, names: string[], now: number): Promise<Map<string, FoundKey>> {
  const query = sql`
    select asked.name, k.sealed_secret as "sealedSecret", k.revoked_at is not null as "isRevoked",
      floor(extract(epoch from coalesce(k.revoked_at, k.expires_at)) * 1000)::float8 as "endsAt",
      (extract(epoch from k.expires_at - clock_timestamp()) * 1000)::float8 as "leftMs",
      json_strip_nulls(json_build_object(
        'accountId', k.account_id, 'account', a.name, 'keyId', k.access_key_id, 'name', k.name, 'role', k.role,
        'grants', k.grants, 'endpointId', k.endpoint_id, 'endpoint', e.name, 'scope', k.scope, 'rateLimit', k.rate_limit
      )) as caller
    from unnest(${arrayOf(names, "text")}) asked(name),
      lateral (select * from ${keys} where hash = asked.name or access_key_id = asked.name offset 0) k
      join accounts a on a.id = k.account_id
      left join endpoints e on e.id = k.endpoint_id`;
  const found = await preparedRows<KeyRow>(db, query);
  return new Map(
    found.map(({ name, caller, sealedSecret, endsAt, isRevoked, leftMs }) => {
      const byOwnClock = isRevoked ? 0 : now + leftMs;
      const end = endsAt === null ? undefined : { at: new Date(endsAt), byOwnClock, isRevoked };
      return [name, { caller: { ...caller, end }, sealedSecret, readAt: now }];
    }),
  );
}
