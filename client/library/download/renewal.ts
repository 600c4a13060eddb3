import { codeOf } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import type { PlanFile } from "../../../protocol/wire/plans.ts";
import type { Item } from "./spans.ts";

/** Gets new sources for these paths, from the same release. */
export type Renew = (paths: string[], signal: AbortSignal) => Promise<PlanFile[]>;

/** How often a download asks whether the region's replica has become ready. */
const LOOK_FOR_REPLICA_MS = 2000;

/** Keeps the sources of a download fresh. It goes by the stores' answers and never by the clock, which may be wrong. */
export class Renewal {
  #unfinished: Item[];
  #running: Promise<void> | undefined;
  #lookedAt = performance.now();

  constructor(
    items: readonly Item[],
    private readonly renew: Renew,
    private readonly signal: AbortSignal,
  ) {
    this.#unfinished = items.toSorted((a, b) => a.blocksLeft - b.blocksLeft);
  }

  /** Renews this file and those that come next, in one request that all who need it share. */
  async refresh(item: Item): Promise<void> {
    const stale = item.file;
    await this.#running;
    if (item.file !== stale) return;
    this.#running ??= this.#request(item).finally(() => {
      this.#running = undefined;
    });
    await this.#running;
  }

  /** Moves a long download over to the region's replica once there is one. If that fails, it stays where it is. */
  lookForReplicas(now: number): void {
    if (this.#running || now - this.#lookedAt < LOOK_FOR_REPLICA_MS) return;
    this.#lookedAt = now;
    const cold = this.#unfinished.find(({ file, blocksLeft }) => file.filling && blocksLeft > 0);
    if (cold) this.refresh(cold).catch(() => {});
  }

  async #request(first: Item): Promise<void> {
    this.#unfinished = this.#unfinished.filter(({ blocksLeft }) => blocksLeft > 0);
    const items = [...new Set([first, ...this.#unfinished.slice(0, PAGE_FILES - 1)])];
    try {
      const files = new Map(
        (
          await this.renew(
            items.map(({ file }) => file.path),
            this.signal,
          )
        ).map((file) => [file.path, file]),
      );
      for (const item of items) {
        const file = files.get(item.file.path);
        if (file?.digest === item.file.digest && file.sources.length > 0) item.file = file;
      }
    } catch (error) {
      // The old URLs may yet work, and the span's own count of failures bounds the wait.
      if (codeOf(error) !== "unavailable") throw error;
    }
  }
}
