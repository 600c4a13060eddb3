import { and, eq, inArray, sql } from "drizzle-orm";
import { range } from "../protocol/batches.ts";
import { CHUNK_BYTES, chunkCount, pieceOf } from "../protocol/checksums.ts";
import { isUuid } from "../protocol/places.ts";
import { counted, sum } from "../protocol/quantities.ts";
import { CHANGE_FOLDER, parseRecordName, RECORD_FOLDER } from "../protocol/records.ts";
import type { Finding } from "../protocol/wire/upkeep.ts";
import { copies } from "../schema/blobs.ts";
import { pieces } from "../schema/fills.ts";
import { versionFiles } from "../schema/models.ts";
import { type ReconciliationCursor, type ReconciliationRow, reconciliations } from "../schema/reconciliations.ts";
import type { Context } from "../server/core/context.ts";
import { findCopiesInAnyForm, isCopyIn, OBJECT_FOLDER, objectKey, type Placed } from "../server/core/copies/copies.ts";
import { storedRange } from "../server/core/copies/decoding.ts";
import { BASE_HAS_GONE } from "../server/core/copies/objects.ts";
import { PIECE_FOLDER } from "../server/core/copies/pieces.ts";
import { arrayOf, type Database, isAnyOf, rows } from "../server/core/database.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { unknownAmong } from "../server/core/records/reading.ts";
import { MOST_FINDINGS } from "../server/core/reporting/check-tables.ts";
import { parseName } from "../server/core/standby/layout.ts";
import { findMissingStandby } from "../server/core/standby/upkeep.ts";
import { storeNamed } from "../server/core/stores.ts";
import { checkSize, flawIn, sumChunk, takeOutOfService, withSecondTry } from "./check.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

type ReconcileStep = Step<Subjects["reconcile"]>;

/** What one step has done. */
type Advance = Pick<ReconciliationRow, "cursor" | "findings"> & Partial<ReconciliationRow>;

const ROLE_NAMES = { home: "home copy", replica: "replica", compact: "compact copy", delta: "delta" };
const FIRST_UUID = "00000000-0000-0000-0000-000000000000";

/** Compares one store with the rows, both ways, for `warmstart check`. A bad copy that it finds is also repaired. */
export async function reconcile(step: ReconcileStep): Promise<Outcome> {
  const isThis = and(eq(reconciliations.checkId, step.subject.checkId), eq(reconciliations.store, step.subject.store));
  const [row] = await step.ctx.db.select().from(reconciliations).where(isThis);
  if (!row || row.cursor.at === "end") return "done";
  await step.ctx.pacer?.turn({ files: step.budget.stepObjects });
  const advance =
    row.cursor.at === "objects"
      ? await findUnknownObjects(step, row.cursor.after)
      : await checkCopies(step, row, row.cursor);
  // What is broken first, so that a crowd of warnings cannot hide it.
  const findings = [...row.findings, ...advance.findings].sort((a, b) => a.level.localeCompare(b.level));
  const progress = {
    cursor: advance.cursor,
    findings: findings.slice(0, MOST_FINDINGS),
    objects: row.objects + (advance.objects ?? 0),
    copies: row.copies + (advance.copies ?? 0),
    bytesRead: row.bytesRead + (advance.bytesRead ?? 0),
  };
  await step.commit((tx) => tx.update(reconciliations).set(progress).where(isThis));
  return advance.cursor.at === "end" ? "done" : AT_ONCE;
}

/** Looks for objects that no row names. They are reported, and never deleted (invariant 7). */
async function findUnknownObjects(
  { ctx, subject, budget }: ReconcileStep,
  after: string | undefined,
): Promise<Advance> {
  const store = storeNamed(ctx, subject.store);
  const keys: string[] = [];
  for await (const key of store.list(after)) if (keys.push(key) === budget.stepObjects) break;
  const idsIn = (folder: string): string[] => keys.map((key) => key.slice(folder.length)).filter(isUuid);
  const query = sql`
    select ${OBJECT_FOLDER}::text || id as key from copies where ${isAnyOf(copies.id, idsIn(OBJECT_FOLDER))} and store_name = ${store.name}
    union all select ${PIECE_FOLDER}::text || id from pieces where ${isAnyOf(pieces.id, idsIn(PIECE_FOLDER))} and store = ${store.name}
    union all select key from strays where store = ${store.name} and key = any(${arrayOf(keys, "text")})`;
  const named = new Set((await rows<{ key: string }>(ctx.db, query)).map(({ key }) => key));
  const isGlobal = store.name === ctx.configuration.globalStore;
  const isKnown = (key: string): boolean =>
    named.has(key) ||
    key.endsWith("/") ||
    (isGlobal && (key.startsWith(RECORD_FOLDER) || parseName(key) !== undefined));
  const findings = isGlobal ? await unknownRecords(ctx.db, keys) : [];
  if (isGlobal) findings.push(...(await findMissingStandby(ctx, after ?? "", keys, keys.length < budget.stepObjects)));
  for (const key of keys.filter((each) => !isKnown(each)).slice(0, MOST_FINDINGS)) {
    // It may have been collected, object and row, since the listing.
    if ((await store.sizeOf(key)) === undefined) continue;
    const message = `The store "${store.name}" has an unknown object, ${JSON.stringify(key)}. It is left alone.`;
    findings.push({ level: key.startsWith(OBJECT_FOLDER) ? "broken" : "warning", message });
  }
  const cursor: ReconciliationCursor =
    keys.length === budget.stepObjects ? { at: "objects", after: keys.at(-1) } : { at: "copies" };
  return { cursor, findings, objects: keys.length };
}

async function unknownRecords(db: Database, keys: string[]): Promise<Finding[]> {
  const names = keys.flatMap((key) => (key.startsWith(CHANGE_FOLDER) ? [key.slice(CHANGE_FOLDER.length)] : []));
  const unknown = await unknownAmong(db, names.filter(parseRecordName));
  if (unknown.length === 0) return [];
  const message = `The global store has ${counted(unknown.length, "record")} that the database lacks, from ${unknown[0]} on. Stop the service, and run \`warmstart recover\`.`;
  return [{ level: "broken", message }];
}

/** Looks at each copy's size and, in a deep check, at each chunk. The cursor is the next of those to do. */
async function checkCopies(
  step: ReconcileStep,
  { store, isDeep }: ReconciliationRow,
  from: { copyId?: string; chunk?: number },
): Promise<Advance> {
  const { ctx, budget } = step;
  const page = sql`(
    select c.id from copies c join volumes v on v.id = c.volume_id
    where v.store = ${store} and c.state = 'ready' and c.id >= ${from.copyId ?? FIRST_UUID} order by c.id limit ${budget.stepObjects / 2})`;
  const found = (await findCopiesInAnyForm(ctx.db, inArray(copies.id, page))).sort((a, b) =>
    a.copy.id < b.copy.id ? -1 : 1,
  );
  const chunksOf = ({ copy, blob }: Placed): number[] => {
    const first = copy.id === from.copyId ? (from.chunk ?? 0) : 0;
    return range(first, Math.min(isDeep ? chunkCount(blob.size) : 1, first + budget.stepObjects));
  };
  const looks = found
    .flatMap((placed) => chunksOf(placed).map((chunk) => ({ placed, chunk })))
    .slice(0, budget.stepObjects);

  const flaws = new Map<Placed, string>();
  const mostBytes = Math.min(CHUNK_BYTES, Math.max(1, ...found.map(({ blob }) => blob.size)));
  const count = await withinBudget(step, budget.checking, looks, isDeep ? mostBytes : 1, async (look) => {
    const flaw = await flawIn(withSecondTry(() => lookAt(ctx, look.placed, look.chunk, isDeep)));
    if (flaw) flaws.set(look.placed, flaw);
  });
  const done = looks.slice(0, count);
  const last = done.at(-1);
  return {
    cursor: last ? { at: "copies", copyId: last.placed.copy.id, chunk: last.chunk + 1 } : { at: "end" },
    findings: await reportFlaws(step, flaws),
    copies: done.filter(({ chunk }) => chunk === 0).length,
    bytesRead: isDeep
      ? sum(done, ({ placed, chunk }) => storedRange(placed, pieceOf(placed.blob.size, CHUNK_BYTES, chunk)).length)
      : 0,
  };
}

async function lookAt(ctx: Context, placed: Placed, chunk: number, isDeep: boolean): Promise<void> {
  if (chunk === 0) await checkSize(ctx, placed);
  if (!isDeep) return;
  await sumChunk(ctx, placed, chunk).catch(async (error: unknown) => {
    // Reading past the end of a short object fails like any store fault. Its size shows that the copy is to blame.
    await checkSize(ctx, placed);
    throw error;
  });
}

async function reportFlaws(step: ReconcileStep, flaws: Map<Placed, string>): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const [placed, flaw] of flaws) {
    const { copy, blob, volume } = placed;
    // It may have been evicted and deleted since its row was read.
    if ((await step.ctx.db.$count(copies, isCopyIn("ready", copy.id))) === 0) continue;
    await takeOutOfService(step, placed, flaw);
    if (flaw === BASE_HAS_GONE) continue;
    const [file] = await step.ctx.db.select().from(versionFiles).where(eq(versionFiles.blobId, blob.id)).limit(1);
    const what = `The ${ROLE_NAMES[copy.role]} of ${file ? JSON.stringify(file.path) : blob.digest}`;
    const message = `${what} on "${volume.name}" (${objectKey(copy.id)}) is bad: ${flaw}. It is now out of service.`;
    findings.push({ level: "broken", message });
  }
  return findings;
}
