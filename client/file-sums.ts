import { createHash, webcrypto } from "node:crypto";
import { type FileHandle, open } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { inParallel } from "../protocol/batches.ts";
import { CHUNK_BYTES, chunkCount, digestOf, pieceOf, SHA256_BYTES } from "../protocol/checksums.ts";

export interface LocalFile {
  /** Its place on this machine. */
  location: string;
  size: number;
}

export interface Sums {
  digest: string;
  chunkSums: Buffer;
}

/** Node's thread pool, which does the hashing, has four threads. */
const LANES = Math.min(4, availableParallelism() + 1);
/** Below this, hashing takes less time than handing it to a thread. */
const SMALL_BYTES = 64 * 1024;

/** Reads until the buffer is full or the file ends, and gives what was read. */
export async function readAt(file: FileHandle, buffer: Buffer, position: number): Promise<Buffer> {
  let filled = 0;
  while (filled < buffer.length) {
    const { bytesRead } = await file.read(buffer, filled, buffer.length - filled, position + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return buffer.subarray(0, filled);
}

export async function withFile<T>(location: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(location);
  return use(file).finally(() => file.close());
}

/** Takes the digests of files, with their chunks spread over the cores, so that one large file is as fast as many. */
export async function sumFiles<F extends LocalFile>(
  files: readonly F[],
  onBytes: (bytes: number) => void,
  signal?: AbortSignal,
): Promise<(F & Sums)[]> {
  const summed = files.map((file) => ({ ...file, chunkSums: Buffer.alloc(chunkCount(file.size) * SHA256_BYTES) }));
  function* chunks(): Generator<[(typeof summed)[number], number]> {
    for (const file of summed) for (let chunk = 0; chunk < chunkCount(file.size); chunk++) yield [file, chunk];
  }
  const buffers: Buffer[] = [];
  await inParallel(chunks(), LANES, async ([{ location, size, chunkSums }, chunk], lane) => {
    signal?.throwIfAborted();
    const { offset, length } = pieceOf(size, CHUNK_BYTES, chunk);
    const buffer = buffers[lane] ?? Buffer.allocUnsafeSlow(CHUNK_BYTES);
    buffers[lane] = buffer;
    const bytes = await withFile(location, (file) => readAt(file, buffer.subarray(0, length), offset));
    const hash =
      length < SMALL_BYTES
        ? createHash("sha256").update(bytes).digest()
        : new Uint8Array(await webcrypto.subtle.digest("SHA-256", bytes));
    chunkSums.set(hash, chunk * SHA256_BYTES);
    onBytes(length);
  });
  return summed.map((file) => ({ ...file, digest: digestOf(file.size, file.chunkSums) }));
}
