import { rm } from "node:fs/promises";
import { createBucket } from "../../test/support/servers.ts";
import { asPercent, asTimes, atMost, FAR_LINK, seconds } from "./measure.ts";
import { type Case, deployAndWait } from "./rig.ts";

/**
 * The first region is warmed on loopback. Then the service moves to the second one, from where the global store and the
 * first region's are both across the far link, so that the relay counts whichever it reads.
 */
export const warmSecondRegion: Case = async (rig, { mib }) => {
  const [bucket, environment] = [await createBucket(rig.minio), await rig.newEnvironment()];
  const storesAt = (endpoint_url: string): object => ({
    global: { ...rig.storeAt(`${bucket}/global`), endpoint_url },
    first: { ...rig.storeAt(`${bucket}/first`), endpoint_url, region: "eu-1" },
    second: { ...rig.storeAt(`${bucket}/second`), region: "us-1" },
  });
  const first = await rig.serveStores(storesAt(rig.minio), environment);
  const source = await rig.writeModel("model", { mib, bf16: true });
  const { bytes } = await first.client.publish(source, "model");
  await rm(source, { recursive: true });
  await deployAndWait(first.client, "bench", { models: ["model"], regions: ["eu-1"] });
  await first.process.stop();

  return rig.overFarLink(async (takeTraffic) => {
    const { client } = await rig.serveStores(storesAt(rig.far), environment);
    await takeTraffic();
    const warming = await seconds(() => deployAndWait(client, "bench", { regions: ["eu-1", "us-1"] }));
    const crossed = await takeTraffic();
    const toLink = (time: number): string => `${asTimes(bytes / time / FAR_LINK.rate)} (${time.toFixed(1)} s)`;
    return [
      atMost(
        "warming a second region with BF16, share of the bytes that cross",
        crossed.bytes / bytes,
        0.72,
        asPercent,
      ),
      { name: "the same, to the link's rate while it copies", result: toLink(crossed.seconds) },
      { name: "the same, from the deploy until both forms are checked", result: toLink(warming) },
    ];
  });
};
