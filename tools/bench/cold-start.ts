import { rm } from "node:fs/promises";
import { range } from "../../protocol/batches.ts";
import { PULLS, prepareModel, pullWith, relayed } from "./contestants.ts";
import { asPercent, asTimes, atMost, type Contestant, type Medians, race, seconds } from "./measure.ts";
import { type Case, KEY, type Service } from "./rig.ts";

const RANKS = 4;
const WORKERS = 8;
const STREAMER_TUNED = { RUNAI_STREAMER_CONCURRENCY: "32" };
const SNAPSHOT = "import sys, huggingface_hub; huggingface_hub.snapshot_download('model', local_dir=sys.argv[1])";

export const tensorsIntoMemory: Case = async (rig, { mib, runs }) => {
  const near = await rig.serve();
  const { bucket } = await prepareModel(rig, near, { mib, bf16: true });
  const shards = range(1, 5).map((shard) => `s3://${bucket}/model-0000${shard}-of-00004.safetensors`);
  const loaders = (service: Service, store: string, tuning?: NodeJS.ProcessEnv): Record<string, Contestant> => {
    const streamer = { AWS_ENDPOINT_URL: store, RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING: "0", ...tuning };
    const env = { ...rig.peerEnvironment(store), ...streamer };
    const load = async (...args: string[]): Promise<number> =>
      Number(await service.python("torch", ["tools/bench/into_memory.py", ...args], env));
    return { warmstart: () => load("warmstart"), streamer: () => load("streamer", ...shards) };
  };
  const ratio = (time: Medians): number => time("warmstart") / time("streamer");

  const onLoopback = await race("Tensors into memory on loopback, seconds", runs, loaders(near, rig.minio));
  const tuned = loaders(await rig.serve({ public_url: rig.far }, {}, near), rig.far, STREAMER_TUNED);
  const uneven = await race("The same over the far link with slow connections, seconds", runs, relayed(rig, tuned));
  return [
    atMost("tensors into memory on loopback, to runai-model-streamer's time", ratio(onLoopback), 1, asTimes),
    atMost("the same over the far link with slow connections, to its tuned time", ratio(uneven), 0.8, asTimes),
  ];
};

/** Bytes are counted at the relay in front of the store. They are random, so none of the saving is the compact form's. */
export const bytesSaved: Case = async (rig, { mib }) => {
  const service = await rig.serve({ public_url: rig.far });
  const dir = rig.path("pulled");
  return rig.overFarLink(async (takeTraffic) => {
    const { bytes } = await prepareModel(rig, service, { mib }, PULLS);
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

    const hub = { HF_ENDPOINT: `${service.url}/hub`, HF_TOKEN: KEY, HOME: rig.folder };
    const byHub = await seconds(() => service.python("clients", ["-c", SNAPSHOT, dir], hub));
    await rm(dir, { recursive: true });
    await takeTraffic();
    const byPull = await seconds(() => pullWith("warmstart", service, dir));
    const { requests } = await takeTraffic();

    const pullSharing = (worker: number): Promise<unknown> =>
      pullWith(
        worker % 2 ? "python" : "warmstart",
        service,
        `${dir}-${worker}`,
        "--cache",
        rig.path("cache"),
        "--link",
      );
    const together = await shareMoved(() => Promise.all(range(0, WORKERS).map(pullSharing)));

    const toHub = `${asTimes(byPull / byHub)} (${byPull.toFixed(1)} s and ${byHub.toFixed(1)} s)`;
    return [
      { name: "pull over the far link, to huggingface_hub's time", result: toHub },
      { name: "the same pull, GETs for each GiB", result: (requests / (bytes / 2 ** 30)).toFixed(0) },
      atMost(`one rank of ${RANKS}, whole tensors, share of the bytes`, whole, 0.27, asPercent),
      { name: "the same, slices", result: asPercent(slices) },
      atMost(`${WORKERS} workers with one cache, bytes fetched to the model's`, together, 1.05, asTimes),
    ];
  });
};
