import { eq } from "drizzle-orm";
import type { ByteRange } from "../../../protocol/checksums.ts";
import { BLOCK_BYTES, blockCount, CRC_BYTES, pieceOf } from "../../../protocol/checksums.ts";
import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { copies } from "../../../schema/blobs.ts";
import type { ByteStream } from "../../stores/store.ts";
import { type Run, runsFrom } from "../blobs/arrival.ts";
import type { Context } from "../context.ts";
import { findCopies } from "./copies.ts";
import type { Located } from "./objects.ts";
import { readCopy } from "./objects.ts";
import { requestRecheck } from "./repair.ts";

/** A file's bytes, as the service itself can read them. */
export interface Content {
  size: number;
  blockSums?: Uint8Array;
  /** In their place, until the file has been summed. An object in a user's bucket has neither, and is held to its ETag. */
  arrivalSums?: Buffer;
  /** In order of preference. */
  sources: Located[];
}

/** A source that fails is asked once more, since its connection may merely have dropped. */
const TRIES_PER_SOURCE = 2;

/** The runs of bytes that have a CRC32, from the one that holds a byte to the last. */
function* checksFrom({ size, blockSums, arrivalSums }: Content, byte: number): Generator<Run> {
  if (arrivalSums) return yield* runsFrom(arrivalSums, byte);
  if (!blockSums) return;
  const sums = Buffer.from(blockSums.buffer, blockSums.byteOffset, blockSums.length);
  for (let block = Math.floor(byte / BLOCK_BYTES); block < blockCount(size); block++)
    yield { ...pieceOf(size, BLOCK_BYTES, block), crc: sums.readUInt32BE(block * CRC_BYTES) };
}

/** Reads whole runs of one copy, and hands on the wanted bytes of each only once it has passed its check. */
async function* checkedBytes(ctx: Context, content: Content, source: Located, wanted: ByteRange): ByteStream {
  const [start, end] = [wanted.offset, wanted.offset + wanted.length];
  const runs = checksFrom(content, start);
  let run: Run = runs.next().value;
  const last: Run = checksFrom(content, end - 1).next().value;
  const widened = { offset: run.offset, length: last.offset + last.length - run.offset };
  let [held, crc, filled] = [[] as Uint8Array[], 0, 0];
  for await (const whole of readCopy(ctx, source, widened)) {
    for (let rest = whole; rest.length > 0; ) {
      const { offset, length } = run;
      const piece = rest.subarray(0, length - filled);
      rest = rest.subarray(piece.length);
      crc = ctx.crc32(piece, crc);
      held.push(piece.subarray(Math.max(0, start - offset - filled), Math.max(0, end - offset - filled)));
      filled += piece.length;
      if (filled < length) continue;
      if (crc !== run.crc) throw new WarmstartError("no_good_copy", `A stored copy is wrong at byte ${offset}.`);
      yield* held.filter((each) => each.length > 0);
      [held, crc, filled, run] = [[], 0, 0, runs.next().value];
    }
  }
}

/** Streams a range, and goes on from the next source where one fails (invariant 1). A failure has that copy checked. */
export async function* streamContent(ctx: Context, content: Content, range: ByteRange): ByteStream {
  const { blockSums, arrivalSums, sources } = content;
  const hasSums = blockSums ?? arrivalSums;
  const end = range.offset + range.length;
  let at = range.offset;
  let failure: unknown;
  for (const source of Array.from({ length: TRIES_PER_SOURCE }, () => sources).flat()) {
    if (at === end) return;
    const left = { offset: at, length: end - at };
    try {
      for await (const piece of hasSums ? checkedBytes(ctx, content, source, left) : readCopy(ctx, source, left)) {
        at += piece.length;
        yield piece;
      }
    } catch (error) {
      failure = error;
      await suspect(ctx, source.copy.id, Math.floor(at / BLOCK_BYTES)).catch(() => {});
    }
  }
  // A store's "not found" must not read as "there is no such file".
  if (at < end)
    throw codeOf(failure) === "not_found" ? new WarmstartError("no_good_copy", messageOf(failure)) : failure;
}

async function suspect(ctx: Context, copyId: string, block: number): Promise<void> {
  for (const placed of copyId ? await findCopies(ctx.db, eq(copies.id, copyId)) : [])
    await requestRecheck(ctx, placed, block);
}
