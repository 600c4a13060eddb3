import { setImmediate } from "node:timers/promises";

const SLICE_MS = 50;

/**
 * Does many small pieces of blocking work, such as calls to the filesystem, which cost several times as much through
 * the thread pool. Between slices the event loop runs, so that heartbeats go on.
 */
export async function inSlices<T>(items: Iterable<T>, work: (item: T) => unknown): Promise<void> {
  let endsAt = performance.now() + SLICE_MS;
  for (const item of items) {
    work(item);
    if (performance.now() < endsAt) continue;
    await setImmediate();
    endsAt = performance.now() + SLICE_MS;
  }
}
