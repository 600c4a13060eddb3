/** Cuts `items` into runs of at most `size`. */
export function inPages<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, page) =>
    items.slice(page * size, (page + 1) * size),
  );
}

/** Cuts `items` into runs of at most `most.count` items and `most.weight` in all. An overweight item goes alone. */
export function inBatches<T>(
  items: Iterable<T>,
  weigh: (item: T) => number,
  most: { count: number; weight: number },
): T[][] {
  const batches: T[][] = [];
  let weight = 0;
  for (const item of items) {
    const last = batches.at(-1);
    weight += weigh(item);
    if (last && last.length < most.count && weight <= most.weight) {
      last.push(item);
    } else {
      batches.push([item]);
      weight = weigh(item);
    }
  }
  return batches;
}

export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, [T, ...T[]]> {
  const groups = new Map<K, [T, ...T[]]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group) group.push(item);
    else groups.set(keyOf(item), [item]);
  }
  return groups;
}

/**
 * Calls `work` on each item, `lanes` at a time. After a failure it starts nothing new, and throws only once the calls
 * in progress have ended, so that the caller may close what they use.
 */
export async function inParallel<T>(
  items: Iterable<T>,
  lanes: number,
  work: (item: T, lane: number) => Promise<void>,
): Promise<void> {
  const queue = items[Symbol.iterator]();
  const failures: unknown[] = [];
  const runLane = async (_: unknown, lane: number): Promise<void> => {
    while (failures.length === 0) {
      const next = queue.next();
      if (next.done) return;
      await work(next.value, lane).catch((error: unknown) => failures.push(error));
    }
  };
  await Promise.all(Array.from({ length: lanes }, runLane));
  if (failures.length > 0) throw failures[0];
}

/** The integers from `from` up to, and without, `to`. */
export function range(from: number, to: number): number[] {
  return Array.from({ length: Math.max(0, to - from) }, (_, step) => from + step);
}
