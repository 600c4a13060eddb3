// The job that makes a blob's compact form on a volume, from the plain copy there.

import { bufferRing, inParallel, intoBuffers, mapInOrder, range } from "../protocol/batches.ts";
import { BLOCK_BYTES, blockCount, bytesOfRun, CHUNK_BYTES, type Run } from "../protocol/checksums.ts";
import { BlockIndex, type CodedBlock, ENTRY_BYTES, indexEntry } from "../protocol/compact/block-index.ts";
import { encodeBlock } from "../protocol/compact/encode.ts";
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
import { lossIn, readCopy } from "../server/core/copies/objects.ts";
import { openUpload } from "../server/core/copies/parts.ts";
import { requestRecheck } from "../server/core/copies/repair.ts";
import { updateCopies } from "../server/core/copies/states.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { storeNamed } from "../server/core/stores.ts";
import { type ByteStream, exactly, type UploadRef } from "../server/stores/store.ts";
import { checkedRead } from "./part-sender.ts";
import { AT_ONCE, type Outcome, retrying, type Step } from "./runner/step.ts";

type CompactStep = Step<Subjects["compact"]>;

/** Half a MiB in all, whatever the file's size. */
const SAMPLE = { ranges: 8, bytes: 64 * 1024 };
/** A job that gives way keeps its slot for this long, so that the others in the queue do not each look too. */
const GIVE_WAY_MS = 200;
/** R2 wants all parts but the last to have one size, so the coded blocks are cut with no regard to where they end. */
const PART_BYTES = CHUNK_BYTES;
const BLOCKS_PER_READ = CHUNK_BYTES / BLOCK_BYTES;
/** Only a whole part is progress. A blob that gives none from this many blocks is nearly all zeros, and would never end a step. */
const MOST_BLOCKS_PER_PART = 1024;

export async function compact(step: CompactStep): Promise<Outcome> {
  const work = await compactWork(step);
  if (work.next === "end") return "done";
  if (work.next === "wait") return { againInMs: work.ms };
  if (work.next === "give way") await sleep(GIVE_WAY_MS);
  if (work.next === "sample") await sample(step, work.plain);
  if (work.next === "write") await writeParts(step, work.plain, work.compact);
  return AT_ONCE;
}

/** Estimates the size of the form from the middles of equal stretches of the blob. */
async function sample({ ctx, budget, commit }: CompactStep, plain: Placed): Promise<void> {
  const { id, size } = plain.blob;
  const offsets = range(0, SAMPLE.ranges).map((nth) =>
    Math.floor(((nth + 0.5) * size) / SAMPLE.ranges - SAMPLE.bytes / 2),
  );
  let codedBytes = 0;
  await inParallel(offsets, budget.codingLanes, (offset) =>
    retrying(async () => {
      const sampled = readCopy(ctx, plain, { offset, length: SAMPLE.bytes }, "borrowed");
      for (const { bytes } of await encodeAll(ctx, sampled, Buffer.allocUnsafe(SAMPLE.bytes)))
        codedBytes += bytes.length;
    }),
  ).catch(async (error: unknown) => {
    if (lossIn(plain, error)) await requestRecheck(ctx, plain, 0);
    throw error;
  });
  ctx.memory.tally.use(plain.volume.id, { reads: SAMPLE.ranges });
  await commit((tx) => noteEstimate(tx, id, Math.ceil((size * codedBytes) / (SAMPLE.ranges * SAMPLE.bytes))));
}

/**
 * Reads the blocks into `buffer`, and puts each one's coding in its place. One after the other, so that the event loop
 * and the threads that also serve files get their turns.
 */
async function encodeAll(ctx: Context, plain: ByteStream, buffer: Buffer): Promise<CodedBlock[]> {
  const coded: CodedBlock[] = [];
  for await (const block of intoBuffers(plain, (nth) => buffer.subarray(nth * BLOCK_BYTES, (nth + 1) * BLOCK_BYTES))) {
    await ctx.pacer?.turn({ bytes: block.length });
    const { method, bytes } = await encodeBlock(block);
    coded.push({ method, bytes: block.subarray(0, bytes.copy(block)) });
  }
  return coded;
}

/** Where a copy goes on: the block that its last part ended in, and how many of that block's coded bytes the part took. */
function resumePoint({ copy: { blockIndex, writtenBytes }, blob }: Placed): {
  block: number;
  taken: number;
  entries: Buffer;
} {
  const saved = blockIndex ?? Buffer.alloc(0);
  let block = saved.length / ENTRY_BYTES;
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

  async function isTimeToStop(): Promise<boolean> {
    if (writtenBytes === copy.writtenBytes) return next - start.block >= MOST_BLOCKS_PER_PART;
    const isSpent = step.isOver() || (next - start.block) * BLOCK_BYTES >= budget.stepBytes;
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
    const bufferFor = bufferRing(budget.codingLanes, BLOCKS_PER_READ * BLOCK_BYTES);
    const encode = (run: Run, nth: number): Promise<CodedBlock[]> => encodeRun(ctx, plain, run, bufferFor(nth));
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
      if (bytes.length < PART_BYTES && next < blocks) return;
      const part = writtenBytes / PART_BYTES + 1;
      writtenBytes += bytes.length;
      yield { part, bytes };
    }
  }
  for await (const _ of mapInOrder(parts(), budget.codingLanes, (part) => sendPart(ctx, target, open.upload, part)));

  const blockIndex = Buffer.concat(entries);
  await step.commit<unknown>((tx) => {
    if (next === blocks) return finishCompactCopy(ctx, tx, target, { size: writtenBytes, blockIndex });
    if (writtenBytes === copy.writtenBytes && !step.isInterrupted()) return giveUp(ctx, tx, target);
    return updateCopies(tx, isCopyIn("writing", copy.id), { writtenBytes, blockIndex });
  });
}

function encodeRun(ctx: Context, plain: Placed, run: Run, buffer: Buffer): Promise<CodedBlock[]> {
  ctx.memory.tally.use(plain.volume.id, { reads: 1 });
  return retrying(() => encodeAll(ctx, checkedRead(ctx, plain, bytesOfRun(plain.blob.size, run)), buffer));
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
