import { rm } from "node:fs/promises";
import type { PullResult } from "../../client/library/pull/options.ts";
import { succeed } from "../../test/support/processes.ts";
import { contestant, downloading, entrants, PEERS, PULLS, prepareModel } from "./contestants.ts";
import { asTimes, atMost, type Contestant, race, seconds } from "./measure.ts";
import type { Case, Service } from "./rig.ts";

/** The weights have a compact form, which must not slow a client whose cores are the limit. */
export const pullOnLoopback: Case = async (rig, settings) => {
  const names = [...new Set([...entrants(settings, PULLS, PEERS), "s5cmd"])];
  const service = await rig.serve();
  const { bucket } = await prepareModel(rig, service, { ...settings, bf16: true });
  const all = Object.fromEntries(names.map((name) => [name, contestant(name, rig, service, rig.minio, bucket)]));
  const time = await race("On loopback, seconds", 2 * settings.runs + 1, all);
  return names
    .filter((name) => !PEERS.includes(name))
    .map((name) => atMost(`${name}: BF16 on loopback, to s5cmd's time`, time(name) / time("s5cmd"), 1, asTimes));
};

export const pullIntoCurrentFolder: Case = async (rig, { mib }) => {
  const service = await rig.serve();
  await prepareModel(rig, service, { mib, bf16: true }, PULLS);
  const pull = (): Promise<PullResult> => service.cli(["pull", rig.path("current"), "--endpoint", "bench"]);
  await pull();
  const current = await race("Pull into a current folder, seconds", 21, {
    warmstart: () => seconds(pull),
    "node -e 0": () => seconds(() => succeed(process.execPath, ["-e", "0"], { env: {} })),
  });
  const overhead = current("warmstart") - current("node -e 0");
  return [
    atMost("pull into a current folder, over `node -e 0`", overhead, 0.15, (time) => `${Math.round(1000 * time)} ms`),
    atMost("the same, bytes fetched", (await pull()).bytesFetched, 0, String),
  ];
};

export async function s3Keys({ client }: Service): Promise<NodeJS.ProcessEnv> {
  const { accessKeyId, secretAccessKey } = await client.createKey({ name: "s3", role: "write" });
  return { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey };
}

/** The service is beside the worker, as the docs advise, and reaches the store over the same link as s5cmd would. */
export const readThroughS3Api: Case = async (rig, { mib, runs }) => {
  const dir = rig.path("pulled");
  const [far, near] = [await rig.serve({ endpoint_url: rig.far, public_url: rig.minio }), await rig.serve()];
  const { bucket } = await rig.overFarLink(() => prepareModel(rig, far, { mib }));
  await rig.peer("s5cmd", rig.minio, ["cp", `s3://${bucket}/*`, `${dir}/`]);
  await near.client.publish(dir, "model");
  await rm(dir, { recursive: true });
  const ratio = async (title: string, service: Service, store: string): Promise<number> => {
    const keys = await s3Keys(service);
    const copy = (endpoint: string, from: string, env?: NodeJS.ProcessEnv): Contestant =>
      downloading(dir, () => rig.peer("s5cmd", endpoint, ["cp", `s3://${from}/*`, `${dir}/`], env));
    const contestants = { "S3 API": copy(service.url, "models/model/main", keys), store: copy(store, bucket) };
    const time = await race(title, runs, contestants);
    return time("S3 API") / time("store");
  };
  const overFarLink = await rig.overFarLink(() => ratio("s5cmd over the far link, seconds", far, rig.far));
  return [
    atMost("s5cmd through the S3 API over the far link, to its time from the store", overFarLink, 1.25, asTimes),
    { name: "the same on loopback", result: asTimes(await ratio("s5cmd on loopback, seconds", near, rig.minio)) },
  ];
};
