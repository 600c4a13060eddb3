// One large fill, by one runner and by two. Each runner reaches the far link through a narrower one of its own.

import { rm } from "node:fs/promises";
import { range } from "../../protocol/batches.ts";
import { freePort, type Running } from "../../test/support/processes.ts";
import { createBucket } from "../../test/support/servers.ts";
import { asTimes, atLeast, atMost, FAR_LINK, type Traffic } from "./measure.ts";
import { type Case, deployAndWait, type Rig } from "./rig.ts";

const RUNNER_RATE = FAR_LINK.rate / 5;
const MOST_MIB = 512;

async function fillBy(rig: Rig, runners: number, source: string): Promise<Traffic & { modelBytes: number }> {
  const [bucket, environment] = [await createBucket(rig.minio), await rig.newEnvironment()];
  const storesAt = (endpoint_url: string): object => ({
    global: { ...rig.storeAt(`${bucket}/global`), endpoint_url },
    eu: { ...rig.storeAt(`${bucket}/eu`), region: "eu-1" },
  });
  const publisher = await rig.serveStores(storesAt(rig.minio), environment);
  const { bytes: modelBytes } = await publisher.client.publish(source, "model");
  await publisher.process.stop();

  return rig.overFarLink(async (takeTraffic) => {
    const running: Running[] = [];
    let { client } = publisher;
    try {
      for (const _ of range(0, runners)) {
        const link = `http://127.0.0.1:${await freePort()}`;
        running.push(await rig.relay(link, rig.far, 0, RUNNER_RATE));
        const service = await rig.serveStores(storesAt(link), environment);
        running.push(service.process);
        client = service.client;
      }
      await takeTraffic();
      await deployAndWait(client, "bench", { models: ["model"], regions: ["eu-1"], compact: false });
      return { ...(await takeTraffic()), modelBytes };
    } finally {
      for (const each of running) await each.stop("SIGKILL");
      await rig.emptyBucket(bucket);
    }
  });
}

export const sharedFill: Case = async (rig, { mib }) => {
  const source = await rig.writeModel("model", { mib: Math.min(mib, MOST_MIB), shards: 1 });
  const [one, two] = [await fillBy(rig, 1, source), await fillBy(rig, 2, source)];
  await rm(source, { recursive: true });
  const times = `${two.seconds.toFixed(1)} s to ${one.seconds.toFixed(1)} s`;
  return [
    atLeast(`one file filled by two runners, to the rate of one (${times})`, one.seconds / two.seconds, 1.7, asTimes),
    atMost("the same, bytes across the link to the file's", two.bytes / two.modelBytes, 1.05, asTimes),
  ];
};
