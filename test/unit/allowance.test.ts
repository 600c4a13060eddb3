import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { Allowance } from "../../server/core/memory/memory.ts";
import { holds } from "../support/properties.ts";

const limits = [fc.integer({ min: 1, max: 50 }), fc.integer({ min: 1000, max: 3000 })];
const START = 1.8e12;

test("a key gets its whole burst at once, never more than its rate on top, and its turn when it was told", () => {
  holds(...limits, fc.array(fc.nat(40), { minLength: 200, maxLength: 400 }), (perSecond, burstMs, gaps) => {
    const allowance = new Allowance();
    const take = (now) => allowance.take(now, perSecond, burstMs);
    let [now, allowed] = [START, Math.floor((perSecond * burstMs) / 1000)];
    expect(range(0, allowed).filter(() => take(now) > 0)).toEqual([]);
    for (const gap of gaps) {
      now += gap;
      if (take(now) === 0) allowed++;
    }
    expect(allowed).toBeLessThanOrEqual((perSecond * (now - START + burstMs)) / 1000 + 1e-6);
    let waitMs = 0;
    while (waitMs === 0) waitMs = take(now);
    expect(take(now + Math.ceil(waitMs) + 1)).toBe(0);
  });
});

test("neither a clock that is set back nor a lowered limit locks a key out", () => {
  const allowance = new Allowance();
  for (const _ of range(0, 5000)) allowance.take(START, 5000, 1000);
  expect(allowance.take(START - 3600_000, 1, 1000)).toBe(1000);
  expect(allowance.take(START - 3599_000, 1, 1000)).toBe(0);
});
