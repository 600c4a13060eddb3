import { once } from "node:events";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { range } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, CRC_BYTES, pieceOf } from "../../../protocol/checksums.ts";
import { type CodedBlock, type Method, needsReference } from "../../../protocol/compact/block-index.ts";
import { decodeBlock } from "../../../protocol/compact/decode.ts";
import { messageOf } from "../../../protocol/errors.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import type { Delta } from "./deltas.ts";
import { badBlock, Fault } from "./faults.ts";
import type { BlockPool } from "./sinks.ts";
import type { Item } from "./spans.ts";

/** A block for a decoder. `plain` is the pool's, and holds the reference if the method needs one. */
export interface Decoding {
  method: Method;
  coded: Uint8Array;
  plain: Uint8Array;
}

/** Decodes one block at a time, and gives its CRC32, or nothing if it cannot be decoded. */
type Lane = (job: Decoding) => Promise<number | undefined>;

/** Node inflates on this many threads of its own. */
const POOL_LANES = 4;
/** One for each core. Six decode about as much as the main thread can receive. */
const MOST_THREADS = Math.min(availableParallelism(), 6);
/** Enough blocks to keep a thread at work while the main one is busy with its sockets. */
const LANES_PER_THREAD = 4;
/** One read from a socket can bring dozens of blocks that are shorter than this, so they wait in buffers of their own size. */
const SHORT_BLOCK_BYTES = 32 * 1024;
const UNMATCHED = new Fault("unmatched", "its base has changed");
export const HAS_CORES_TO_SPARE = availableParallelism() > MOST_THREADS + 1;

export function codedBlockOf({ method, coded }: Decoding): CodedBlock {
  return { method, bytes: Buffer.from(coded.buffer, coded.byteOffset, coded.length) };
}

const inPool: Lane = (job) =>
  decodeBlock(codedBlockOf(job), job.plain).then(
    () => fastCrc32(job.plain),
    () => undefined,
  );

/**
 * Decodes and checks coded blocks. Node's thread pool costs nothing to start, but it only inflates, and leaves the rest to
 * the main thread. So under load the work moves to threads of our own.
 */
export class Decoders {
  /** The next to be used is the last. */
  readonly #free: Lane[] = range(0, POOL_LANES).map(() => inPool);
  readonly #waiting: ((lane: Lane) => void)[] = [];
  readonly #threads: Worker[] = [];
  #starting = 0;
  #isRetired = false;
  /** The blocks that it has been given so far. */
  given = 0;
  /** When a decoder last found nothing to do. */
  idleAt = 0;

  constructor(
    private readonly pool: BlockPool,
    private readonly whenDiskHasRoom: () => Promise<void>,
    private readonly onNote: ((note: string) => void) | undefined,
    private readonly mostThreads = MOST_THREADS,
  ) {}

  /** The blocks that wait for a decoder. */
  get backlog(): number {
    return this.#waiting.length;
  }

  get hasThreads(): boolean {
    return this.#threads.length > 0;
  }

  /** More decoders may yet come. */
  get canGrow(): boolean {
    return !this.#isRetired && this.#threads.length - this.#starting < this.mostThreads;
  }

  /** Takes a block in a buffer of the pool, and gives the checked plain block in another, or else throws a `Fault`. */
  async decode(
    { file, blockSums }: Item,
    block: number,
    { method, bytes }: CodedBlock,
    delta?: Delta,
  ): Promise<Buffer> {
    this.given++;
    const coded = bytes.length < SHORT_BLOCK_BYTES ? new Uint8Array(bytes) : bytes;
    if (coded !== bytes) this.pool.giveBack(bytes);
    const lane = this.#free.pop() ?? (await new Promise<Lane>((resolve) => this.#waiting.push(resolve)));
    await this.whenDiskHasRoom();
    const plain = this.pool.borrow().subarray(0, pieceOf(file.size, BLOCK_BYTES, block).length);
    const hasReference = !delta || (await delta.readReference(block, plain));
    const crc = hasReference ? await lane({ method, coded, plain }) : undefined;
    this.#offer(lane);
    if (coded === bytes) this.pool.giveBack(bytes);
    if (crc === blockSums.readUInt32BE(block * CRC_BYTES)) return plain;
    this.pool.giveBack(plain);
    throw !hasReference || (crc !== undefined && needsReference(method)) ? UNMATCHED : badBlock(block);
  }

  #offer(lane: Lane): void {
    const isPoolReplaced = this.hasThreads && !this.canGrow && !this.#isRetired;
    if (lane === inPool && isPoolReplaced) return;
    const next = this.#waiting.shift();
    if (!next) this.idleAt = performance.now();
    if (next) next(lane);
    else if (lane === inPool) this.#free.unshift(lane);
    else this.#free.push(lane);
  }

  /** Starts one more thread, if there is room for it. Settles once that takes work, or has failed. */
  async add(): Promise<void> {
    if (this.#isRetired || this.#threads.length >= this.mostThreads) return;
    this.#starting++;
    try {
      const thread = new Worker(new URL("decoding-thread.js", import.meta.url), { execArgv: [] });
      this.#threads.push(thread);
      const lane = this.#laneOn(thread);
      await Promise.race([once(thread, "online"), once(thread, "exit")]);
      for (const _ of range(0, LANES_PER_THREAD)) this.#offer(lane);
    } catch (error) {
      this.#fail(messageOf(error));
    }
    this.#starting--;
  }

  #laneOn(thread: Worker): Lane {
    const sent: { job: Decoding; resolve(crc: number | undefined): void }[] = [];
    thread.on("message", (crc: number | undefined) => sent.shift()?.resolve(crc));
    thread.on("error", (error) => this.#fail(messageOf(error)));
    thread.on("exit", (code) => {
      this.#fail(`it ended with code ${code}`);
      for (const { job, resolve } of sent.splice(0)) void inPool(job).then(resolve);
    });
    return (job) => {
      if (this.#isRetired) return inPool(job);
      thread.postMessage(job);
      return new Promise((resolve) => sent.push({ job, resolve }));
    };
  }

  #fail(reason: string): void {
    const note = `A decoding thread failed: ${reason}. The download goes on without decoding threads.`;
    if (!this.#isRetired) this.onNote?.(note);
    this.#isRetired = true;
  }

  async stop(): Promise<void> {
    this.#isRetired = true;
    await Promise.all(this.#threads.map((thread) => thread.terminate()));
  }
}
