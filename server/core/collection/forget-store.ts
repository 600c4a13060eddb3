// Forgets a store that has left the configuration for good. Only rows go: nothing is asked of the store itself.

import { and, eq, inArray, isNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { counted } from "../../../protocol/quantities.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { Amount, ForgottenStore } from "../../../protocol/wire/upkeep.ts";
import { accounts } from "../../../schema/accounts.ts";
import { copies, IS_PLAIN } from "../../../schema/blobs.ts";
import { attachments, endpoints } from "../../../schema/endpoints.ts";
import { pieces } from "../../../schema/fills.ts";
import { jobs } from "../../../schema/jobs.ts";
import { reconciliations } from "../../../schema/reconciliations.ts";
import { strays } from "../../../schema/records.ts";
import { stores, type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { attachedVolumes } from "../accounts/endpoints.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { logChange } from "../audit/log.ts";
import { lockBlobs, markForCollection } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { pollExternalCopies } from "../copies/objects.ts";
import { deleteCopyRows } from "../copies/states.ts";
import { arrayOf, type Database, rows, type Transaction, transact } from "../database.ts";
import { keepWarm, setAttachments } from "../endpoints/releases.ts";
import { addStateRecord } from "../records/outbox.ts";
import { awaitRecords } from "../records/writing.ts";
import { removeVolume, rootOf } from "../volumes/lifecycle.ts";
import { removedStores } from "../volumes/removed-stores.ts";

const MOST_NAMED = 20;

/** Deletes its network volumes, and takes their endpoints out of its region. Forgetting it again changes nothing. */
export async function forgetStore(ctx: Context, caller: Caller, store: string): Promise<ForgottenStore> {
  await checkIsRemoved(ctx, store);
  const itsBlobs = sql`select blob_id from copies where store_name = ${store} and state = 'ready'`;
  // A replica is the last copy if its object in a user's bucket has changed unnoticed.
  await pollExternalCopies(ctx, sql`blob_id in (${itsBlobs})`, PAGE_FILES);
  const { accountIds, forgotten } = await transact(ctx, async (tx) => {
    const isThere = and(eq(volumes.store, store), isNull(volumes.deletedAt));
    const owners = await tx.select({ id: volumes.accountId }).from(volumes).where(isThere);
    const accountIds = [...new Set([caller.accountId, ...owners.map(({ id }) => id)])].sort();
    for (const id of accountIds) await lockAccount(tx, id);
    const doomed = await tx
      .select({ volume: volumes, account: accounts.name })
      .from(volumes)
      .innerJoin(accounts, eq(accounts.id, volumes.accountId))
      .where(and(isThere, inArray(volumes.accountId, accountIds)))
      .orderBy(accounts.name, volumes.name);
    for (const { volume } of doomed) await lockVolume(tx, volume.id);
    await lockBlobs(tx, itsBlobs, "change");
    await checkHoldsNoLastCopy(ctx, tx, store);

    const isFirstTime = (await removedStores(tx, ctx.configuration)).includes(store);
    const described: ForgottenStore["volumes"] = [];
    for (const { volume, account } of doomed) {
      described.push({ account, name: volume.name, endpoints: await detach(tx, volume) });
      await removeVolume(ctx, tx, volume);
      const actor = { ...caller, accountId: volume.accountId };
      await logChange(tx, actor, "volume.delete", rootOf(volume.name), { kind: volume.kind, forgottenStore: store });
    }
    const amount = await dropRowsOf(tx, store);
    if (isFirstTime) {
      await addStateRecord(ctx, tx, caller.accountId, { forgottenStore: store });
      await logChange(tx, caller, "store.forget", store);
    }
    return { accountIds, forgotten: { store, volumes: described, ...amount } };
  });
  await Promise.all(accountIds.map((id) => awaitRecords(ctx, id)));
  return forgotten;
}

async function checkIsRemoved({ db, configuration }: Context, store: string): Promise<void> {
  if (configuration.stores.has(store)) {
    const isGlobal = store === configuration.globalStore;
    const hint = isGlobal
      ? "The global store cannot be forgotten."
      : "Take it out, restart every process, and then forget it.";
    throw new WarmstartError("in_use", `The store "${store}" is still in the configuration.`, hint);
  }
  if ((await db.$count(stores, eq(stores.name, store))) > 0) return;
  const hint = suggest(store, await removedStores(db, configuration), "stores to forget");
  throw new WarmstartError("not_found", `There is no store ${JSON.stringify(store)}.`, hint);
}

/** A home copy always counts as the last: a replica elsewhere may be evicted, and cannot take its place. */
async function checkHoldsNoLastCopy({ stores: configured }: Context, db: Database, store: string): Promise<void> {
  const found = await rows<{ what: string; count: number }>(
    db,
    sql`
      with last as (
        select blob_id from copies c where store_name = ${store} and state = 'ready' and not exists (
          select from copies where blob_id = c.blob_id and state = 'ready' and ${IS_PLAIN}
            and (store_name is null or store_name = any(${arrayOf(configured.keys(), "text")})))
      ), needed as (
        select m.account_id, format('%s@%s', m.name, left(v.hash, 12)) as name
        from versions v join models m on m.id = v.model_id join volumes home on home.id = m.home_id
        where v.delete_at is null
          and (home.store = ${store} or v.id in (select version_id from version_files join last using (blob_id)))
        union all
        select v.account_id, to_json(format('vol://%s/%s', v.name, f.path))::text
        from volume_files f join volumes v on v.id = f.volume_id
        where v.store = ${store} or f.blob_id in (select blob_id from last)
      )
      select format('%s (account "%s")', needed.name, a.name) as what, count(*) over ()::int as count
      from needed join accounts a on a.id = account_id order by needed.name like '"%', 1 limit ${MOST_NAMED}`,
  );
  const unnamed = (found[0]?.count ?? 0) - found.length;
  if (found.length === 0) return;
  const names = [...found.map(({ what }) => what), ...(unnamed > 0 ? [counted(unnamed, "other")] : [])];
  throw new WarmstartError(
    "in_use",
    `The store "${store}" holds the last copy, or the home copy, of: ${names.join(", ")}.`,
    "Put it back in the configuration and copy them elsewhere. Or give them up, with `warmstart model delete` and `warmstart rm`. A version whose home is elsewhere can also be published again.",
  );
}

/** Takes a volume away from its endpoints, whose rollouts then wait for it no longer. Gives their names. */
async function detach(tx: Transaction, { id }: VolumeRow): Promise<string[]> {
  const users = await tx
    .select({ endpoint: endpoints })
    .from(attachments)
    .innerJoin(endpoints, eq(endpoints.id, attachments.endpointId))
    .where(eq(attachments.volumeId, id))
    .orderBy(endpoints.name);
  for (const { endpoint } of users) {
    const kept = (await attachedVolumes(tx, endpoint.id)).flatMap((volume) => (volume.id === id ? [] : [volume.id]));
    await setAttachments(tx, endpoint.id, kept);
    await keepWarm(tx, endpoint);
  }
  return users.map(({ endpoint }) => endpoint.name);
}

/** For a store with no volume left. Its own row stays for their past usage, blank, so that the name can be used again. */
async function dropRowsOf(tx: Transaction, store: string): Promise<Amount> {
  await markForCollection(tx, sql`select blob_id from copies where store_name = ${store}`);
  const dropped = await deleteCopyRows(tx, eq(copies.storeName, store));
  for (const table of [jobs, pieces, strays, reconciliations]) await tx.delete(table).where(eq(table.store, store));
  const blank = { marker: null, seenAt: null, runnerSeenAt: null, problem: null };
  await tx.update(stores).set(blank).where(eq(stores.name, store));
  return dropped;
}

/** For a recovery, once it has repeated the deletion of volumes. A store that has one left has been used again. */
export async function forgetStoresAgain(ctx: Context, forgotten: string[]): Promise<void> {
  for (const store of await removedStores(ctx.db, ctx.configuration)) {
    const isUsed = (await ctx.db.$count(volumes, and(eq(volumes.store, store), isNull(volumes.deletedAt)))) > 0;
    if (forgotten.includes(store) && !isUsed) await transact(ctx, (tx) => dropRowsOf(tx, store));
  }
}
