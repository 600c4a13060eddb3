// The job that makes a blob's compact form on a volume, or a delta of it, from the plain copies there.

import { bufferRing, intoBuffers, mapInOrder, range } from "../protocol/batches.ts";
import { BLOCK_BYTES, blockCount, bytesOfRun, CHUNK_BYTES, type Run } from "../protocol/checksums.ts";
import { BlockIndex, type CodedBlock, ENTRY_BYTES, indexEntry } from "../protocol/compact/block-index.ts";
import { clamp } from "../protocol/quantities.ts";
import { sleep } from "../protocol/waiting.ts";
import type { Context } from "../server/core/context.ts";
import {
  compactWork,
  finishCompactCopy,
  giveUp,
  holdsUpPinnedForm,
  mustGiveWay,
  noteEstimate,
} from "../server/core/copies/compacting.ts";
import { isCopyIn, type Placed } from "../server/core/copies/copies.ts";
import { deltaWork, finishDelta } from "../server/core/copies/delta-making.ts";
import { openUpload } from "../server/core/copies/parts.ts";
import { updateCopies } from "../server/core/copies/states.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
import { type ByteStream, exactly, type UploadRef } from "../server/stores/store.ts";
import { encodeRange, sampleCompact, sampleDelta } from "./coding.ts";
import { AT_ONCE, type Outcome, retrying, type Step } from "./runner/step.ts";

type CompactStep = Step<Subjects["compact"]>;

/** A job that gives way keeps its slot for this long, so that the others in the queue do not each look too. */
const GIVE_WAY_MS = { least: 200, most: 1000, shareOfAge: 0.1 };
/** R2 wants all parts but the last to have one size, so the coded blocks are cut with no regard to where they end. */
const PART_BYTES = CHUNK_BYTES;
const BLOCKS_PER_READ = CHUNK_BYTES / BLOCK_BYTES;
/** Only a whole part is progress. A blob that gives none from this many blocks is nearly all zeros, and would never end a step. */
const MOST_BLOCKS_PER_PART = 1024;

export async function compact(step: CompactStep): Promise<Outcome> {
  const { against } = step.subject;
  const work =
    against === undefined
      ? await compactWork(step)
      : await deltaWork({ ...step, subject: { ...step.subject, against } }, (...what) => sampleDelta(step, ...what));
  if (work.next === "end") return "done";
  if (work.next === "wait") return { againInMs: work.ms };
  if (work.next === "give way")
    await sleep(clamp(step.ageMs * GIVE_WAY_MS.shareOfAge, GIVE_WAY_MS.least, GIVE_WAY_MS.most));
  if (work.next === "sample") {
    const size = await sampleCompact(step, work.plain);
    await step.commit((tx) => noteEstimate(tx, work.plain, size));
  }
  if (work.next === "write") await writeParts({ ...step, isUrgent: work.isUrgent }, work.plain, work.compact);
  return AT_ONCE;
}

/**
 * Where a copy goes on: the block that its last part ended in, and how many of that block's coded bytes the part took.
 * A delta may need gigabytes of its blob to fill one part, so it keeps what it has not sent, and goes on after that.
 */
function resumePoint({ copy: { blockIndex, writtenBytes, baseMap }, blob }: Placed): {
  block: number;
  taken: number;
  entries: Buffer;
} {
  const saved = blockIndex ?? Buffer.alloc(0);
  let block = saved.length / ENTRY_BYTES;
  if (baseMap) return { block, taken: 0, entries: saved };
  const index = new BlockIndex(saved, Math.min(blob.size, block * BLOCK_BYTES));
  const startOf = (to: number): number => index.rangeOf({ from: 0, to }).length;
  while (startOf(block) > writtenBytes) block--;
  return { block, taken: writtenBytes - startOf(block), entries: saved.subarray(0, block * ENTRY_BYTES) };
}

/**
 * Goes on coding for one step, and saves the parts and the index so far. A block that two steps share is coded by both,
 * to the same bytes. If it ever were not, the check would reject the copy.
 */
async function writeParts(step: CompactStep, plain: Placed, target: Placed): Promise<void> {
  const { ctx, budget } = step;
  const open = await openUpload(ctx, target);
  if (!open) return;
  const { copy, blob, volume } = target;
  const start = resumePoint(target);
  const [entries, blocks] = [[start.entries], blockCount(blob.size)];
  let [next, taken, writtenBytes] = [start.block, start.taken, copy.writtenBytes];
  const isDelta = copy.baseMap !== null;
  let unsent: Buffer | null = null;

  async function isTimeToStop(): Promise<boolean> {
    if (next === start.block) return false;
    if (!isDelta && writtenBytes === copy.writtenBytes) return next - start.block >= MOST_BLOCKS_PER_PART;
    const isSpent = step.isOver() || (next - start.block) * BLOCK_BYTES >= budget.stepBytes;
    if (step.isUrgent) return isSpent;
    return isSpent || (await mustGiveWay(step, volume.accountId)) || holdsUpPinnedForm(step, volume);
  }
  async function* runs(): AsyncGenerator<Run> {
    while (next < blocks && !step.isInterrupted() && !(await isTimeToStop())) {
      const from = next;
      next = Math.min(blocks, from + BLOCKS_PER_READ);
      yield { from, to: next };
    }
  }
  async function* codedBytes(): ByteStream {
    if (copy.unsent) yield copy.unsent;
    const bufferFor = bufferRing(budget.codingLanes, BLOCKS_PER_READ * BLOCK_BYTES);
    const encode = (run: Run, nth: number): Promise<CodedBlock[]> =>
      encodeRange(step, plain, target, bytesOfRun(blob.size, run), bufferFor(nth));
    for await (const coded of mapInOrder(runs(), budget.codingLanes, encode)) {
      for (const block of coded) {
        entries.push(indexEntry(block));
        yield block.bytes.subarray(taken);
        taken = 0;
      }
    }
  }
  async function* parts(): AsyncGenerator<{ part: number; bytes: Buffer }> {
    for await (const bytes of intoBuffers(codedBytes(), bufferRing(budget.codingLanes, PART_BYTES))) {
      if (bytes.length < PART_BYTES && next < blocks) {
        if (isDelta) unsent = bytes;
        return;
      }
      const part = writtenBytes / PART_BYTES + 1;
      writtenBytes += bytes.length;
      yield { part, bytes };
    }
  }
  for await (const _ of mapInOrder(parts(), budget.codingLanes, (part) => sendPart(ctx, target, open.upload, part)));

  const blockIndex = Buffer.concat(entries);
  await step.commit<unknown>((tx) => {
    if (next === blocks)
      return (isDelta ? finishDelta : finishCompactCopy)(ctx, tx, target, { size: writtenBytes, blockIndex });
    if (!isDelta && writtenBytes === copy.writtenBytes && !step.isInterrupted()) return giveUp(ctx, tx, target);
    return updateCopies(tx, isCopyIn("writing", copy.id), { writtenBytes, blockIndex, unsent });
  });
}

function sendPart(
  ctx: Context,
  { volume }: Placed,
  upload: UploadRef,
  { part, bytes }: { part: number; bytes: Buffer },
): Promise<string> {
  // In pieces, since the store's watchdog takes each for a sign of life.
  const pieces = range(0, blockCount(bytes.length)).map((nth) =>
    bytes.subarray(nth * BLOCK_BYTES, (nth + 1) * BLOCK_BYTES),
  );
  return retrying(() =>
    storeNamed(ctx, volume.store).putPart(upload, part, exactly(bytes.length, pieces), bytes.length),
  );
}
