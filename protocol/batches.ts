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

/** Gives the result of `work` on each item, in order, with up to `lanes` calls in progress. It ends only once they have. */
export async function* mapInOrder<T, U>(
  items: AsyncIterable<T>,
  lanes: number,
  work: (item: T, nth: number) => Promise<U>,
): AsyncGenerator<U> {
  const started: Promise<U>[] = [];
  let nth = 0;
  try {
    for await (const item of items) {
      const result = work(item, nth++);
      // A failure is thrown in its turn, and must not count as unhandled until then.
      result.catch(() => {});
      if (started.push(result) >= lanes) yield* started.splice(0, 1);
    }
    yield* started;
  } finally {
    await Promise.allSettled(started);
  }
}

/** Copies a stream into the buffers that it is given, and gives each back when it is full. The last has what is left. */
export async function* intoBuffers(
  pieces: AsyncIterable<Uint8Array>,
  bufferFor: (nth: number) => Buffer,
): AsyncGenerator<Buffer> {
  let buffer: Buffer | undefined;
  let [nth, filled] = [0, 0];
  for await (const piece of pieces) {
    for (let rest = piece; rest.length > 0; ) {
      buffer ??= bufferFor(nth++);
      const taken = rest.subarray(0, buffer.length - filled);
      buffer.set(taken, filled);
      filled += taken.length;
      rest = rest.subarray(taken.length);
      if (filled < buffer.length) continue;
      yield buffer;
      [buffer, filled] = [undefined, 0];
    }
  }
  if (buffer) yield buffer.subarray(0, filled);
}

/**
 * Gives the same few buffers in turn, for `mapInOrder` with as many lanes. With a new one for each item, V8 would spend
 * more time on collecting them than the work takes.
 */
export function bufferRing(count: number, bytes: number): (nth: number) => Buffer {
  const buffers: Buffer[] = [];
  return (nth) => (buffers[nth % count] ??= Buffer.allocUnsafeSlow(bytes));
}

/** The integers from `from` up to, and without, `to`. */
export function range(from: number, to: number): number[] {
  return Array.from({ length: Math.max(0, to - from) }, (_, step) => from + step);
}
