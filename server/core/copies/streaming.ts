// Reads a file through the service, checked against its sums.

import { and, eq, isNull } from "drizzle-orm";
import { BlockCheck, type ByteRange, blocksFrom, type SummedRange } from "../../../protocol/checksums.ts";
import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import type { ByteStream } from "../../stores/store.ts";
import { BlockSums, crc32OfRuns, runsFrom } from "../blobs/sums.ts";
import type { Context } from "../context.ts";
import { only } from "../database.ts";
import { findCopies, type Placed } from "./copies.ts";
import { type Located, readCopy } from "./objects.ts";
import { requestRecheck } from "./repair.ts";

/** A file's bytes, as the service itself can read them. */
export interface Content {
  size: number;
  blockSums?: Buffer;
  /** In their place, until the file has been summed. An object in a user's bucket has neither, and is held to its ETag. */
  arrivalSums?: Buffer;
  /** In order of preference. */
  sources: Located[];
}

/** A source that fails is asked once more, since its connection may merely have dropped. */
const TRIES_PER_SOURCE = 2;

/** Reads whole blocks of one copy, and hands on the wanted bytes of each only once it has passed its check. */
async function* checkedBytes(ctx: Context, content: Content, source: Located, wanted: ByteRange): ByteStream {
  const { size, blockSums, arrivalSums } = content;
  const sums = arrivalSums ?? blockSums;
  if (!sums) return yield* readCopy(ctx, source, wanted);
  const from = (byte: number): Generator<SummedRange> =>
    arrivalSums ? runsFrom(sums, byte) : blocksFrom(size, sums, byte);
  const [start, end] = [wanted.offset, wanted.offset + wanted.length];
  const check = new BlockCheck(from(start), ctx.crc32);
  const last: SummedRange = from(end - 1).next().value;
  // The pieces that have been read and not yet handed on, and where the first of them starts.
  const held: Uint8Array[] = [];
  let at = check.passed;
  for await (const piece of readCopy(ctx, source, { offset: at, length: last.offset + last.length - at })) {
    held.push(piece);
    const isRight = check.update(piece);
    while (at < check.passed) {
      const first = only(held);
      const passed = first.subarray(0, check.passed - at);
      if (passed.length < first.length) held[0] = first.subarray(passed.length);
      else held.shift();
      const inRange = passed.subarray(Math.max(0, start - at), Math.max(0, end - at));
      at += passed.length;
      if (inRange.length > 0) yield inRange;
    }
    if (!isRight) throw new WarmstartError("no_good_copy", `A stored copy is wrong at byte ${at}.`);
  }
}

/** Streams a range, and goes on from the next source where one fails (invariant 1). A failure has that copy checked. */
export async function* streamContent(ctx: Context, content: Content, range: ByteRange): ByteStream {
  const end = range.offset + range.length;
  let at = range.offset;
  let failure: unknown;
  for (const source of Array.from({ length: TRIES_PER_SOURCE }, () => content.sources).flat()) {
    if (at === end) return;
    try {
      for await (const piece of checkedBytes(ctx, content, source, { offset: at, length: end - at })) {
        at += piece.length;
        yield piece;
      }
    } catch (error) {
      failure = error;
      await requestRecheckById(ctx, source.copy.id, at).catch(() => {});
    }
  }
  // A store's "not found" must not read as "there is no such file".
  if (at < end)
    throw codeOf(failure) === "not_found" ? new WarmstartError("no_good_copy", messageOf(failure)) : failure;
}

/** An object in a user's bucket that no version holds has no row, and so no id. */
async function requestRecheckById(ctx: Context, copyId: string, byte: number): Promise<void> {
  const [placed] = copyId ? await findCopies(ctx.db, eq(copies.id, copyId)) : [];
  if (placed) await requestRecheck(ctx, placed, byte);
}

/** An unsummed blob's sums. One that has only the CRC32 of the whole, as those of release 0.1 do, is read through once. */
export async function arrivalSumsOf(ctx: Context, placed: Placed): Promise<Buffer> {
  const { id, size, arrivalSums, arrivalCrc } = placed.blob;
  if (arrivalSums) return arrivalSums;
  const read = new BlockSums(size, ctx.crc32);
  for await (const piece of readCopy(ctx, placed, { offset: 0, length: size }, "borrowed")) read.update(piece);
  if (arrivalCrc && !crc32OfRuns(read.runs).equals(arrivalCrc)) {
    const message = "The store does not give the bytes that were sent.";
    throw new WarmstartError("no_good_copy", message, "Write the file again.");
  }
  const isUnsummed = and(eq(blobs.id, id), isNull(blobs.digest));
  await ctx.db.update(blobs).set({ arrivalSums: read.runs }).where(isUnsummed);
  return read.runs;
}
