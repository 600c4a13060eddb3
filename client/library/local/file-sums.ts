import { createHash } from "node:crypto";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { inParallel, range } from "../../../protocol/batches.ts";
import {
  type ByteRange,
  CHUNK_BYTES,
  chunkCount,
  digestOf,
  pieceOf,
  SHA256_BYTES,
} from "../../../protocol/checksums.ts";
import { sum } from "../../../protocol/quantities.ts";
import { readAt, withFile } from "./disk.ts";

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
/** A thread costs about 80 ms of the processor, and this much keeps it busy for twice that. */
const BYTES_WORTH_A_THREAD = 192 * 2 ** 20;
/** Small enough to be hashed while it is still in the processor's cache. */
const PIECE_BYTES = 256 * 1024;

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
  const piece = Buffer.allocUnsafeSlow(PIECE_BYTES);
  try {
    // Two chunks for each thread, so that it never waits for its next.
    await inParallel(
      chunks(),
      Math.max(1, 2 * threads.length),
      async ([{ location, size, chunkSums }, chunk], lane) => {
        signal?.throwIfAborted();
        const bytes = pieceOf(size, CHUNK_BYTES, chunk);
        const hash = await (threads[lane % threads.length]?.hash(location, bytes) ?? hashHere(location, bytes, piece));
        chunkSums.set(hash, chunk * SHA256_BYTES);
        onBytes(bytes.length);
      },
    );
  } finally {
    for (const thread of threads) thread.stop();
  }
  return summed.map((file) => ({ ...file, digest: digestOf(file.size, file.chunkSums) }));
}

function hashHere(location: string, { offset, length }: ByteRange, piece: Buffer): Promise<Uint8Array> {
  return withFile(location, async (file) => {
    const hash = createHash("sha256");
    for (let done = 0; done < length; done += piece.length)
      hash.update(await readAt(file, piece.subarray(0, length - done), offset + done));
    return hash.digest();
  });
}

type Request = ByteRange & { location: string };
type Answer = Uint8Array | Error;

/** The thread's whole program. It is sent as text, so that it needs no file of its own, and so it imports nothing. */
function hashRequests(): void {
  const { parentPort } = process.getBuiltinModule("node:worker_threads");
  const { createHash } = process.getBuiltinModule("node:crypto");
  const { closeSync, openSync, readSync } = process.getBuiltinModule("node:fs");
  // Small enough to be hashed while it is still in the processor's cache.
  const buffer = new Uint8Array(256 * 1024);
  parentPort?.on("message", ({ location, offset, length }: Request) => {
    let file: number | undefined;
    try {
      file = openSync(location, "r");
      const hash = createHash("sha256");
      for (let done = 0, read = -1; done < length && read !== 0; done += read) {
        read = readSync(file, buffer, 0, Math.min(buffer.length, length - done), offset + done);
        hash.update(buffer.subarray(0, read));
      }
      parentPort.postMessage(hash.digest());
    } catch (error) {
      parentPort.postMessage(error);
    } finally {
      if (file !== undefined) closeSync(file);
    }
  });
}

/** Takes SHA-256 of ranges of files on another core. WebCrypto would too, but it copies its input first. */
export class HashingThread {
  readonly #thread = new Worker(`(${hashRequests})()`, { eval: true, execArgv: [], env: {} });
  /** The thread answers in order. */
  readonly #waiting: ((answer: Answer) => void)[] = [];

  constructor() {
    this.#thread.on("message", (answer: Answer) => this.#waiting.shift()?.(answer));
    this.#thread.on("error", (error: Error) => {
      for (const settle of this.#waiting.splice(0)) settle(error);
    });
  }

  hash(location: string, range: ByteRange): Promise<Uint8Array> {
    this.#thread.postMessage({ location, ...range } satisfies Request);
    return new Promise((resolve, reject) => {
      this.#waiting.push((answer) => (ArrayBuffer.isView(answer) ? resolve(answer) : reject(answer)));
    });
  }

  stop(): void {
    void this.#thread.terminate();
  }
}
