import { rm } from "node:fs/promises";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { range } from "../../protocol/batches.ts";
import { overFarLink } from "./link.ts";
import type { Contestant, Finding, Settings } from "./measure.ts";
import { asPercent, asTimes, atMost, race, seconds } from "./measure.ts";
import { prepareModel, pullCommands, SLOW_EVERY } from "./pull.ts";
import type { Service } from "./rig.ts";
import { KEY, type Rig } from "./rig.ts";

const RANKS = 4;
const WORKERS = 8;
const STREAMER_TUNED = { RUNAI_STREAMER_CONCURRENCY: "32" };
const SNAPSHOT = "import sys, huggingface_hub; huggingface_hub.snapshot_download('model', local_dir=sys.argv[1])";

function loaders(
  rig: Rig,
  service: Service,
  endpoint: string,
  bucket: string,
  tuning: NodeJS.ProcessEnv,
): Record<string, Contestant> {
  const shards = range(1, 5).map((shard) => `s3://${bucket}/model-0000${shard}-of-00004.safetensors`);
  const env = {
    ...rig.peerEnvironment(endpoint),
    AWS_ENDPOINT_URL: endpoint,
    RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING: "0",
    ...tuning,
  };
  const load =
    (...args: string[]): Contestant =>
    async () =>
      Number(await service.python("torch", ["tools/bench/into_memory.py", ...args], env));
  return { warmstart: load("warmstart"), streamer: load("streamer", ...shards) };
}

export async function tensorsIntoMemory(rig: Rig, settings: Settings): Promise<Finding[]> {
  const near = await rig.serve();
  const { bucket } = await prepareModel(rig, near, settings);
  const onLoopback = await race(
    "Tensors into memory on loopback, seconds",
    settings.runs,
    loaders(rig, near, rig.minio, bucket, {}),
  );
  const far = await rig.serve({ public_url: rig.far }, {}, near);
  const relayed = Object.entries(loaders(rig, far, rig.far, bucket, STREAMER_TUNED)).map(([name, run]) => [
    name,
    () => overFarLink(rig.far, rig.minio, SLOW_EVERY, run),
  ]);
  const uneven = await race(
    "The same over the far link with slow connections, seconds",
    settings.runs,
    Object.fromEntries(relayed),
  );
  return [
    atMost(
      "tensors into memory on loopback, to runai-model-streamer's time",
      onLoopback("warmstart") / onLoopback("streamer"),
      1,
      asTimes,
    ),
    atMost(
      "the same over the far link with slow connections, to its tuned time",
      uneven("warmstart") / uneven("streamer"),
      0.8,
      asTimes,
    ),
  ];
}

/** Bytes are counted at the relay in front of the store. */
export async function bytesSaved(rig: Rig, settings: Settings): Promise<Finding[]> {
  const service = await rig.serve({ public_url: rig.far });
  const [dir, cache, tuned] = ["pulled", "cache", "tuned"].map((name) => join(rig.folder, name)) as [
    string,
    string,
    string,
  ];
  return overFarLink(rig.far, rig.minio, 0, async (takeTraffic) => {
    const { bytes } = await prepareModel(rig, service, settings);
    const shareMoved = async (work: () => Promise<unknown>): Promise<number> => {
      await takeTraffic();
      await work();
      return (await takeTraffic()).bytes / bytes;
    };
    const oneRank = (split: "tensors" | "slices"): Promise<number> =>
      shareMoved(async () => {
        for await (const _ of service.client.tensors({ endpoint: "bench", rank: 1, worldSize: RANKS, split }));
      });
    const [whole, slices] = [await oneRank("tensors"), await oneRank("slices")];
    const byHub = await seconds(() =>
      service.python("clients", ["-c", SNAPSHOT, dir], {
        HF_ENDPOINT: `${service.url}/hub`,
        HF_TOKEN: KEY,
        HOME: rig.folder,
      }),
    );
    await rm(dir, { recursive: true });
    const pulls = pullCommands(service);
    await takeTraffic();
    const byPull = await seconds(() => pulls.warmstart(dir));
    const { requests } = await takeTraffic();
    const flags = ["--cache", cache, "--link"];
    const together = await shareMoved(() =>
      Promise.all(range(0, WORKERS).map((at) => (at % 2 ? pulls.python : pulls.warmstart)(`${dir}-${at}`, ...flags))),
    );

    await writeSampleModel(tuned, { mib: settings.mib, shards: 4, retrainEvery: 16 });
    for (const rollout of (await service.client.publish(tuned, "model")).rollouts) await service.client.wait(rollout);
    await rm(tuned, { recursive: true });
    const update = Math.max(
      await shareMoved(() => pulls.warmstart(dir)),
      await shareMoved(() => pulls.python(`${dir}-1`, ...flags)),
    );
    return [
      {
        name: "pull over the far link, to huggingface_hub's time",
        result: `${asTimes(byPull / byHub)} (${byPull.toFixed(1)} s and ${byHub.toFixed(1)} s)`,
      },
      { name: "the same pull, GETs for each GiB", result: (requests / (bytes / 2 ** 30)).toFixed(0) },
      atMost(`one rank of ${RANKS}, whole tensors, share of the bytes`, whole, 0.27, asPercent),
      { name: "the same, slices", result: asPercent(slices) },
      atMost("update to a version with 1/16 of its tensors changed, share of the bytes", update, 0.12, asPercent),
      atMost(`${WORKERS} workers with one cache, bytes fetched to the model's`, together, 1.05, asTimes),
    ];
  });
}
