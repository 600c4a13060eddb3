import { createHash } from "node:crypto";
import { type FileHandle, open } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { inParallel, range } from "../protocol/batches.ts";
import { type ByteRange, CHUNK_BYTES, chunkCount, digestOf, pieceOf, SHA256_BYTES } from "../protocol/checksums.ts";
import { sum } from "../protocol/quantities.ts";
import { HashingThread } from "./hashing-thread.ts";

export interface LocalFile {
  /** Its place on this machine. */
  location: string;
  size: number;
}

export interface Sums {
  digest: string;
  chunkSums: Buffer;
}

/** Each hashes over 1 GB/s, so this many outrun most disks. */
const MOST_THREADS = 6;
/** Starting a thread takes about as long as hashing this much. */
const BYTES_WORTH_A_THREAD = 48 * 2 ** 20;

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
  const worthwhile = Math.floor(sum(files, ({ size }) => size) / BYTES_WORTH_A_THREAD);
  const threads = range(0, Math.min(worthwhile, availableParallelism(), MOST_THREADS)).map(() => new HashingThread());
  try {
    // Two chunks for each thread, so that it never waits for its next.
    await inParallel(
      chunks(),
      Math.max(1, 2 * threads.length),
      async ([{ location, size, chunkSums }, chunk], lane) => {
        signal?.throwIfAborted();
        const bytes = pieceOf(size, CHUNK_BYTES, chunk);
        const hash = await (threads[lane % threads.length]?.hash(location, bytes) ?? hashHere(location, bytes));
        chunkSums.set(hash, chunk * SHA256_BYTES);
        onBytes(bytes.length);
      },
    );
  } finally {
    for (const thread of threads) thread.stop();
  }
  return summed.map((file) => ({ ...file, digest: digestOf(file.size, file.chunkSums) }));
}

async function hashHere(location: string, { offset, length }: ByteRange): Promise<Uint8Array> {
  const bytes = await withFile(location, (file) => readAt(file, Buffer.allocUnsafe(length), offset));
  return createHash("sha256").update(bytes).digest();
}
