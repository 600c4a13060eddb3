import pLimit from "p-limit";
import { sleep } from "../../../protocol/waiting.ts";

/** Several, so that one stalled connection does not hold up every request. Few, so that a crowd makes large batches. */
const RUNS_AT_ONCE = 3;
const MOST_ITEMS = 32;

/**
 * Lets different requests share a statement. A request waits only while all the runs are busy, and joins only a batch
 * that has yet to start, so no answer is older than its request.
 */
export class Batches<Item, Result> {
  readonly #limit = pLimit(RUNS_AT_ONCE);
  #open: { items: Item[]; results: Promise<Map<number, Result>> } | undefined;

  /** With `gatherMs`, each batch stays open that long, for requests that can wait and that come again and again. */
  constructor(private readonly gatherMs = 0) {}

  /** `work` gives its results by the place of their items, and leaves out the items that have none. */
  async run(item: Item, work: (items: Item[]) => Promise<Map<number, Result>>): Promise<Result | undefined> {
    if (!this.#open || this.#open.items.length === MOST_ITEMS) {
      const items: Item[] = [];
      const start = (): Promise<Map<number, Result>> => {
        if (this.#open?.items === items) this.#open = undefined;
        return work(items);
      };
      const run = (): Promise<Map<number, Result>> => this.#limit(start);
      this.#open = { items, results: this.gatherMs > 0 ? sleep(this.gatherMs).then(run) : run() };
    }
    const { items, results } = this.#open;
    const place = items.push(item) - 1;
    return (await results).get(place);
  }
}
