import { createHash } from "node:crypto";
import { on } from "node:events";
import { statSync } from "node:fs";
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
import { totalSize } from "../../../protocol/quantities.ts";
import { type Observer, track } from "../observer.ts";
import { inSlices, readAt, readSmall, withFile } from "./disk.ts";

type Request = ByteRange & { location: string };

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
export async function sumFiles<F extends { location: string; size: number }>(
  files: readonly F[],
  observer: Observer = {},
  task = "checking",
): Promise<(F & Sums)[]> {
  const advance = track(observer, task, totalSize(files));
  const summed = files.map((file) => ({ ...file, chunkSums: Buffer.alloc(chunkCount(file.size) * SHA256_BYTES) }));
  const [small, large] = [
    summed.filter(({ size }) => size <= PIECE_BYTES),
    summed.filter(({ size }) => size > PIECE_BYTES),
  ];
  const chunks = large.flatMap((file) => range(0, chunkCount(file.size)).map((chunk) => ({ file, chunk })));
  const worthwhile = Math.floor(totalSize(large) / BYTES_WORTH_A_THREAD);
  const threads = range(0, Math.min(worthwhile, availableParallelism(), MOST_THREADS)).map(() => new HashingThread());
  const piece = Buffer.allocUnsafeSlow(PIECE_BYTES);
  try {
    await inSlices(small, ({ location, size, chunkSums }) => {
      observer.signal?.throwIfAborted();
      if (size > 0)
        chunkSums.set(
          createHash("sha256")
            .update(readSmall(location, piece.subarray(0, size)))
            .digest(),
        );
      advance(size);
    });
    // Two chunks for each thread, so that it never waits for its next.
    await inParallel(chunks, Math.max(1, 2 * threads.length), async ({ file, chunk }, lane) => {
      observer.signal?.throwIfAborted();
      const request = { location: file.location, ...pieceOf(file.size, CHUNK_BYTES, chunk) };
      const hash = await (threads[lane % threads.length]?.hash(request) ?? hashHere(request, piece));
      file.chunkSums.set(hash, chunk * SHA256_BYTES);
      advance(request.length);
    });
  } finally {
    for (const thread of threads) thread.stop();
  }
  return summed.map((file) => ({ ...file, digest: digestOf(file.size, file.chunkSums) }));
}

/** The candidates whose location holds their file. Only those of the right size are read. */
export async function withRightContent<C extends { location: string; file: { size: number; digest?: string } }>(
  candidates: C[],
  observer?: Observer,
  task?: string,
): Promise<C[]> {
  const sized = candidates
    .filter(({ location, file }) => file.digest && hasSize(location, file.size))
    .map((candidate) => ({ candidate, location: candidate.location, size: candidate.file.size }));
  const summed = await sumFiles(sized, observer, task);
  return summed.flatMap(({ candidate, digest }) => (digest === candidate.file.digest ? [candidate] : []));
}

export function hasSize(location: string, size: number): boolean {
  const stats = statSync(location, { throwIfNoEntry: false });
  return stats?.isFile() === true && stats.size === size;
}

function hashHere({ location, offset, length }: Request, piece: Buffer): Promise<Uint8Array> {
  return withFile(location, async (file) => {
    const hash = createHash("sha256");
    for (let done = 0; done < length; done += piece.length)
      hash.update(await readAt(file, piece.subarray(0, length - done), offset + done));
    return hash.digest();
  });
}

/** A hashing thread's whole program. It is sent as text, to need no file of its own, so it cannot use this file's names. */
function hashRequests(): void {
  const { parentPort } = process.getBuiltinModule("node:worker_threads");
  const { createHash } = process.getBuiltinModule("node:crypto");
  const { closeSync, openSync, readSync } = process.getBuiltinModule("node:fs");
  // Small enough to be hashed while it is still in the processor's cache.
  const buffer = new Uint8Array(256 * 1024);
  parentPort?.on("message", ({ location, offset, length }: Request) => {
    const file = openSync(location, "r");
    const hash = createHash("sha256");
    for (let done = 0, read = -1; done < length && read !== 0; done += read) {
      read = readSync(file, buffer, 0, Math.min(buffer.length, length - done), offset + done);
      hash.update(buffer.subarray(0, read));
    }
    closeSync(file);
    parentPort.postMessage(hash.digest());
  });
}

/** Takes SHA-256 of ranges of files on another core. WebCrypto would too, but it copies its input first. */
class HashingThread {
  readonly #thread = new Worker(`(${hashRequests})()`, { eval: true, execArgv: [], env: {} });
  /** In the order of the requests. An error ends the thread, closes its files, and is thrown in place of an answer. */
  readonly #answers = on(this.#thread, "message");

  async hash(request: Request): Promise<Uint8Array> {
    this.#thread.postMessage(request);
    return (await this.#answers.next()).value[0];
  }

  stop(): void {
    void this.#thread.terminate();
  }
}
