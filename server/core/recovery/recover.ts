// `warmstart recover`: rebuilds the database from the records, one account at a time.

import { eq, isNotNull, sql } from "drizzle-orm";
import { groupBy, inPages } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { CHANGE_FOLDER, parseRecordName } from "../../../protocol/records.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { Finding, Recovery } from "../../../protocol/wire/upkeep.ts";
import { accounts, settings } from "../../../schema/accounts.ts";
import { copies, IS_CODED } from "../../../schema/blobs.ts";
import { records } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import { addAccount, requireAccountId } from "../accounts/accounts.ts";
import { LOST_CREDENTIAL, unseal } from "../accounts/sealing.ts";
import { collectRound } from "../collection/collect.ts";
import { forgetStoresAgain } from "../collection/forget-store.ts";
import type { Context } from "../context.ts";
import { discardUnwantedForms } from "../copies/references.ts";
import { type Database, fromNow, only, rows, transact } from "../database.ts";
import { resetTagTimes } from "../plans/model-tree.ts";
import { withoutRecords } from "../records/changes.ts";
import { INSTALLATION_ID } from "../records/outbox.ts";
import { BadRecord, checkStoreIsOurs, type Entry, type OnBadRecord, readRecords } from "../records/reading.ts";
import { writeRecords } from "../records/writing.ts";
import { checkTables } from "../reporting/check-tables.ts";
import { recoverStandby } from "../standby/upkeep.ts";
import { SEEN_LATELY_MS } from "../stores.ts";
import { recoverFiles } from "./files.ts";
import { recoverKeys } from "./keys.ts";
import { recoverTagsAndEndpoints, recoverVersions } from "./models.ts";
import { compareObjects, discardStrays, forgetEmptiedVersions, listStores } from "./objects.ts";
import { repeatRenames, underLastNames } from "./renames.ts";
import type { Replay } from "./replay.ts";
import { dropOutdated, stateIn } from "./state.ts";
import { fitVolumes, recoverDefaultHome, recoverVolumes, repeatVolumeDeletions } from "./volumes.ts";
import { recoverWebhooks } from "./webhooks.ts";

const LOOK_EVERY_MS = 200;

/**
 * Replays the global store's records into a database that is empty, or older than they are. It deletes no object,
 * changes nothing in a database that is up to date, and can be run again after an interruption.
 */
export async function recover(
  given: Context,
  { deleteStrays = false, isBesideService }: { deleteStrays?: boolean; isBesideService: boolean },
): Promise<Recovery> {
  const ctx = { ...given, isRecovering: true };
  const restored = { replayed: 0, versions: 0, tags: 0, volumes: 0, files: 0, endpoints: 0, keys: 0 };
  const report: Recovery = { records: 0, ...restored, rollouts: [], missingCopies: 0, strays: 0, findings: [] };
  const bad = new Set<string>();
  const onBad: OnBadRecord = (name, error) => {
    if (!(error instanceof BadRecord)) throw error;
    bad.add(name);
    const message = `The record ${CHANGE_FOLDER}${name} cannot be replayed: ${error.message}. Put that right, or delete the record to give it up, and recover again.`;
    report.findings.push({ level: "broken", message });
  };
  await checkStoreIsOurs(ctx);
  // Only the records that have rows already: a new one, made while a backup is tried out, would be unknown to the service.
  await writeRecords(ctx);
  const entries = await readRecords(ctx, onBad);
  // A runner may be about to delete a copy that a record brings back (invariant 7).
  if (isBesideService && entries.some(({ isNew }) => isNew)) throw stopItFirst();
  report.records = entries.length + bad.size;
  if (report.records === 0 && (await ctx.db.$count(copies)) === 0) {
    const message = `The store "${ctx.configuration.globalStore}" has no records, and the database is empty.`;
    throw new WarmstartError("not_found", message, "Give the --config, or the --data, that the service had.");
  }
  await takeInstallationId(ctx.db, entries);
  const listings = await listStores(ctx, report.findings);

  for (const [account, own] of groupBy(entries, ({ body }) => body.account)) {
    await transact(ctx, (tx) => withoutRecords(tx, () => addAccount(ctx, tx, account)));
    const accountId = await requireAccountId(ctx.db, account);
    const named = underLastNames(own);
    const state = stateIn(named, await recoverDefaultHome(ctx, accountId, own));
    const replay = { ctx, accountId, state, listings, report };
    await repeatRenames(replay, own, onBad);
    await replayAccount(replay, named, onBad, isBesideService);
    // Last, since nothing is deleted while the database lacks one of these rows.
    const done = own.filter(({ name, isNew }) => isNew && !bad.has(name)).map(({ name }) => ({ name, accountId }));
    for (const page of inPages(done, PAGE_FILES)) await ctx.db.insert(records).values(page).onConflictDoNothing();
    report.replayed += done.length;
  }

  const forgottenStores = entries.flatMap(({ body }) => (body.kind === "state" ? (body.forgottenStore ?? []) : []));
  await forgetStoresAgain(ctx, forgottenStores);
  await compareObjects(ctx, listings, report);
  await forgetEmptiedVersions(ctx);
  // Compact copies have no records, so a backup may hold some for releases that have since ended.
  await transact(ctx, (tx) => discardUnwantedForms(ctx, tx, sql`select blob_id from copies where ${IS_CODED}`));
  // So that what was deleted after the backup is not reported as lost.
  while (bad.size === 0 && (await collectRound(ctx, ctx.db, (work) => transact(ctx, work))).more);
  if (!isBesideService) await fitVolumes(ctx);
  if (!isBesideService) await recoverStandby(ctx, report.replayed > 0);
  const broken = [...report.findings, ...(await checkTables(ctx.db))].filter(({ level }) => level === "broken");
  // While anything is lost, a stray may be what is left of it.
  if (deleteStrays && broken.length === 0) await discardStrays(ctx);
  report.findings.push(...(await volumesWithoutKeys(ctx)), ...(await checkTables(ctx.db)));
  return report;
}

/** The order matters: each step needs the rows of those before it. */
async function replayAccount(replay: Replay, own: Entry[], onBad: OnBadRecord, isInUse: boolean): Promise<void> {
  const { ctx, accountId, state } = replay;
  await dropOutdated(ctx.db, accountId, state);
  // A running service's database may be ahead of its records, so its volumes, keys, endpoints and files are left alone.
  if (isInUse) for (const recorded of [state.keys, state.webhooks, state.endpoints, state.files]) recorded.clear();
  else await recoverVolumes(replay);
  await recoverVersions(replay, own, onBad);
  await recoverTagsAndEndpoints(replay);
  await recoverKeys(replay);
  await recoverWebhooks(replay);
  await recoverFiles(replay);
  await repeatVolumeDeletions(replay);
  if (own.some(({ isNew }) => isNew)) await resetTagTimes(ctx.db, accountId);
}

/** A new database takes the id in the records' names, so that an older backup knows its later records for its own. */
async function takeInstallationId(db: Database, [first]: Entry[]): Promise<void> {
  const value = first && parseRecordName(first.name)?.installation;
  if (value && (await db.$count(records)) === 0)
    await db.update(settings).set({ value }).where(eq(settings.name, INSTALLATION_ID));
}

async function volumesWithoutKeys(ctx: Context): Promise<Finding[]> {
  const external = await ctx.db
    .select({ volume: volumes, account: accounts.name })
    .from(volumes)
    .innerJoin(accounts, eq(accounts.id, volumes.accountId))
    .where(isNotNull(volumes.sealedSecret));
  return external
    .filter(({ volume }) => unseal(ctx, volume.id, String(volume.sealedSecret)) === LOST_CREDENTIAL)
    .map(({ volume: { name }, account }) => ({
      level: "warning",
      message: `The external volume "${name}" of the account "${account}" needs its key again: warmstart volume rotate ${name}`,
    }));
}

/**
 * Whether another process is using the database. Each one probes the stores every few seconds. A fresh backup shows a
 * recent probe too, and a pooler keeps idle connections, so only a probe that happens during the wait counts. Behind a
 * pooler the last probe may have come through this very connection, if that is older than the probe.
 */
export async function isServiceRunning(db: Database): Promise<boolean> {
  const query = sql`
    select probed_at::text as "probedAt", probed_at > ${fromNow(-SEEN_LATELY_MS)} and exists (
      select from pg_stat_activity
      where datname = current_database() and (pid <> pg_backend_pid() or backend_start < probed_at)) as "mayBeRunning"
    from (select max(seen_at) as probed_at from stores) probes`;
  const look = async (): Promise<{ probedAt: string | null; mayBeRunning: boolean | null }> =>
    only(await rows(db, query));
  const first = await look();
  for (let last = first, waitedMs = 0; last.mayBeRunning && waitedMs < SEEN_LATELY_MS; waitedMs += LOOK_EVERY_MS) {
    await sleep(LOOK_EVERY_MS);
    last = await look();
    if (last.probedAt !== first.probedAt) return true;
  }
  return false;
}

export function stopItFirst(): WarmstartError {
  const message = "Another Warmstart process is using the database, so nothing was recovered.";
  return new WarmstartError("in_use", message, "Stop every `warmstart serve` and `warmstart work`, and recover again.");
}
