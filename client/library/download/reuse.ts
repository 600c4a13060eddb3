// What this disk has of earlier files, so that an update downloads only what has changed.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { groupBy, range } from "../../../protocol/batches.ts";
import {
  BLOCK_BYTES,
  CHUNK_BYTES,
  isRightBlock,
  pieceOf,
  type Run,
  runsOf,
  SHA256_BYTES,
} from "../../../protocol/checksums.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { readFrom } from "../local/disk.ts";
import { Delta } from "./deltas.ts";
import { type DiskRequest, fileSink } from "./sinks.ts";
import type { FileRequest, Sink } from "./spans.ts";

/** A file on this disk, with the digest that it had when it was pulled, and the SHA-256 of each of its chunks. */
export interface ChunkSource {
  location: string;
  digest?: string;
  chunks?: string;
  /** Another user may have written it, so a chunk is taken only if it has its SHA-256. */
  isUntrusted?: boolean;
}

type ReadChunk = (sum: string, length: number) => Promise<Buffer | undefined>;

function chunksOf({ chunks = "" }: { chunks?: string }): string[] {
  const sums = Buffer.from(chunks, "base64");
  return range(0, sums.length / SHA256_BYTES).map((chunk) =>
    sums.toString("hex", chunk * SHA256_BYTES, (chunk + 1) * SHA256_BYTES),
  );
}

/** Copies the chunks that this disk has already into the files that need them, and takes those out of their runs. */
export async function reuseChunks(requests: DiskRequest[], sources: ChunkSource[]): Promise<void> {
  const places = new Map(
    sources.flatMap((source) => chunksOf(source).map((sum, at) => [sum, { ...source, offset: at * CHUNK_BYTES }])),
  );
  if (places.size === 0) return;
  const buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
  const readChunk: ReadChunk = async (sum, length) => {
    const place = places.get(sum);
    if (!place) return undefined;
    // The source may have been changed or evicted since.
    const bytes = await readFrom(place.location, buffer.subarray(0, length), place.offset).catch(() => undefined);
    return bytes && place.isUntrusted && createHash("sha256").update(bytes).digest("hex") !== sum ? undefined : bytes;
  };
  for (const request of requests.filter(({ file }) => file.chunks)) {
    const sink = fileSink(request.location);
    request.runs = await copyBlocks(request, sink, readChunk).finally(sink.close);
  }
}

/**
 * Takes out of the files' runs what their deltas can make from the bases among `sources`, of which the last is preferred.
 * Unchanged blocks are copied here, and the requests that it gives are for the others.
 */
export async function takeByDeltas(
  requests: DiskRequest[],
  sources: ChunkSource[],
  signal?: AbortSignal,
): Promise<FileRequest[]> {
  const byDigest = groupBy(sources, ({ digest }) => digest);
  const locate = (digest: string): string | undefined =>
    byDigest.get(digest)?.findLast(({ location }) => existsSync(location))?.location;
  const taken: FileRequest[] = [];
  for (const request of requests) {
    const { file, location, runs } = request;
    const delta = Delta.of(file, locate);
    if (!delta) continue;
    const copying = fileSink(location);
    const blockSums = Buffer.from(file.crc32, "base64");
    const write: Sink["write"] = (bytes, position) => {
      signal?.throwIfAborted();
      return copying.write(bytes, position);
    };
    const { coded, rest } = await delta.copyUnchanged(runs, blockSums, write).finally(copying.close);
    request.runs = rest;
    // The reading threads know no bases, so this sink is not shared with them.
    taken.push({ file, runs: coded, sink: { ...fileSink(location), share: undefined }, delta });
  }
  return taken;
}

/** Writes each requested block that a local chunk has right, and gives the runs that are left. */
async function copyBlocks({ file, runs }: FileRequest, sink: Sink, readChunk: ReadChunk): Promise<Run[]> {
  const [sums, blockSums] = [chunksOf(file), Buffer.from(file.crc32, "base64")];
  const wanted = runs.flatMap(({ from, to }) => range(from, to));
  const left: number[] = [];
  for (const [at, blocks] of groupBy(wanted, (block) => Math.floor((block * BLOCK_BYTES) / CHUNK_BYTES))) {
    const chunk = await readChunk(sums[at] ?? "", pieceOf(file.size, CHUNK_BYTES, at).length);
    for (const block of blocks) {
      const { offset, length } = pieceOf(file.size, BLOCK_BYTES, block);
      const bytes = chunk?.subarray(offset % CHUNK_BYTES, (offset % CHUNK_BYTES) + length);
      if (bytes?.length === length && isRightBlock(blockSums, block, bytes, fastCrc32)) await sink.write(bytes, offset);
      else left.push(block);
    }
  }
  return runsOf(left);
}
