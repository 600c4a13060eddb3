// Turns the changes that triggers list in `unrecorded` into new states of keys and endpoints, and marks stale versions.

import { type SQL, sql } from "drizzle-orm";
import { IS_BY_ROLLBACK, IS_CANARY, IS_READABLE } from "../../../schema/endpoints.ts";
import type { UnrecordedKind, unrecorded } from "../../../schema/records.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, rows, type Transaction } from "../database.ts";
import { type EndpointState, endpointSubject, type KeyState, keySubject } from "./layout.ts";
import { addStates, type NewState } from "./objects.ts";
import { markVersions } from "./versions.ts";

/** The changes that concern the standby alone, and make no record. */
export const STANDBY_KINDS: UnrecordedKind[] = ["standby", "copy"];

/** Bounds an endpoint's state. It is 50 hosts in the middle of 20 files each. */
const MOST_UNFINISHED_READS = 1000;

const inMs = (time: SQL): SQL => sql`floor(extract(epoch from ${time}) * 1000)`;

/** Needs the account's lock. */
export async function addStandbyChanges(
  ctx: Context,
  tx: Transaction,
  accountId: string,
  changes: (typeof unrecorded.$inferSelect)[],
): Promise<void> {
  const idsOf = (...kinds: UnrecordedKind[]): SQL | undefined => {
    const ids = new Set(changes.flatMap(({ kind, ownerId }) => (kinds.includes(kind) ? [ownerId] : [])));
    return ids.size > 0 ? arrayOf(ids, "uuid") : undefined;
  };
  const [keyIds, endpointIds] = [idsOf("key", "standby"), idsOf("endpoint", "standby")];
  const states = [
    ...(endpointIds ? [...(await endedWith(tx, endpointIds)), ...(await endpointStates(tx, endpointIds))] : []),
    ...(keyIds ? await keyStates(tx, keyIds) : []),
  ];
  // An endpoint may have been deleted and made again, and then its later entry counts.
  await addStates(ctx, tx, accountId, [...new Map(states.map((state) => [state.subject, state])).values()]);
  const ids = idsOf("standby", "copy", "volume");
  if (ids) await markVersions(ctx, tx, accountId, ids);
}

/** A key is found by its hash and by its id, so it is two subjects. */
async function keyStates(tx: Transaction, ids: SQL): Promise<NewState[]> {
  const query = sql`
    select k.hash, json_strip_nulls(json_build_object(
      'sealedSecret', k.sealed_secret, 'expiresAt', ${inMs(sql`k.expires_at`)}, 'revokedAt', ${inMs(sql`k.revoked_at`)},
      'caller', json_build_object(
        'accountId', k.account_id, 'account', a.name, 'keyId', k.access_key_id, 'name', k.name, 'role', k.role,
        'grants', k.grants, 'endpointId', k.endpoint_id, 'endpoint', e.name, 'scope', k.scope, 'rateLimit', k.rate_limit)
      )) as value
    from keys k join accounts a on a.id = k.account_id left join endpoints e on e.id = k.endpoint_id where k.id = any(${ids})`;
  return (await rows<{ hash: string; value: KeyState }>(tx, query)).flatMap(({ hash, value }) => {
    const { keyId, endpointId } = value.caller;
    return [hash, keyId].map((name) => ({ subject: keySubject(name), value, endpointId }));
  });
}

async function endpointStates(tx: Transaction, ids: SQL): Promise<NewState[]> {
  const query = sql`
    select e.id, e.account_id as "accountId", e.name, a.name as account, not e.compact as "isPlainOnly", e.allow, e.canary,
      (select coalesce(json_agg(json_build_object('id', v.id, 'store', v.store, 'size', v.size)), '[]')
        from attachments join volumes v on v.id = volume_id where endpoint_id = e.id) as caches,
      (select coalesce(json_agg(json_build_object(
          'id', r.id, 'state', case when ${IS_CANARY} then 'canary' else r.state end,
          'models', r.models, 'expiresAt', ${inMs(sql`r.expires_at`)}, 'homes', (
            select coalesce(json_agg(json_build_object(
              'id', h.id, 'name', h.name, 'store', h.store, 'model', m.name, 'formerNames', m.former_names)), '[]')
            from release_versions join versions v on v.id = version_id join models m on m.id = v.model_id
            join volumes h on h.id = m.home_id where release_id = r.id))), '[]')
        from releases r where endpoint_id = e.id and ${IS_READABLE}) as releases,
      (select coalesce(json_agg(id order by live_at desc), '[]') from releases r
        where endpoint_id = e.id and ${IS_READABLE} and live_at >= (
          select coalesce(max(live_at), '-infinity') from releases where endpoint_id = e.id and ${IS_BY_ROLLBACK})) as lineage,
      (select ${inMs(sql`max(switched_at)`)}::float8 from tag_folders where endpoint_id = e.id) as "switchedAt",
      (select coalesce(json_agg(read), '[]') from (
        select array[key_id, program, host, path, etag] as read from keys k join ranged_reads on key_id = k.access_key_id
        where k.endpoint_id = e.id and etag <> '' and (bytes_left > 0 or open_replies > 0)
        order by active_at desc limit ${MOST_UNFINISHED_READS}) unfinished) as "unfinishedReads"
    from endpoints e join accounts a on a.id = e.account_id where e.id = any(${ids})`;
  const found = await rows<EndpointState>(tx, query);
  return found.map((value) => ({ subject: endpointSubject(value.account, value.name), value, endpointId: value.id }));
}

/** Ends those of these endpoints that have been deleted, and their keys. */
async function endedWith(tx: Transaction, ids: SQL): Promise<NewState[]> {
  const query = sql`
    select subject from standby_objects last
    where endpoint_id = any(${ids}) and not exists (select from endpoints where id = last.endpoint_id)
      and not exists (select from standby_objects where subject = last.subject and made_at > last.made_at)`;
  return (await rows<{ subject: string }>(tx, query)).map(({ subject }) => ({ subject, value: null }));
}

/** Has the jobs write all of the standby again. The migration that made its tables does the same. */
export async function renewStandby(db: Database): Promise<void> {
  await db.execute(sql`select renew_standby()`);
}
