import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { inParallel, range } from "../../protocol/batches.ts";
import { createBucket } from "../../test/support/servers.ts";
import { asTimes, atMost, type Contestant, type Finding, race, type Settings, seconds } from "./measure.ts";
import type { Rig } from "./rig.ts";

const REGIONS = ["eu-1", "us-1"];
const FILE_BYTES = 3000;
const [FEW, SOME, MANY] = [20, 200, 1000];

/** A service whose endpoints all follow one tag. A run changes a file, and times `publish --wait`. */
async function withFollowers(rig: Rig, count: number): Promise<Contestant> {
  const stores: Record<string, Record<string, string>> = { global: rig.storeAt(await createBucket(rig.minio)) };
  for (const region of REGIONS) stores[region] = { ...rig.storeAt(await createBucket(rig.minio)), region };
  const { client, cli } = await rig.serveStores(stores, await rig.newEnvironment());
  const source = join(rig.folder, `model-${count}`);
  await mkdir(source);
  const write = (name: string): Promise<void> =>
    writeFile(join(source, name), crypto.getRandomValues(new Uint8Array(FILE_BYTES)));
  await Promise.all(["kept", "changed"].map(write));
  await client.publish(source, "model");
  await inParallel(range(0, count), 4, async (at) => {
    const endpoint = `endpoint-${at}`;
    const { release } = await client.deploy(endpoint, { models: ["model"], regions: REGIONS });
    await client.wait({ endpoint, release });
  });
  return async () => {
    await write("changed");
    return seconds(() => cli(["publish", source, "model", "--wait"]));
  };
}

export async function switchOfFollowers(rig: Rig, { runs }: Settings): Promise<Finding[]> {
  const contestants: Record<string, Contestant> = {};
  for (const count of [FEW, SOME, MANY]) contestants[count] = await withFollowers(rig, count);
  const median = await race("publish --wait with so many followers, seconds", runs, contestants);
  const growth = (from: number, to: number): Finding => {
    const [before, after] = [median(String(from)), median(String(to))];
    const name = `${to} endpoints (${after.toFixed(1)} s), to ${from} (${before.toFixed(1)} s)`;
    return atMost(name, after / before, to / from, asTimes);
  };
  return [growth(FEW, SOME), growth(SOME, MANY)];
}
