import fc from "fast-check";
import { expect, test } from "vitest";
import { SpanQueue } from "../../client/library/download/spans.ts";
import { adapt, CONNECTIONS, FIRST_CONCURRENCY, isWorthTakingOver } from "../../client/library/download/tuning.ts";
import { range } from "../../protocol/batches.ts";
import { holds } from "../support/properties.ts";

/** The number of connections after six windows on a link with these limits. */
function settle(perConnection, link, window = {}) {
  let state = FIRST_CONCURRENCY;
  for (const _ of range(0, 6))
    state = adapt(state, { rate: Math.min(link, state.connections * perConnection), ...window }, 2);
  return state.connections;
}

test("connections grow until they about fill the link, and then stop growing", () => {
  holds(fc.integer({ min: 1, max: 100 }), fc.integer({ min: 1, max: 5000 }), (perConnection, link) => {
    const connections = settle(perConnection, link);
    // A doubling that gains less than 15% is taken back.
    const fillsIt = 1.15 * connections * perConnection >= link || connections === CONNECTIONS.most;
    return fillsIt && connections <= Math.max(2 * CONNECTIONS.first, (4 * link) / perConnection);
  });
});

test("connections do not grow while the machine is the limit, and shrink when a store asks", () => {
  expect(settle(1, 1000, { wasBusy: true })).toBe(CONNECTIONS.first);
  expect(settle(1, 1000, { wasThrottled: true })).toBe(CONNECTIONS.least);
});

test("a read is taken over when it is far behind, and never at the usual pace, when young, or nearly done", () => {
  const usual = { rate: 10_000, latencyMs: 40 };
  const slow = { ageMs: 1000, rate: 1000, bytesLeft: 4e6, bytesUnchecked: 5e5 };
  expect([slow, { ...slow, rate: 0 }].map((read) => isWorthTakingOver(read, usual))).toEqual([true, true]);
  expect(
    [
      { ...slow, ageMs: 100 },
      { ...slow, bytesLeft: 1e4 },
    ].map((read) => isWorthTakingOver(read, usual)),
  ).toEqual([false, false]);
  holds(
    fc.nat(32e6),
    fc.integer({ min: 5000, max: 50_000 }),
    (bytesLeft, rate) => !isWorthTakingOver({ ...slow, bytesLeft, rate }, usual),
  );
});

test("the queue hands out every block exactly once, whatever is put back", () => {
  const steps = fc.array(fc.record({ most: fc.integer({ min: 1, max: 9 }), putBack: fc.boolean() }));
  holds(fc.array(fc.integer({ min: 1, max: 30 })), steps, (sizes, steps) => {
    const items = sizes.map((to) => ({ runs: [{ from: 0, to }], blocksLeft: to, taken: [] }));
    const queue = new SpanQueue(items);
    while (queue.blocks > 0) {
      const { most = 4, putBack } = steps.pop() ?? {};
      const span = queue.take(most, 0);
      if (putBack) queue.putBack(span);
      else span.item.taken.push(...range(span.from, span.to));
    }
    expect(items.map(({ taken }) => taken.sort((a, b) => a - b))).toEqual(sizes.map((size) => range(0, size)));
    expect(queue.take(1, 0)).toBeUndefined();
  });
});
