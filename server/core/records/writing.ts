// Puts records in the global store: from a request, which waits a while for its own, or from the `record` job.

import { and, eq, isNotNull, type SQL, sql } from "drizzle-orm";
import { inParallel } from "../../../protocol/batches.ts";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { CHANGE_FOLDER, MANIFEST_FOLDER, RECORD_FORMAT, type RecordedPage } from "../../../protocol/records.ts";
import { waitAtMost, within } from "../../../protocol/waiting.ts";
import type { Withdrawal } from "../../../protocol/wire/common.ts";
import { type RecordRow, records } from "../../../schema/records.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { rows, type Transaction, transact } from "../database.ts";
import { isDatabaseAway } from "../outage.ts";
import { hasUnwrittenStates, takeUnwritten, writeStates } from "../standby/objects.ts";
import { liveVersionsBehind, writeLiveVersions } from "../standby/versions.ts";
import { storeNamed } from "../stores.ts";
import { batchChanges, hasUnrecordedState } from "./changes.ts";
import { CONTENT_WEIGHT, contentColumns, PAGE_BYTES } from "./outbox.ts";

/** How long an answer waits for its records. It is well within a client's patience, and the job does the rest. */
export const ANSWER_WAITS_MS = 10_000;
/** The same for an answer that only tells of a change. It may be polled by someone who watches an outage. */
const STATUS_WAITS_MS = 2000;
const TRIES = 3;

/** Asked between two writes. The functions that take one give false if they stopped before the end. */
type ShouldStop = () => boolean;

/** Two writers of one key have the same bytes, so asking whether it exists only saves a second write. */
async function putOnce(ctx: Context, key: string, text: string): Promise<void> {
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  const bytes = Buffer.from(text);
  async function* body(): ByteStream {
    yield bytes;
  }
  if ((await store.sizeOf(key)) === undefined) await store.putObject(key, body(), bytes.length);
}

/** Writes the next page of a record's manifest, or marks that complete. Of two writers of one page, one advances the row. */
async function writePage(ctx: Context, { name, body }: RecordRow, versionId: string, after: string): Promise<void> {
  if (after) await ctx.pacer?.turn({ files: PAGE_FILES });
  const homeId = sql`(select m.home_id from versions v join models m on m.id = v.model_id where v.id = ${versionId})`;
  const query = sql`
    with next as (
      select f.path, f.kind, f.blob_id, ${CONTENT_WEIGHT} as weight
      from (select * from version_files where version_id = ${versionId} and path > ${after} order by path limit ${PAGE_FILES}) f
      join blobs b on b.id = f.blob_id
    ), page as (
      select * from (select *, sum(weight) over (order by path) - weight as before from next) running where before < ${PAGE_BYTES}
    )
    select f.path, f.kind, ${contentColumns(homeId)} from page f join blobs b on b.id = f.blob_id order by f.path`;
  const page: RecordedPage = { format: RECORD_FORMAT, files: await rows(ctx.db, query) };
  const last = page.files.at(-1);
  const isUnchanged = and(eq(records.name, name), sql`manifest->>'after' = ${after}`);
  if (!last || body?.kind !== "model" || !body.manifest) {
    await ctx.db.update(records).set({ manifest: null }).where(isUnchanged);
    return;
  }
  const text = JSON.stringify(page);
  const hash = sha256Hex(text);
  await putOnce(ctx, MANIFEST_FOLDER + hash, text);
  body.manifest.pages.push(hash);
  const manifest = { versionId, after: last.path };
  await ctx.db.update(records).set({ body, manifest }).where(isUnchanged);
}

/** Writes a record to the global store, after its manifest's pages. */
export async function writeRecord(ctx: Context, name: string, shouldStop: ShouldStop): Promise<boolean> {
  do {
    const [record] = await ctx.db.select().from(records).where(eq(records.name, name));
    if (!record?.body) return true;
    if (record.manifest) {
      await writePage(ctx, record, record.manifest.versionId, record.manifest.after);
    } else {
      await putOnce(ctx, CHANGE_FOLDER + name, JSON.stringify(record.body));
      await ctx.db.update(records).set({ body: null }).where(eq(records.name, name));
      return true;
    }
  } while (!shouldStop());
  return false;
}

/** Writes the records that have rows and no objects yet, in their order. */
export async function writeRecords(ctx: Context, where?: SQL, shouldStop: ShouldStop = () => false): Promise<boolean> {
  const isDue = and(isNotNull(records.body), where);
  const unwritten = await ctx.db.select({ name: records.name }).from(records).where(isDue).orderBy(records.name);
  for (const [at, { name }] of unwritten.entries())
    if ((at > 0 && shouldStop()) || !(await writeRecord(ctx, name, shouldStop))) return false;
  return true;
}

/** Gets all that has changed in an account so far into the global store. */
export async function recordAccount(ctx: Context, accountId: string, shouldStop: ShouldStop): Promise<boolean> {
  for (;;) {
    const hasMore = await batchChanges(ctx, accountId, "all");
    if (!(await writeStates(ctx, accountId, shouldStop))) return false;
    if (!(await writeRecords(ctx, eq(records.accountId, accountId), shouldStop))) return false;
    if (!hasMore) return true;
    if (shouldStop()) return false;
  }
}

/** The same for the accounts whose `id` meets a condition. */
export async function recordAccounts(ctx: Context, where: SQL, shouldStop: ShouldStop): Promise<boolean> {
  const query = sql`
    select id from (select account_id as id from unrecorded union select account_id from records where body is not null) behind
    where ${where}`;
  for (const { id } of await rows<{ id: string }>(ctx.db, query))
    if (!(await recordAccount(ctx, id, shouldStop))) return false;
  return true;
}

/**
 * Writes the records of an account's volumes, keys and endpoints, and of a model if one is named, and their standby. That of
 * `warmEndpoint` gets its latest copies too. A rollback or a revocation must work while the global store is down, so
 * that is no failure. To lose the database is one: the standby would go on answering with what the caller was told is gone.
 * False if the standby still lacks a change.
 */
export async function awaitRecords(
  ctx: Context,
  accountId: string,
  model?: string,
  warmEndpoint?: string,
): Promise<boolean> {
  let [isLate, isInStandby] = [false, false];
  let away: unknown;
  const isAwaited = and(
    eq(records.accountId, accountId),
    sql`(body->>'model' = ${model ?? null} or body->>'kind' = 'state' and body->'files' = '[]')`,
  );
  const write = async (tries: number): Promise<void> => {
    try {
      const isDue = sql`(${hasUnrecordedState(accountId)} or exists (select from records where body is not null and ${isAwaited})
        or ${hasUnwrittenStates(accountId)} or exists (${liveVersionsBehind(accountId, warmEndpoint)}))`;
      const query = sql`select problem from stores where name = ${ctx.configuration.globalStore} and ${isDue}`;
      const [store] = await rows<{ problem: string | null }>(ctx.db, query);
      if (!store) {
        isInStandby = true;
        return;
      }
      while ((await batchChanges(ctx, accountId, "state")) && !isLate);
      if (store.problem !== null) {
        isInStandby = (await takeUnwritten(ctx, accountId)).length === 0;
        return;
      }
      const writes = [
        async () => {
          isInStandby = await writeStates(ctx, accountId, () => isLate);
        },
        () => writeRecords(ctx, isAwaited, () => isLate),
        () => writeLiveVersions(ctx, accountId, warmEndpoint, () => isLate),
      ];
      await inParallel(writes, writes.length, async (each) => void (await each()));
    } catch (error) {
      if (tries > 1 && !isLate) return write(tries - 1);
      if (isDatabaseAway(error)) away = error;
      ctx.log("warn", "a record is left to its job", { model, problem: messageOf(error) });
    }
  };
  await waitAtMost(ANSWER_WAITS_MS, write(TRIES));
  isLate = true;
  if (away) throw away;
  return isInStandby;
}

/** For an answer that tells of a change which a job has made. Those who ask at the same time share the writing. */
export function awaitJobsRecords(
  ctx: Context,
  accountId: string,
  warmEndpoint?: string,
  waitMs = STATUS_WAITS_MS,
): Promise<void> {
  const written = ctx.flushes.run(`records ${accountId} ${warmEndpoint}`, async () => {
    await awaitRecords(ctx, accountId, undefined, warmEndpoint);
  });
  // As for a change: `--wait` must not tell of a switch that the standby will lack all through an outage.
  return within(waitMs, written).catch((error: unknown) => {
    if (isDatabaseAway(error)) throw error;
  });
}

/** `transact`, for a change to an account's volumes, keys or endpoints. It ends once the records are in the store. */
export async function transactRecorded<T>(
  ctx: Context,
  accountId: string,
  work: (tx: Transaction) => Promise<T>,
): Promise<T> {
  const answer = await transact(ctx, work);
  await awaitRecords(ctx, accountId);
  return answer;
}

const NOT_IN_STANDBY =
  "This is in force, but not yet in the standby, because the global store does not take it. The service tries until it does. " +
  "If Postgres is lost before then, workers may be served as before.";

/** The same, for a change that takes a key or a release out of use. It says so if that would not yet outlast an outage. */
export async function transactWithdrawal<T extends object>(
  ctx: Context,
  accountId: string,
  work: (tx: Transaction) => Promise<T>,
): Promise<T & Withdrawal> {
  const answer = await transact(ctx, work);
  return (await awaitRecords(ctx, accountId)) ? answer : { ...answer, notInStandby: NOT_IN_STANDBY };
}
