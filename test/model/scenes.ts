// What the forced races and the repairs are set up and judged with.
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { objectKey } from "../../server/core/copies/copies.ts";
import { until } from "../support/processes.ts";
import { CONTENTS, contentIn, TIGHT_BYTES } from "./contents.ts";
import { World } from "./world.ts";

/** A world for one test, which must end sound. */
export async function ownWorld(options) {
  const world = await World.start(options);
  onTestFinished(async () => {
    try {
      await world.settle(2);
      expect([world.breaches, await world.findings()]).toEqual([[], []]);
    } finally {
      await world.stop();
    }
  }, 60_000);
  return world;
}

export function addTightVolume(world) {
  return world.ok("POST", "/volumes", { kind: "network", name: "tight", region: "eu-1", size: TIGHT_BYTES });
}

/** The copies of a content that are not awaiting deletion, each as "VOLUME ROLE STATE". */
export async function placesOf(world, content) {
  const copies = (await world.copies()).filter((copy) => contentIn(copy) === content && copy.state !== "deleting");
  return copies.map(({ volume, role, state }) => `${volume} ${role} ${state}`).sort();
}

export function fileOf(world, { store, id }) {
  return fileURLToPath(`${world.tables.stores[store].url}/${objectKey(id)}`);
}

export async function expectToRead(world, ref, files) {
  const plan = await world.ok("POST", `/models/${ref}/resolve`, {});
  expect(plan.files.map(({ path }) => path)).toEqual(Object.keys(files));
  for (const { path, sources } of plan.files)
    expect((await world.fetch(sources[0].url))?.equals(CONTENTS[files[path]].bytes), `the bytes of ${path}`).toBe(true);
}

/** Where another actor's turn can matter: around a transaction, before a lock, and before a call to a store. */
export const isTurningPoint = ({ kind, text }) =>
  kind === "store" || /^(begin|commit)$|\bfor (share|update|no key update)\b/.test(text);

/**
 * Plays a scene once for each point of one actor's work, with the actor frozen just there. The scene starts the actor
 * with the fault that it is given. It ends when the actor has run through with no such point left.
 */
export async function atEachPoint(world, scene, isPoint = isTurningPoint) {
  for (let point = 0, hasFrozen = true; hasFrozen; point++) {
    let [passed, where] = [0, "its end"];
    hasFrozen = false;
    await world.startAfresh();
    await scene((call) => {
      if (!isPoint(call) || passed++ !== point) return undefined;
      [hasFrozen, where] = [true, call.text];
      return "freeze";
    }).catch((error) => {
      error.message = `Frozen at point ${point}, before ${where}\n${error.message}`;
      throw error;
    });
  }
}

/** Runs `first` until it freezes, then `second` until it ends or waits for a lock, and then both. Gives their results. */
export async function race(world, first, startSecond) {
  await world.turnOf(first);
  let hasEnded = false;
  const second = startSecond().finally(() => {
    hasEnded = true;
  });
  const waiting = () =>
    world.sql`select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`;
  await Promise.race([second, until("it ends or waits", async () => hasEnded || (await waiting()).length > 0)]);
  return Promise.all([first.wake(), second]);
}

/** `race` between two named actors, of which `frozen` goes first. Each is started with a fault, or with none. */
export async function raceOf(world, actors, frozen, faultAt) {
  const other = Object.keys(actors).find((name) => name !== frozen);
  const results = await race(world, await actors[frozen](faultAt), async () => (await actors[other]()).done);
  return { [frozen]: results[0], [other]: results[1] };
}
