import pLimit from "p-limit";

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

  /** `work` gives its results by the place of their items, and leaves out the items that have none. */
  async run(item: Item, work: (items: Item[]) => Promise<Map<number, Result>>): Promise<Result | undefined> {
    if (!this.#open || this.#open.items.length === MOST_ITEMS) {
      const items: Item[] = [];
      const start = (): Promise<Map<number, Result>> => {
        if (this.#open?.items === items) this.#open = undefined;
        return work(items);
      };
      this.#open = { items, results: this.#limit(start) };
    }
    const { items, results } = this.#open;
    const place = items.push(item) - 1;
    return (await results).get(place);
  }
}
