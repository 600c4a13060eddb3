// Orders of events in which a repair or collection can go wrong.
import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { flipped, freezeAt } from "./actor.ts";
import { CONTENTS, contentIn, TIGHT_BYTES } from "./contents.ts";
import { addTightVolume, expectToRead, fileOf, ownWorld, placesOf } from "./scenes.ts";
import { HOUR, MINUTE } from "./world.ts";
import { begin, write } from "./writers.ts";

/** Spoils a copy and reports it. Gives the way to put its object right. */
async function corrupt(world, volume, content) {
  const copy = (await world.copies()).find((each) => each.volume === volume && contentIn(each) === content);
  writeFileSync(fileOf(world, copy), flipped(CONTENTS[content].bytes));
  await world.ok("POST", `/copies/${copy.id}/reports`, { block: 0 });
  return () => writeFileSync(fileOf(world, copy), CONTENTS[content].bytes);
}

async function withModelIn(regions, volume = "global") {
  const world = await ownWorld();
  await addTightVolume(world);
  await write(world, { model: "model", volume }, { a: 0 });
  await world.ok("PUT", "/endpoints/chat", { models: ["model"], regions });
  await world.work();
  return world;
}

test("a bad replica that becomes a home copy while it is being checked is restored as one", async () => {
  const world = await withModelIn(["eu-1"]);
  await corrupt(world, "tight", 0);
  const checker = await world.runner(["recheck"], freezeAt(/^begin$/));
  await checker.frozen;
  await write(world, { volume: "tight" }, { own: 0 });
  await checker.wake();
  await world.settle();
  expect(await placesOf(world, 0)).toEqual(["global home ready", "tight home ready"]);
});

test("a fill that replaces a damaged home copy before the restore does is the home copy", async () => {
  const world = await withModelIn(["eu-1", "us-1"], "tight");
  await corrupt(world, "tight", 0);
  await world.work("recheck");
  await world.call("POST", "/endpoints/chat/resolve", { region: "eu-1" });
  await world.work("fill", "verify");
  expect(await placesOf(world, 0)).toEqual(["tight home ready", "us-1-standard replica ready"]);
});

test("a scrub that read a copy before it went bad does not put it back in service", async () => {
  const world = await withModelIn(["eu-1"]);
  await world.pass(8 * 24 * HOUR);
  await world.sql`update jobs set due_at = now() + interval '1 minute' where task = 'scrub' and store <> 'global'`;
  const scrubber = await world.runner(["scrub"], freezeAt(/^begin$/));
  await scrubber.frozen;
  await corrupt(world, "global", 0);
  await world.work("recheck");
  await scrubber.wake();
  await world.settle();
  await expectToRead(world, "model", { a: 0 });
});

test("a damaged copy that is whole again waits for room, if its own has been taken", async () => {
  const world = await withModelIn([], "tight");
  const mend = await corrupt(world, "tight", 0);
  await world.work("recheck");
  await write(world, { volume: "tight" }, { a: 1, b: 2, c: 3, d: 4 });
  mend();
  await world.work("restore");
  expect((await world.ok("GET", "/volumes/tight")).usedBytes).toBeLessThanOrEqual(TIGHT_BYTES);
  await world.ok("POST", "/volumes/tight/deletions", { files: [{ path: "a" }] });
  await world.pass(MINUTE);
  await world.work("restore");
  await expectToRead(world, "model", { a: 0 });
});

async function purgeModel(world) {
  await world.ok("DELETE", "/endpoints/chat");
  await world.ok("DELETE", "/models/model");
  await world.pass(3 * HOUR);
  await world.collect().done;
}

test("a replica that only an open write referenced is collected once that has committed", async () => {
  const world = await withModelIn(["eu-1"]);
  const writer = await begin(world, { volume: "global" }, { own: 0 });
  await purgeModel(world);
  await writer.finish();
  await world.collect().done;
  expect(await placesOf(world, 0)).toEqual(["global home ready"]);
});

test("a replica whose fill was queued before its version was purged is collected", async () => {
  const world = await withModelIn([]);
  await write(world, { volume: "global" }, { own: 0 });
  await world.ok("PUT", "/endpoints/chat", { regions: ["eu-1"], lazy: true });
  await world.ok("POST", "/endpoints/chat/resolve", { region: "eu-1" });
  await purgeModel(world);
  await world.work("fill", "verify");
  await world.collect().done;
  expect(await placesOf(world, 0)).toEqual(["global home ready"]);
});

test("collection spares the last good copy of a file whose home copy is damaged", async () => {
  const world = await withModelIn(["eu-1"]);
  await write(world, { volume: "global" }, { own: 0 });
  await corrupt(world, "global", 0);
  await world.work("recheck");
  await purgeModel(world);
  await world.settle();
  await world.collect().done;
  expect(await placesOf(world, 0)).toEqual(["global home ready"]);
});

test("a store that fails to delete loses no row, and the object goes once the store is back", async () => {
  const world = await withModelIn([]);
  await purgeModel(world);
  await world.pass(3 * HOUR);
  const states = async () => (await world.copies()).map(({ state }) => state);
  for (const _ of world.ctx.stores)
    await (await world.runner(["delete"], ({ text }) => (text === "global delete" ? "before" : undefined))).done;
  expect(await states()).toEqual(["deleting"]);
  await world.settle();
  expect(await states()).toEqual([]);
});
