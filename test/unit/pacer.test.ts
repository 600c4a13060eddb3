import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { CHUNK_BYTES } from "../../protocol/checksums.ts";
import { Pacer } from "../../server/core/memory/pacer.ts";

/** A thread whose time passes only when the test says so, or in a pause, which counts as `pauseIs`. */
function paced(pauseIs = "idle") {
  const times = { active: 0, idle: 0 };
  const pause = async (ms) => {
    times[pauseIs] += ms;
  };
  const pacer = new Pacer(() => ({ ...times }), pause);
  const work = async (pieces, amount) => {
    for (const _ of range(0, pieces)) {
      await pacer.turn(amount);
      times.active += 2;
    }
  };
  return { times, pacer, work };
}

test("background work pauses only while resolves are arriving, and then leaves most of the thread idle", async () => {
  const { times, pacer, work } = paced();
  await work(100);
  expect(times.idle).toBe(0);

  pacer.noteResolve();
  await work(100);
  expect(times.idle).toBeGreaterThan(200);
  expect(times.idle).toBeLessThan(400);

  times.idle = 10_000;
  await work(100);
  expect(times.idle).toBe(10_000);
});

test("on a thread that is never idle it still goes on, with longer pauses after larger pieces", async () => {
  const msFor = async (amount) => {
    const { times, pacer, work } = paced("active");
    pacer.noteResolve();
    await work(11, amount);
    return times.active - 2;
  };
  expect([await msFor({}), await msFor({ bytes: CHUNK_BYTES }), await msFor({ files: 1000 })]).toEqual([50, 610, 550]);
});

test("transfers start in their order, and a quick call does not wait behind all of them", async () => {
  const { pacer } = paced();
  pacer.noteResolve();
  const started = [];
  const start = (name, amount) => pacer.turn(amount).then(() => started.push(name));
  await Promise.all([...range(0, 50).map((nth) => start(nth, { bytes: CHUNK_BYTES })), start("call")]);
  expect(started.indexOf("call")).toBeLessThan(2);
  expect(started.filter((name) => name !== "call")).toEqual(range(0, 50));
});
