import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { range } from "../../protocol/batches.ts";
import type { Run } from "../../protocol/runs.ts";
import type { PlanFile, Source } from "../../protocol/wire/plans.ts";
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
}

export interface ThreadWork {
  /** A span for a thread, if there is one that it can write. */
  take(): { span: Span; source: Source; location: string } | undefined;
  /** The thread has written the span up to `next`. */
  onEnd(span: Span, source: Source, next: number): void;
}

/** Each reads about 1 GB/s, and one core is left for the parent. */
const MOST_THREADS = Math.min(availableParallelism() - 1, 5);
/** So that one is read while the other's request is on its way. */
const SPANS_PER_THREAD = 2;

/**
 * More threads for a download whose own is the limit. They take only the easy work: after any fault or delay they
 * get no more, and the download deals with it as if they had never been.
 */
export class ReadingThreads {
  readonly #threads: Worker[] = [];
  #nextId = 0;
  #isRetired = false;

  constructor(private readonly work: ThreadWork) {}

  add(): void {
    if (this.#isRetired || this.#threads.length >= MOST_THREADS) return;
    const tasks = new Map<number, { span: Span; source: Source }>();
    const thread = new Worker(new URL("reading-thread.js", import.meta.url), { execArgv: [] });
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
    const end = ({ id, next }: ThreadResult): void => {
      const task = tasks.get(id);
      if (!task) return;
      tasks.delete(id);
      this.#isRetired ||= next < task.span.to;
      this.work.onEnd(task.span, task.source, next);
      give();
    };
    thread.on("online", () => range(0, SPANS_PER_THREAD).forEach(give)).on("message", end);
    thread.on("error", () => {
      this.#isRetired = true;
    });
    thread.on("exit", () => {
      for (const [id, { span }] of tasks) end({ id, next: span.from });
    });
    this.#threads.push(thread);
  }

  /** Afterwards no thread writes any more. */
  async stop(): Promise<void> {
    this.#isRetired = true;
    await Promise.all(this.#threads.map((thread) => thread.terminate()));
  }
}
