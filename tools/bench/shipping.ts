// An installation that ships a new version across the far link. The service and its runner are beside the home store,
// and the region's runner and the workers are on the other side.

import { rm } from "node:fs/promises";
import { type Running, succeed, until } from "../../test/support/processes.ts";
import { createBucket } from "../../test/support/servers.ts";
import { pullWith } from "./contestants.ts";
import { seconds, type Traffic } from "./measure.ts";
import { deployAndWait, type Rig, type Service } from "./rig.ts";

const REGION = "eu-1";
/** Long enough for 2 GiB to cross a narrow link whole. */
const PATIENCE_MS = 600_000;

/** The folders of the live version and of the next one. */
export interface Versions {
  base: string;
  next: string;
}

/** Shares of the new version's bytes. */
export interface Moved {
  publish: number;
  region: number;
  /** By client. */
  workers: [string, number][];
  /** What a worker with an empty folder reads, in the compact form. */
  compactAlone: number;
}

export interface Race {
  client: string;
  /** Of the link, in bytes a second. */
  rate: number;
  /** The endpoint has no region, so the worker itself reads across the link. */
  isDirect: boolean;
  compact: boolean;
}

/** `regionUrl` is where the workers reach the region's store. */
async function withInstallation<T>(rig: Rig, regionUrl: string, work: (service: Service) => Promise<T>): Promise<T> {
  const [bucket, environment] = [await createBucket(rig.minio), await rig.newEnvironment()];
  const storesAt = (endpoint_url: string): object => ({
    global: { ...rig.storeAt(`${bucket}/global`), endpoint_url, public_url: rig.far },
    eu: { ...rig.storeAt(`${bucket}/eu`), region: REGION, public_url: regionUrl },
  });
  const service = await rig.serveStores(storesAt(rig.minio), environment);
  const inRegion = await rig.overFarLink(() => rig.serveStores(storesAt(rig.far), environment, "--region", REGION));
  try {
    return await work(service);
  } finally {
    for (const each of [service, inRegion]) await each.process.stop("SIGKILL");
    await rig.emptyBucket(bucket);
  }
}

async function requireSame(source: string, dir: string): Promise<void> {
  await succeed("diff", ["-rq", "-x.*", source, dir]);
}

/** The workers reach the region's store through the relay too, so that it counts their bytes. */
export function bytesMoved(rig: Rig, { base, next }: Versions, clients: string[]): Promise<Moved> {
  const measure = async (service: Service, takeTraffic: () => Promise<Traffic>): Promise<Moved> => {
    const { client } = service;
    const pull = (name: string): Promise<unknown> => pullWith(name, service, rig.path(name), "--region", REGION);
    await client.publish(base, "model");
    await deployAndWait(client, "bench", { models: ["model"], regions: [REGION] });
    for (const name of clients) await pull(name);
    const { bytes, bytesUploaded } = await client.publish(next, "model:next");
    const shareMoved = async (work: () => Promise<unknown>): Promise<number> => {
      await takeTraffic();
      await work();
      return (await takeTraffic()).bytes / bytes;
    };
    const region = await shareMoved(async () => {
      for (const rollout of (await client.tag("model:next", "main")).rollouts) await client.wait(rollout);
    });
    const workers: Moved["workers"] = [];
    for (const name of clients) {
      workers.push([name, await shareMoved(() => pull(name))]);
      await requireSame(next, rig.path(name));
      await rm(rig.path(name), { recursive: true });
    }
    const coldPull = ["pull", rig.path("cold"), "--endpoint", "bench", "--region", REGION];
    const compactAlone = await shareMoved(() => service.cli(coldPull, { WARMSTART_FORM: "compact" }));
    await rm(rig.path("cold"), { recursive: true });
    return { publish: bytesUploaded / bytes, region, workers, compactAlone };
  };
  return withInstallation(rig, rig.far, (service) => rig.overFarLink((takeTraffic) => measure(service, takeTraffic)));
}

/** From the tag's move until a `pull --follow` has handed the new release over. */
export function secondsToFollow(rig: Rig, { base, next }: Versions, race: Race): Promise<number> {
  const { client: name, rate, isDirect, compact } = race;
  const dir = rig.path("followed");
  const holds = (follower: Running, release: string): Promise<unknown> =>
    until(`the follower holds ${release}`, () => follower.output().includes(`"${release}"`), PATIENCE_MS);
  return withInstallation(rig, rig.minio, async (service) => {
    const { client } = service;
    const args = ["pull", dir, "--follow", "--endpoint", "bench", "--json", ...(isDirect ? [] : ["--region", REGION])];
    const follower = await rig.overFarLink(async () => {
      await client.publish(base, "model");
      await deployAndWait(client, "bench", { models: ["model"], regions: isDirect ? [] : [REGION], compact });
      const started = service.start(name, args);
      rig.cleanUps.push(() => started.stop("SIGKILL"));
      await holds(started, (await client.status("bench")).live.id);
      await client.publish(next, "model:next");
      return started;
    });
    const ship = async (): Promise<void> => {
      for (const { release } of (await client.tag("model:next", "main")).rollouts) await holds(follower, release);
    };
    const time = await rig.overFarLink(() => seconds(ship), 0, rate);
    await follower.stop();
    await requireSame(next, `${dir}/current`);
    await rm(dir, { recursive: true });
    return time;
  });
}
