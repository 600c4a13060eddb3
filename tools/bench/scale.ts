// Whether time grows with the size of an installation: its blobs, and the endpoints that follow a tag.

import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { inParallel, range } from "../../protocol/batches.ts";
import type { Caller } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { seedCrowd } from "../../test/support/crowd.ts";
import { CROWD_STEPS, measureStep } from "../../test/support/crowd-steps.ts";
import { createBucket } from "../../test/support/servers.ts";
import { asTimes, atMost, type Contestant, type Finding, race, seconds } from "./measure.ts";
import { type Case, deployAndWait, KEY, type Rig } from "./rig.ts";

const BLOBS = { small: 100_000, large: 1_000_000 };
/** A step takes milliseconds, so it is timed more often than the other cases. */
const RUNS = 31;
const REGIONS = ["eu-1", "us-1"];
const FILE_BYTES = 3000;
const [FEW, SOME, MANY] = [20, 200, 1000];

/** Times each step in a small installation and a large one, by turns. */
async function compareSteps(small: Context, large: Context): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const [name, step] of Object.entries(CROWD_STEPS)) {
    const contestant = (shared: Context, caller: Caller): Contestant => {
      // The process flushes its own memory by the clock, which would fall into other steps' times.
      const ctx = { ...shared, memory: new Memory() };
      let nth = 0;
      return async () => 1000 * (await measureStep(ctx, await step(ctx, caller, nth++), seconds));
    };
    const ms = await race(`${name}, ms`, RUNS, {
      small: contestant(small, await authenticate(small, KEY)),
      large: contestant(large, await authenticate(large, KEY)),
    });
    const times = `${ms("large").toFixed(1)} ms, to ${ms("small").toFixed(1)} at a tenth`;
    findings.push(atMost(`${name}: ${times}`, ms("large") / ms("small"), 2, asTimes));
  }
  return findings;
}

export const stepsAtScale: Case = async (rig) => {
  const seeded = async (blobs: number): ReturnType<Rig["startHere"]> => {
    const service = await rig.serve();
    // Its jobs would find that the objects are missing.
    await service.process.stop();
    await seedCrowd(service.environment.DATABASE_URL ?? "", blobs);
    return rig.startHere(service);
  };
  const [small, large] = [await seeded(BLOBS.small), await seeded(BLOBS.large)];
  return compareSteps(small.ctx, large.ctx).finally(() => Promise.all([small.stop(), large.stop()]));
};

/** A service whose endpoints all follow one tag. A run changes a file, and times `publish --wait`. */
async function withFollowers(rig: Rig, count: number): Promise<Contestant> {
  const stores: Record<string, Record<string, string>> = { global: rig.storeAt(await createBucket(rig.minio)) };
  for (const region of REGIONS) stores[region] = { ...rig.storeAt(await createBucket(rig.minio)), region };
  const service = await rig.serveStores(stores, await rig.newEnvironment());
  const source = rig.path(`model-${count}`);
  await mkdir(source);
  const write = (name: string): Promise<void> =>
    writeFile(join(source, name), crypto.getRandomValues(new Uint8Array(FILE_BYTES)));
  await Promise.all(["kept", "changed"].map(write));
  await service.client.publish(source, "model");
  const request = { models: ["model"], regions: REGIONS };
  await inParallel(range(0, count), 4, (at) => deployAndWait(service.client, `endpoint-${at}`, request));
  return async () => {
    await write("changed");
    return seconds(() => service.cli(["publish", source, "model", "--wait"]));
  };
}

export const switchOfFollowers: Case = async (rig, { runs }) => {
  const contestants: Record<string, Contestant> = {};
  for (const count of [FEW, SOME, MANY]) contestants[count] = await withFollowers(rig, count);
  const median = await race("publish --wait with so many followers, seconds", runs, contestants);
  const growth = (from: number, to: number): Finding => {
    const [before, after] = [median(String(from)), median(String(to))];
    const name = `${to} endpoints (${after.toFixed(1)} s), to ${from} (${before.toFixed(1)} s)`;
    return atMost(name, after / before, to / from, asTimes);
  };
  return [growth(FEW, SOME), growth(SOME, MANY)];
};
