import { once } from "node:events";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { range } from "../../../protocol/batches.ts";
import type { Run } from "../../../protocol/checksums.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { firstGiven } from "../settings.ts";
import type { Span } from "./spans.ts";

export interface ThreadTask extends Run {
  id: number;
  location: string;
  file: PlanFile;
  source: Source;
}

/** `next` is the first block that the thread has not written. */
export interface ThreadResult {
  id: number;
  next: number;
  /** Why it got no further. */
  failure?: string;
}

export interface ThreadWork {
  /** A span for a thread, if there is one that it can write. */
  take(): { span: Span; source: Source; location: string } | undefined;
  /** The thread has written the span up to `next`. */
  onEnd(span: Span, source: Source, next: number): void;
  /** Told of the first failure, after which the threads get no more work. */
  onFailure(reason: string): void;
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
 * More threads for a download whose own is the limit. They take only the easy work: after any fault or delay they
 * get no more, and the download says so and reads the rest itself.
 */
export class ReadingThreads {
  readonly #threads: Worker[] = [];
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
      this.#employ(thread);
      await once(thread, "online");
    } catch (error) {
      this.#fail(messageOf(error));
    }
  }

  #fail(reason: string): void {
    if (!this.#isRetired) this.work.onFailure(reason);
    this.#isRetired = true;
  }

  #employ(thread: Worker): void {
    const tasks = new Map<number, { span: Span; source: Source }>();
    const give = (): void => {
      const taken = this.#isRetired ? undefined : this.work.take();
      if (!taken) return;
      const { span, source, location } = taken;
      const id = this.#nextId++;
      tasks.set(id, taken);
      thread.postMessage({
        id,
        location,
        source,
        file: span.item.file,
        from: span.from,
        to: span.to,
      } satisfies ThreadTask);
    };
    const end = ({ id, next, failure = "" }: ThreadResult): void => {
      const task = tasks.get(id);
      if (!task) return;
      tasks.delete(id);
      if (next < task.span.to) this.#fail(`on ${JSON.stringify(task.span.item.file.path)}, ${failure}`);
      this.work.onEnd(task.span, task.source, next);
      give();
    };
    thread.on("online", () => range(0, SPANS_PER_THREAD).forEach(give)).on("message", end);
    thread.on("error", (error) => this.#fail(messageOf(error)));
    thread.on("exit", (code) => {
      this.#fail(`it ended with code ${code}`);
      for (const [id, { span }] of tasks) end({ id, next: span.from });
    });
  }

  /** Afterwards no thread writes any more. */
  async stop(): Promise<void> {
    this.#isRetired = true;
    await Promise.all(this.#threads.map((thread) => thread.terminate()));
  }
}
