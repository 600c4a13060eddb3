import type { FileHandle } from "node:fs/promises";
import { range } from "../../protocol/batches.ts";
import { BLOCK_BYTES, CHUNK_BYTES, pieceOf, SHA256_BYTES } from "../../protocol/checksums.ts";
import { runsOf } from "../../protocol/runs.ts";
import { isRightBlock } from "../download/block-check.ts";
import { fileSink } from "../download/file-sink.ts";
import type { Wanted } from "../download/spans.ts";
import { readAt, withFile } from "../local/disk.ts";
import type { Staged } from "./stage.ts";

/** A file on this disk, with the SHA-256 that each of its chunks had when it was pulled. */
export interface Donor {
  location: string;
  chunks?: string;
}

function chunksOf({ chunks = "" }: { chunks?: string }): string[] {
  const sums = Buffer.from(chunks, "base64");
  return range(0, sums.length / SHA256_BYTES).map((chunk) =>
    sums.toString("hex", chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES),
  );
}

/** Copies the chunks that the disk has already into the files that want them, and leaves the rest in their runs. */
export async function takeFromDonors(wanted: (Wanted & Staged)[], donors: Donor[]): Promise<void> {
  const places = new Map(
    donors.flatMap((donor) =>
      chunksOf(donor).map((sum, chunk) => [sum, { location: donor.location, offset: chunk * CHUNK_BYTES }]),
    ),
  );
  if (places.size === 0) return;
  const buffer = Buffer.allocUnsafeSlow(BLOCK_BYTES);
  for (const each of wanted.filter(({ file }) => file.chunks)) {
    const { file, location, runs } = each;
    const [sums, blockSums, sink] = [chunksOf(file), Buffer.from(file.crc32, "base64"), fileSink(location)];
    const left: number[] = [];
    try {
      for (const block of runs.flatMap(({ from, to }) => range(from, to))) {
        const { offset, length } = pieceOf(file.size, BLOCK_BYTES, block);
        const place = places.get(sums[Math.floor(offset / CHUNK_BYTES)] ?? "");
        const read = (donor: FileHandle): Promise<Buffer> =>
          readAt(donor, buffer.subarray(0, length), (place?.offset ?? 0) + (offset % CHUNK_BYTES));
        // The donor may have been changed or evicted since.
        const bytes = place && (await withFile(place.location, read).catch(() => undefined));
        if (bytes?.length === length && isRightBlock(blockSums, block, bytes)) await sink.write(bytes, offset);
        else left.push(block);
      }
    } finally {
      await sink.close();
    }
    each.runs = runsOf(left);
  }
}
