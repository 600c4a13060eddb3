import { eq } from "drizzle-orm";
import type { ByteRange } from "../../protocol/checksums.ts";
import { BLOCK_BYTES, blockCount, CRC_BYTES, pieceOf } from "../../protocol/checksums.ts";
import { codeOf, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { copies } from "../../schema/blobs.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { findCopies } from "./copies.ts";
import type { Located } from "./objects.ts";
import { readCopy } from "./objects.ts";
import { requestRecheck } from "./repair.ts";

/** A file's bytes, as the service itself can read them. */
export interface Content {
  size: number;
  /** Left out until the file has been summed. */
  blockSums?: Uint8Array;
  /** In order of preference. */
  sources: Located[];
}

/** A source that fails is asked once more, since its connection may merely have dropped. */
const TRIES_PER_SOURCE = 2;

/** Whole blocks of one copy, each handed on only once it has passed its check. */
async function* checkedBlocks(
  ctx: Context,
  size: number,
  blockSums: Buffer,
  source: Located,
  wanted: ByteRange,
): ByteStream {
  let block = Math.floor(wanted.offset / BLOCK_BYTES);
  const [start, end] = [wanted.offset, wanted.offset + wanted.length];
  const widened = {
    offset: block * BLOCK_BYTES,
    length: Math.min(size, blockCount(end) * BLOCK_BYTES) - block * BLOCK_BYTES,
  };
  let [held, crc, filled] = [[] as Uint8Array[], 0, 0];
  for await (const whole of readCopy(ctx, source, widened)) {
    for (let rest = whole; rest.length > 0; ) {
      const { offset, length } = pieceOf(size, BLOCK_BYTES, block);
      const piece = rest.subarray(0, length - filled);
      rest = rest.subarray(piece.length);
      crc = ctx.crc32(piece, crc);
      held.push(piece.subarray(Math.max(0, start - offset - filled), Math.max(0, end - offset - filled)));
      filled += piece.length;
      if (filled < length) continue;
      if (crc !== blockSums.readUInt32BE(block++ * CRC_BYTES))
        throw new WarmstartError("no_good_copy", `A stored copy is wrong at byte ${offset}.`);
      yield* held.filter((each) => each.length > 0);
      [held, crc, filled] = [[], 0, 0];
    }
  }
}

/** Streams a range, and goes on from the next source where one fails (invariant 1). A failure has that copy checked. */
export async function* streamContent(
  ctx: Context,
  { size, blockSums, sources }: Content,
  range: ByteRange,
): ByteStream {
  const end = range.offset + range.length;
  let at = range.offset;
  let failure: unknown;
  for (const source of Array.from({ length: TRIES_PER_SOURCE }, () => sources).flat()) {
    if (at === end) return;
    const left = { offset: at, length: end - at };
    try {
      const sums = blockSums && Buffer.from(blockSums.buffer, blockSums.byteOffset, blockSums.length);
      for await (const piece of sums ? checkedBlocks(ctx, size, sums, source, left) : readCopy(ctx, source, left)) {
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
