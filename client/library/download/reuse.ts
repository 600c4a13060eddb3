import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { range } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, CHUNK_BYTES, isRightBlock, pieceOf, runsOf, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { readAt, withFile } from "../local/disk.ts";
import type { Staged } from "../pull/stage.ts";
import { fileSink } from "./sinks.ts";
import type { FileRequest } from "./spans.ts";

/** A file on this disk, with the SHA-256 that each of its chunks had when it was pulled. */
export interface ChunkSource {
  location: string;
  chunks?: string;
  /** Another user may have written it, so a chunk is taken only if it has its SHA-256. */
  needsProof?: boolean;
}

function chunksOf({ chunks = "" }: { chunks?: string }): string[] {
  const sums = Buffer.from(chunks, "base64");
  return range(0, sums.length / SHA256_BYTES).map((chunk) =>
    sums.toString("hex", chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES),
  );
}

/** Copies the chunks that the disk has already into the files that want them, and leaves the rest in their runs. */
export async function reuseChunks(wanted: (FileRequest & Staged)[], donors: ChunkSource[]): Promise<void> {
  const places = new Map(
    donors.flatMap((donor) => chunksOf(donor).map((sum, chunk) => [sum, { ...donor, offset: chunk * CHUNK_BYTES }])),
  );
  if (places.size === 0) return;
  const buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
  const readChunk = async (sum: string, length: number): Promise<Buffer | undefined> => {
    const place = places.get(sum);
    if (!place) return undefined;
    const read = (donor: FileHandle): Promise<Buffer> => readAt(donor, buffer.subarray(0, length), place.offset);
    // The donor may have been changed or evicted since.
    const bytes = await withFile(place.location, read).catch(() => undefined);
    return bytes && place.needsProof && createHash("sha256").update(bytes).digest("hex") !== sum ? undefined : bytes;
  };
  for (const each of wanted.filter(({ file }) => file.chunks)) {
    const { file, location, runs } = each;
    const [sums, blockSums, sink] = [chunksOf(file), Buffer.from(file.crc32, "base64"), fileSink(location)];
    const left: number[] = [];
    try {
      let held: { at: number; bytes?: Buffer } | undefined;
      for (const block of runs.flatMap(({ from, to }) => range(from, to))) {
        const { offset, length } = pieceOf(file.size, BLOCK_BYTES, block);
        const at = Math.floor(offset / CHUNK_BYTES);
        if (held?.at !== at)
          held = { at, bytes: await readChunk(sums[at] ?? "", pieceOf(file.size, CHUNK_BYTES, at).length) };
        const bytes = held.bytes?.subarray(offset % CHUNK_BYTES, (offset % CHUNK_BYTES) + length);
        if (bytes?.length === length && isRightBlock(blockSums, block, bytes, fastCrc32))
          await sink.write(bytes, offset);
        else left.push(block);
      }
    } finally {
      await sink.close();
    }
    each.runs = runsOf(left);
  }
}
