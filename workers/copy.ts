// The job that makes a copy: a replica (`fill`), a home copy of what is on another volume (`transfer`), or a new home
// copy in the place of a damaged one (`restore`).

import { BlockCheck, type ByteRange, blocksFrom, partOf, partSize } from "../protocol/checksums.ts";
import { WarmstartError } from "../protocol/errors.ts";
import { sum } from "../protocol/quantities.ts";
import type { Context } from "../server/core/context.ts";
import { submitForCheck } from "../server/core/copies/checks.ts";
import { activeCopies, isCopyIn, type Placed } from "../server/core/copies/copies.ts";
import { storedRange } from "../server/core/copies/decoding.ts";
import { type CopyWork, fillWork, restoreWork, sourcesFor } from "../server/core/copies/making.ts";
import { readCopy } from "../server/core/copies/objects.ts";
import { copyPartWithinStore, findPartSources, openUpload } from "../server/core/copies/parts.ts";
import { requestRecheck } from "../server/core/copies/repair.ts";
import { updateCopies } from "../server/core/copies/states.ts";
import type { WithReason } from "../server/core/jobs/queue.ts";
import { plannedRead } from "../server/core/memory/tally.ts";
import { flushTally } from "../server/core/reporting/flush.ts";
import { storeNamed } from "../server/core/stores.ts";
import type { ByteStream, UploadRef } from "../server/stores/store.ts";
import { flawIn, rereadCopy } from "./check.ts";
import { AT_ONCE, type Outcome, type Step, withinBudget } from "./runner/step.ts";

type CopyStep = Step<WithReason<"fill" | "transfer" | "restore">>;

const PROGRESS_EVERY_MS = 500;

export async function copy(step: CopyStep): Promise<Outcome> {
  const { write, reread, againInMs } = await workOf(step);
  if (reread && !(await flawIn(rereadCopy(step, reread)))) return AT_ONCE;
  if (write?.copy.state === "writing" && !(await writeParts(step, write))) return AT_ONCE;
  return againInMs === undefined ? "done" : { againInMs };
}

async function workOf(step: CopyStep): Promise<CopyWork> {
  const { ctx, subject } = step;
  if (subject.reason === "fill") return fillWork(step, () => flushTally(ctx));
  if (subject.reason === "restore") return restoreWork(step);
  // The upload that asked for a transfer has reserved its copy.
  const [write] = await activeCopies(ctx.db, subject.volumeId, [subject.blobId]);
  return { write };
}

/** Goes on writing a copy for one step. True once all its parts are in the store, and the check has it. */
async function writeParts(step: Step<unknown>, placed: Placed): Promise<boolean> {
  const { ctx, budget } = step;
  const open = await openUpload(ctx, placed);
  if (!open) return false;
  const { upload, missing } = open;
  const inStore = await findPartSources(ctx, placed, missing);
  const sources = await sourcesFor(ctx, placed);
  const noteWritten = progressOf(step, placed, missing);
  const written = await withinBudget(step, budget.copying, missing, partSize(placed.copy.size), async (part) => {
    const source = inStore.get(part);
    const isCopied = source && (await copyPartWithinStore(ctx, placed, upload, part, source));
    if (!isCopied) await sendPart(ctx, placed, upload, part, sources);
    await noteWritten(part);
  });
  if (written < missing.length) return false;
  await step.commit((tx) => submitForCheck(tx, placed.volume, [placed.copy.id]));
  return true;
}

/** Gives the function that counts each written part, and now and then saves the total for progress bars. */
export function progressOf(step: Step<unknown>, { copy }: Placed, missing: number[]): (part: number) => Promise<void> {
  let writtenBytes = copy.size - sum(missing, (part) => partOf(copy.size, part).length);
  let notedAt = step.ctx.now();
  return async (part) => {
    writtenBytes += partOf(copy.size, part).length;
    if (step.ctx.now() - notedAt < PROGRESS_EVERY_MS) return;
    notedAt = step.ctx.now();
    await step.commit((tx) => updateCopies(tx, isCopyIn("writing", copy.id), { writtenBytes }));
  };
}

/** Streams one part from the first source that works. One that fails moves to the end of `sources`, for later parts. */
async function sendPart(
  ctx: Context,
  target: Placed,
  upload: UploadRef,
  part: number,
  sources: Placed[],
): Promise<void> {
  const { blob, volume } = target;
  const bytes = partOf(blob.size, part);
  let failure: unknown = new WarmstartError("no_good_copy", `No good copy of the blob ${blob.digest} is within reach.`);
  for (const source of [...sources]) {
    try {
      await storeNamed(ctx, volume.store).putPart(upload, part, checkedRead(ctx, source, bytes), bytes.length);
      return ctx.memory.tally.use(source.volume.id, plannedRead(storedRange(source, bytes).length));
    } catch (error) {
      failure = error;
      sources.push(...sources.splice(sources.indexOf(source), 1));
    }
  }
  throw failure;
}

/** A source's bytes. The piece that ends a wrong block is held back, so a bad part is never stored. */
export async function* checkedRead(ctx: Context, source: Placed, bytes: ByteRange): ByteStream {
  const { blob, volume } = source;
  const check = new BlockCheck(blocksFrom(blob.size, blob.blockSums, bytes.offset), ctx.crc32);
  const ifWrong = `The copy of the blob ${blob.digest} on "${volume.name}" gave wrong bytes.`;
  try {
    for await (const piece of readCopy(ctx, source, bytes, "borrowed")) {
      if (!check.update(piece)) throw new WarmstartError("no_good_copy", ifWrong);
      yield piece;
    }
  } catch (error) {
    await requestRecheck(ctx, source, Math.min(check.passed, blob.size - 1));
    throw error;
  }
}
