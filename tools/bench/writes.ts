import { readFile, rm } from "node:fs/promises";
import { median } from "../../client/library/download/tuning.ts";
import type { PublishResult } from "../../client/library/publish/publish.ts";
import { range } from "../../protocol/batches.ts";
import { until } from "../../test/support/processes.ts";
import { createBucket } from "../../test/support/servers.ts";
import { asMib, asPercent, asTimes, atLeast, atMost, type Contestant, FAR_LINK, race, seconds } from "./measure.ts";
import { preloading } from "./memory.ts";
import { type Case, deployAndWait } from "./rig.ts";

const WRITERS = 16;
const RETRAIN_EVERY = 16;

export const publishOnLoopback: Case = async (rig, { mib, runs, allPeers }) => {
  const source = await rig.writeModel("model", { mib });
  const bucket = await createBucket(rig.minio);
  const peer =
    (name: "s5cmd" | "rclone", args: string[]): Contestant =>
    () =>
      seconds(() => rig.peer(name, rig.minio, args)).finally(() => rig.emptyBucket(bucket));
  const rclone = ["copy", "--quiet", "--ignore-checksum", "--s3-disable-checksum", source, `s3:${bucket}`];
  let bytesSentAgain = 0;

  const time = await race("Publish on loopback, seconds", runs, {
    // A new installation each time, or there would be nothing to send.
    warmstart: async () => {
      const service = await rig.serve();
      const publish = (): Promise<PublishResult> => service.cli(["publish", source, "model"]);
      const first = await seconds(publish);
      bytesSentAgain += (await publish()).bytesUploaded;
      await service.process.stop();
      await rig.emptyBucket(service.buckets[0] ?? "");
      return first;
    },
    s5cmd: peer("s5cmd", ["cp", `${source}/*`, `s3://${bucket}/`]),
    ...(allPeers && {
      "s5cmd tuned": peer("s5cmd", ["cp", "-c", "16", "-p", "8", `${source}/*`, `s3://${bucket}/`]),
      rclone: peer("rclone", rclone),
      "rclone tuned": peer("rclone", [...rclone, "--s3-upload-concurrency=8", "--s3-chunk-size=16M"]),
    }),
  });
  return [
    atMost("publish on loopback, to s5cmd's time", time("warmstart") / time("s5cmd"), 1.25, asTimes),
    atMost("the same again, bytes sent", bytesSentAgain, 0, String),
  ];
};

/** Each writer is a process with a worker key, and has a checkpoint of its own. */
export const checkpointWriters: Case = async (rig, { mib, runs }) => {
  const folders: string[] = [];
  for (const seed of range(0, WRITERS))
    folders.push(await rig.writeModel(`rank-${seed}`, { mib: mib / WRITERS, shards: 1, seed }));
  const together = (write: (folder: string, writer: number) => Promise<unknown>): Promise<number> =>
    seconds(() => Promise.all(folders.map(write)));

  const warmstart = async (): Promise<number> => {
    const service = await rig.serve();
    const [endpoint, place] = ["training", "vol://global/run"];
    await service.client.publish(rig.path("rank-0/config.json"), "model");
    await service.client.deploy(endpoint, { models: ["model"] });
    const { key } = await service.client.createKey({ name: "gpu", role: "worker", endpoint, write: [place] });
    const time = await together((from, at) =>
      service.cli(["cp", "-r", from, `${place}/${at}`], { WARMSTART_KEY: key }),
    );
    await service.process.stop();
    await rig.emptyBucket(service.buckets[0] ?? "");
    return time;
  };
  const bucket = await createBucket(rig.minio);
  const s5cmd = async (): Promise<number> => {
    const time = await together((from, at) =>
      rig.peer("s5cmd", rig.minio, ["cp", `${from}/*`, `s3://${bucket}/${at}/`]),
    );
    await rig.emptyBucket(bucket);
    return time;
  };
  const time = await race(`${WRITERS} writers at once on loopback, seconds`, runs, { warmstart, s5cmd });
  const share = time("s5cmd") / time("warmstart");
  return [atLeast(`${WRITERS} writers of checkpoints, share of s5cmd's rate`, share, 0.7, asPercent)];
};

/** Makes a process write down the most bytes that it has held in buffers, garbage included, at each SIGUSR2. */
function watchingBuffers(report: string): NodeJS.ProcessEnv {
  return preloading(`import { writeFileSync } from "node:fs";
    let most = 0;
    setInterval(() => { most = Math.max(most, process.memoryUsage().arrayBuffers); }, 10).unref();
    process.on("SIGUSR2", () => { writeFileSync(${JSON.stringify(report)}, String(most)); most = 0; });`);
}

/** Workers may come for a first deploy at any time, so its fill also writes pieces. */
const FILL_CAUSES = ["a rollout", "a first deploy"] as const;
type FillCause = (typeof FILL_CAUSES)[number];

/** The service reaches the global store over the far link, and the region's on loopback, as a regional runner would. */
export const fillOverFarLink: Case = (rig, { mib, runs }) => {
  const report = rig.path("buffers");
  const buffers: number[] = [];
  const untilWarm: Record<FillCause, number[]> = { "a rollout": [], "a first deploy": [] };
  let moved = { published: 0, filled: 0 };

  return rig.overFarLink(async (takeTraffic) => {
    const base = await rig.writeModel("base", { mib });
    const small = await rig.writeModel("small", { mib: 1, seed: 2 });
    const oneFill = async (cause: FillCause): Promise<number> => {
      const service = await rig.serve({ endpoint_url: rig.far, public_url: rig.minio }, watchingBuffers(report));
      const { client, process: server, buckets } = service;
      const mostBuffered = async (): Promise<number> => {
        await rm(report, { force: true });
        server.child.kill("SIGUSR2");
        return Number(await until("it has reported", () => readFile(report, "utf8")));
      };
      const { bytes } = await client.publish(base, "model");
      // The samples that judge a compact form would cross the link too, and be taken for a part of the fill.
      const request = { models: ["model"], regions: ["eu-1"], compact: false };
      if (cause === "a rollout") {
        await client.publish(small, "small");
        await deployAndWait(client, "bench", { ...request, models: ["small"] });
      }
      await mostBuffered();
      await takeTraffic();
      const warming = await seconds(() => deployAndWait(client, "bench", request));
      const copying = (await takeTraffic()).seconds;
      untilWarm[cause].push(bytes / warming / FAR_LINK.rate);
      buffers.push(await mostBuffered());

      if (buffers.length === runs * FILL_CAUSES.length) {
        await rm(base, { recursive: true });
        const tuned = await rig.writeModel("tuned", { mib, retrainEvery: RETRAIN_EVERY });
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
    const fills = Object.fromEntries(FILL_CAUSES.map((cause) => [cause, () => oneFill(cause)]));
    const rate = await race("Fill over the far link, MB/s", runs, fills);
    const shareOf = (cause: FillCause): number => (1e6 * rate(cause)) / FAR_LINK.rate;
    return [
      ...FILL_CAUSES.flatMap((cause) => [
        atLeast(
          `${cause}'s fill over the far link, share of its rate while it copies`,
          shareOf(cause),
          0.85,
          asPercent,
        ),
        { name: "the same, from the deploy until checked and warm", result: asPercent(median(untilWarm[cause]) ?? 0) },
      ]),
      atMost("the same, most bytes in buffers", Math.max(...buffers), 128 * 2 ** 20, asMib),
      atMost(`1/${RETRAIN_EVERY} of the tensors changed, share sent by the publish`, moved.published, 0.12, asPercent),
      atMost("the same, share read by the fill", moved.filled, 0.12, asPercent),
    ];
  });
};
