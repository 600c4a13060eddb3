// The job that makes a copy: a replica (`fill`), a home copy of what is on another volume (`transfer`), or a new home
// copy in the place of a damaged one (`restore`). A replica of several parts leaves their crossing to the `share` jobs.

import { sql } from "drizzle-orm";
import { partCount, partOf, partSize } from "../protocol/checksums.ts";
import { clamp, sum } from "../protocol/quantities.ts";
import { submitForCheck } from "../server/core/copies/checks.ts";
import { activeCopies, isCopyIn, type Placed } from "../server/core/copies/copies.ts";
import { isShared, offerParts, standingOf } from "../server/core/copies/fill-parts.ts";
import { type CopyWork, fillWork, restoreWork } from "../server/core/copies/making.ts";
import {
  copyPartWithinStore,
  findPartSources,
  type OpenUpload,
  openUpload,
  type PartSource,
} from "../server/core/copies/parts.ts";
import { piecesOf } from "../server/core/copies/pieces.ts";
import { updateCopies } from "../server/core/copies/states.ts";
import type { WithReason } from "../server/core/jobs/queue.ts";
import { flushTally } from "../server/core/reporting/flush.ts";
import { flawIn, rereadCopy } from "./check.ts";
import { PartSender } from "./part-sender.ts";
import { AT_ONCE, type Outcome, retrying, type Step, withinBudget } from "./runner/step.ts";

type CopyStep = Step<WithReason<"fill" | "transfer" | "restore">>;

const PROGRESS_EVERY_MS = 500;
/** A fill whose parts are queued is woken when they are done. Meanwhile it looks now and then whether it is still wanted. */
const WAIT_FOR_PARTS_MS = { least: 1000, most: 15_000 };
const WAIT_FOR_READERS: Outcome = { againInMs: 500 };

export async function copy(step: CopyStep): Promise<Outcome> {
  const { write, reread, againInMs, after } = await workOf(step);
  if (after) return { after };
  if (reread && !(await flawIn(rereadCopy(step, reread)))) return AT_ONCE;
  const unfinished = write?.copy.state === "writing" ? await writeCopy(step, write) : undefined;
  return unfinished ?? (againInMs === undefined ? "done" : { againInMs });
}

async function workOf(step: CopyStep): Promise<CopyWork> {
  const { ctx, subject } = step;
  if (subject.reason === "fill") return fillWork(step, () => flushTally(ctx));
  if (subject.reason === "restore") return restoreWork(step);
  // The upload that asked for a transfer has reserved its copy.
  const [write] = await activeCopies(ctx.db, subject.volumeId, [subject.blobId]);
  return { write };
}

/** Goes on writing a copy for one step. Gives nothing once all its parts are in the store, and the check has it. */
async function writeCopy(step: Step<unknown>, placed: Placed): Promise<Outcome | undefined> {
  const { ctx, ageMs } = step;
  const waitForParts = { againInMs: clamp(ageMs / 2, WAIT_FOR_PARTS_MS.least, WAIT_FOR_PARTS_MS.most) };
  const standing = isShared(placed) ? await standingOf(ctx.db, placed) : undefined;
  if (standing?.hasQueuedParts && standing.failedPart === null) return waitForParts;
  if (standing?.mayWait) return WAIT_FOR_READERS;
  const open = await openUpload(ctx, placed);
  if (!open) return AT_ONCE;
  const inStore = await findPartSources(ctx, placed, open.missing);
  const pieces = partCount(placed.copy.size) > 1 ? await piecesOf(ctx.db, placed.copy.id) : new Map<number, string>();
  const toFetch = open.missing.filter((part) => !inStore.has(part) && !pieces.has(part));
  if (!standing || (toFetch.length === 0 && !standing.hasQueuedParts))
    return writeParts(step, placed, open, inStore, pieces);

  // If the fault is still there, this job fails with it, and so backs off and says why.
  const { failedPart } = standing;
  if (failedPart !== null && toFetch.includes(failedPart)) {
    const sender = await PartSender.to(ctx, placed);
    await retrying(() => sender.sendToUpload(open.upload, failedPart));
  }
  const offered = toFetch.filter((part) => part !== failedPart);
  await step.commit((tx) => offerParts(tx, placed, offered));
  return offered.length > 0 ? waitForParts : AT_ONCE;
}

/** Makes each missing part from what the store holds, or else from a source. */
async function writeParts(
  step: Step<unknown>,
  placed: Placed,
  { upload, missing }: OpenUpload,
  inStore: Map<number, PartSource>,
  pieces: Map<number, string>,
): Promise<Outcome | undefined> {
  const { ctx, budget } = step;
  const sender = await PartSender.to(ctx, placed);
  const noteWritten = progressOf(step, placed, missing);
  const written = await withinBudget(step, budget.copying, missing, partSize(placed.copy.size), async (part) => {
    await sender.pulse();
    const [piece, source] = [pieces.get(part), inStore.get(part)];
    const isCopied = piece
      ? await sender.joinPiece(upload, part, piece)
      : source && (await copyPartWithinStore(ctx, placed, upload, part, source));
    if (!isCopied) await sender.sendToUpload(upload, part);
    await noteWritten(part);
  });
  if (written < missing.length) return AT_ONCE;
  await step.commit((tx) => submitForCheck(tx, placed.volume, [placed.copy.id]));
  return undefined;
}

/** Gives the function that counts each written part, and now and then saves the total for progress bars. */
export function progressOf(step: Step<unknown>, { copy }: Placed, missing: number[]): (part: number) => Promise<void> {
  let writtenBytes = copy.size - sum(missing, (part) => partOf(copy.size, part).length);
  let notedAt = step.ctx.now();
  return async (part) => {
    writtenBytes += partOf(copy.size, part).length;
    if (step.ctx.now() - notedAt < PROGRESS_EVERY_MS) return;
    notedAt = step.ctx.now();
    // What is in pieces has been counted already.
    const total = { writtenBytes: sql`greatest(written_bytes, ${writtenBytes})` };
    await step.commit((tx) => updateCopies(tx, isCopyIn("writing", copy.id), total));
  };
}
