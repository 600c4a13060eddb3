import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { median } from "../../client/library/download/tuning.ts";
import { until } from "../../test/support/processes.ts";
import { FAR_LINK, overFarLink } from "./link.ts";
import { asPercent, atLeast, atMost, type Finding, race, type Settings, seconds } from "./measure.ts";
import { asMib, preloading } from "./memory.ts";
import type { Rig } from "./rig.ts";

const RETRAIN_EVERY = 16;

/** Makes a process write down the most bytes that it has held in buffers, garbage included, at each SIGUSR2. */
function watchingBuffers(report: string): NodeJS.ProcessEnv {
  return preloading(`import { writeFileSync } from "node:fs";
    let most = 0;
    setInterval(() => { most = Math.max(most, process.memoryUsage().arrayBuffers); }, 10).unref();
    process.on("SIGUSR2", () => { writeFileSync(${JSON.stringify(report)}, String(most)); most = 0; });`);
}

/** The service reaches the global store over the far link, and the region's on loopback, as a regional runner would. */
export function fillOverFarLink(rig: Rig, { mib, runs }: Settings): Promise<Finding[]> {
  const [base, tuned, report] = ["base", "tuned", "buffers"].map((name) => join(rig.folder, name)) as [
    string,
    string,
    string,
  ];
  const buffers: number[] = [];
  const untilWarm: number[] = [];
  let moved = { published: 0, filled: 0 };

  return overFarLink(rig.far, rig.minio, 0, async (takeTraffic) => {
    await writeSampleModel(base, { mib, shards: 4 });
    const oneFill = async (): Promise<number> => {
      const {
        client,
        process: server,
        buckets,
      } = await rig.serve({ endpoint_url: rig.far, public_url: rig.minio }, watchingBuffers(report));
      const mostBuffered = async (): Promise<number> => {
        await rm(report, { force: true });
        server.child.kill("SIGUSR2");
        return Number(await until("it has reported", () => readFile(report, "utf8")));
      };
      const { bytes } = await client.publish(base, "model");
      await mostBuffered();
      await takeTraffic();
      const warming = await seconds(async () => {
        const { release } = await client.deploy("bench", { models: ["model"], regions: ["eu-1"] });
        await client.wait({ endpoint: "bench", release });
      });
      const copying = (await takeTraffic()).seconds;
      untilWarm.push(bytes / warming / FAR_LINK.rate);
      buffers.push(await mostBuffered());

      if (buffers.length === runs) {
        await rm(base, { recursive: true });
        await writeSampleModel(tuned, { mib, shards: 4, retrainEvery: RETRAIN_EVERY });
        const { bytesUploaded } = await client.publish(tuned, "model:tuned");
        await rm(tuned, { recursive: true });
        await takeTraffic();
        for (const rollout of (await client.tag("model:tuned", "main")).rollouts) await client.wait(rollout);
        moved = { published: bytesUploaded / bytes, filled: (await takeTraffic()).bytes / bytes };
      }
      await server.stop();
      for (const bucket of buckets) await rig.emptyBucket(bucket);
      return bytes / copying / 1e6;
    };
    const rate = await race("Fill over the far link, MB/s", runs, { warmstart: oneFill });
    return [
      atLeast(
        "fill over the far link, share of its rate while it copies",
        (1e6 * rate("warmstart")) / FAR_LINK.rate,
        0.85,
        asPercent,
      ),
      { name: "the same, from the deploy until checked and warm", result: asPercent(median(untilWarm) ?? 0) },
      atMost("the same, most bytes in buffers", Math.max(...buffers), 128 * 2 ** 20, asMib),
      atMost(`1/${RETRAIN_EVERY} of the tensors changed, share sent by the publish`, moved.published, 0.12, asPercent),
      atMost("the same, share read by the fill", moved.filled, 0.12, asPercent),
    ];
  });
}
