import { once } from "node:events";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { range } from "../../../protocol/batches.ts";
import type { Run } from "../../../protocol/checksums.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { firstGiven } from "../settings.ts";
import type { KnownPiece, Span } from "./spans.ts";
import type { Target } from "./targets.ts";

export interface ThreadTask extends Run {
  id: number;
  location: string;
  file: PlanFile;
  source: Source;
  isCompact: boolean;
  piece?: KnownPiece;
}

/** `next` is the first block that the thread has not written. */
export interface ThreadResult {
  id: number;
  next: number;
  /** Bytes on the wire. */
  received: number;
  /** Why it got no further. */
  failure?: string;
}

export interface Assignment {
  span: Span;
  target: Target;
  location: string;
}

/** The download's side of its threads. */
interface ThreadWork {
  take(): Assignment | undefined;
  /** The thread has written the span up to `next`. */
  onEnd(assignment: Assignment, next: number, received: number): void;
  onNote?(note: string): void;
}

/** Each reads about 1 GB/s, and one core is left for the parent. */
const MOST_THREADS = Math.min(availableParallelism() - 1, 5);
/** So that one is read while the other's request is on its way. */
const SPANS_PER_THREAD = 2;

/** Threads cost memory, and no link needs more. */
const MOST_THREADS_ASKED = 16;

/** The number of reading threads that the environment fixes, if it does. */
export function threadsFrom(environment: NodeJS.ProcessEnv): number | undefined {
  const text = firstGiven(environment.WARMSTART_THREADS);
  if (text === undefined) return undefined;
  if (/^\d+$/.test(text) && Number(text) <= MOST_THREADS_ASKED) return Number(text);
  throw new WarmstartError(
    "invalid",
    `WARMSTART_THREADS is ${JSON.stringify(text)}.`,
    `Give a number from 0 to ${MOST_THREADS_ASKED}, or unset it.`,
  );
}

/**
 * Extra threads, for a link that is faster than the main thread can read. They never retry: after any fault or delay
 * they all get no more work, and the main thread reads the rest.
 */
export class ReadingThreads {
  readonly #threads: Worker[] = [];
  /** For each thread that has started: gives it work, if it has room for any. */
  readonly #topUps: (() => void)[] = [];
  #nextId = 0;
  #isRetired = false;

  constructor(
    private readonly work: ThreadWork,
    private readonly most = MOST_THREADS,
  ) {}

  /** Starts one more, if there is room for it. Settles once it has its first work, or has failed. */
  async add(): Promise<void> {
    if (this.#isRetired || this.#threads.length >= this.most) return;
    try {
      const thread = new Worker(new URL("reading-thread.js", import.meta.url), { execArgv: [] });
      this.#threads.push(thread);
      this.#keepBusy(thread);
      await once(thread, "online");
    } catch (error) {
      this.#fail(messageOf(error));
    }
  }

  /** There is new work, for threads that had run out of it. */
  wake(): void {
    for (const topUp of this.#topUps) topUp();
  }

  #fail(reason: string): void {
    const note = `A reading thread failed: ${reason}. The download goes on without reading threads.`;
    if (!this.#isRetired) this.work.onNote?.(note);
    this.#isRetired = true;
  }

  #keepBusy(thread: Worker): void {
    const tasks = new Map<number, Assignment>();
    const give = (): void => {
      const taken = this.#isRetired ? undefined : this.work.take();
      if (!taken) return;
      const { span, target, location } = taken;
      const id = this.#nextId++;
      tasks.set(id, taken);
      const { from, to, item } = span;
      const [{ source, piece }, isCompact] = [target, target.index !== undefined];
      thread.postMessage({ id, location, source, isCompact, piece, file: item.file, from, to } satisfies ThreadTask);
    };
    const end = ({ id, next, received, failure = "" }: ThreadResult): void => {
      const task = tasks.get(id);
      if (!task) return;
      tasks.delete(id);
      if (next < task.span.to) this.#fail(`on ${JSON.stringify(task.span.item.file.path)}, ${failure}`);
      this.work.onEnd(task, next, received);
      give();
    };
    const topUp = (): void => range(tasks.size, SPANS_PER_THREAD).forEach(give);
    thread.on("message", end).on("online", () => {
      this.#topUps.push(topUp);
      topUp();
    });
    thread.on("error", (error) => this.#fail(messageOf(error)));
    thread.on("exit", (code) => {
      this.#fail(`it ended with code ${code}`);
      for (const [id, { span }] of tasks) end({ id, next: span.from, received: 0 });
    });
  }

  /** Afterwards no thread writes any more. */
  async stop(): Promise<void> {
    this.#isRetired = true;
    await Promise.all(this.#threads.map((thread) => thread.terminate()));
  }
}
