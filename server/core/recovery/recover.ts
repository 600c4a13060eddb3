import { eq, isNotNull } from "drizzle-orm";
import { groupBy, inPages } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { CHANGE_FOLDER, parseRecordName } from "../../../protocol/records.ts";
import type { Finding, Recovery } from "../../../protocol/wire/upkeep.ts";
import { accounts, settings } from "../../../schema/accounts.ts";
import { copies } from "../../../schema/blobs.ts";
import { records } from "../../../schema/records.ts";
import { volumes } from "../../../schema/volumes.ts";
import { addAccount, requireAccountId } from "../accounts/accounts.ts";
import { LOST_CREDENTIAL, unseal } from "../accounts/sealing.ts";
import { collectRound } from "../collection/collect.ts";
import { forgetStoresAgain } from "../collection/forget-store.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { transact } from "../database.ts";
import { resetTagTimes } from "../plans/model-tree.ts";
import { withoutRecords } from "../records/changes.ts";
import { INSTALLATION_ID } from "../records/outbox.ts";
import { writeRecords } from "../records/writing.ts";
import { checkTables } from "../reporting/check-tables.ts";
import { recoverFiles } from "./files.ts";
import type { Entry } from "./history.ts";
import { type BadRecord, historiesIn, readRecords } from "./history.ts";
import { recoverKeys } from "./keys.ts";
import { compareObjects, discardStrays, forgetEmptiedVersions, listHoldings } from "./objects.ts";
import { recoverPublishes } from "./publishes.ts";
import { stopItFirst } from "./running.ts";
import { dropOutdated, stateIn } from "./state.ts";
import { recoverTags } from "./tags.ts";
import { recoverVersions } from "./versions.ts";
import { fitVolumes, recoverDefaultHome, recoverVolumes, repeatVolumeDeletions } from "./volumes.ts";

/**
 * Replays the global store's records into a database that is empty, or older than they are. It deletes no object,
 * changes nothing in a database that is up to date, and can be run again after an interruption.
 */
export async function recover(
  ctx: Context,
  { deleteStrays = false, isBesideService }: { deleteStrays?: boolean; isBesideService: boolean },
): Promise<Recovery> {
  const report: Recovery = {
    records: 0,
    replayed: 0,
    versions: 0,
    tags: 0,
    volumes: 0,
    files: 0,
    endpoints: 0,
    keys: 0,
    rollouts: [],
    missingCopies: 0,
    strays: 0,
    findings: [],
  };
  const bad = new Set<string>();
  const onBad = (name: string, { message }: BadRecord): void => {
    bad.add(name);
    report.findings.push({
      level: "broken",
      message: `The record ${CHANGE_FOLDER}${name} cannot be replayed: ${message}. Put that right, or delete the record to give it up, and recover again.`,
    });
  };
  // Only those that have their names. A new record, made in a trial restore, would be one that the service lacks.
  await writeRecords(ctx);
  const entries = await readRecords(ctx, onBad);
  // A runner may be about to delete a copy that a record brings back (invariant 7).
  if (isBesideService && entries.some(({ isNews }) => isNews)) throw stopItFirst();
  report.records = entries.length + bad.size;
  if (report.records === 0 && (await ctx.db.$count(copies)) === 0) {
    const message = `The store "${ctx.configuration.globalStore}" has no records, and the database is empty.`;
    throw new WarmstartError("not_found", message, "Give the --config, or the --data, that the service had.");
  }
  await takeInstallationId(ctx.db, entries);
  const holdings = await listHoldings(ctx, report.findings);

  for (const [account, own] of groupBy(entries, ({ body }) => body.account)) {
    await transact(ctx, (tx) => withoutRecords(tx, () => addAccount(ctx, tx, account)));
    const accountId = await requireAccountId(ctx.db, account);
    const state = stateIn(own, await recoverDefaultHome(ctx, accountId, own));
    await dropOutdated(ctx.db, accountId, state);
    const replay = { ctx, accountId, histories: historiesIn(own), state, isBesideService, holdings, report, onBad };
    await recoverVolumes(replay);
    await recoverVersions(replay, own);
    await recoverPublishes(ctx.db, accountId, own);
    await recoverTags(replay);
    await recoverKeys(replay);
    await recoverFiles(replay);
    await repeatVolumeDeletions(replay);
    if (own.some(({ isNews }) => isNews)) await resetTagTimes(ctx.db, accountId);
    // Last, since these rows are what lets deletion go on.
    const news = own.filter(({ name, isNews }) => isNews && !bad.has(name));
    for (const page of inPages(news, PAGE_FILES))
      await ctx.db
        .insert(records)
        .values(page.map(({ name }) => ({ name, accountId })))
        .onConflictDoNothing();
    report.replayed += news.length;
  }

  await forgetStoresAgain(
    ctx,
    entries.flatMap(({ body }) => (body.kind === "state" ? (body.forgottenStore ?? []) : [])),
  );
  await compareObjects(ctx, holdings, report);
  await forgetEmptiedVersions(ctx);
  // So that what was deleted after the backup is not reported as lost.
  while (bad.size === 0 && (await collectRound(ctx, ctx.db, (work) => transact(ctx, work))).more);
  if (!isBesideService) await fitVolumes(ctx);
  const broken = [...report.findings, ...(await checkTables(ctx.db))].filter(({ level }) => level === "broken");
  // While anything is lost, a stray may be what is left of it.
  if (deleteStrays && broken.length === 0) await discardStrays(ctx);
  report.findings.push(...(await volumesWithoutKeys(ctx)), ...(await checkTables(ctx.db)));
  return report;
}

/** So that the records to come are known as this installation's by an older backup of it too. */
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
