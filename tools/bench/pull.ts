import { rm } from "node:fs/promises";
import type { PublishResult } from "../../client/library/publish/publish.ts";
import type { PullResult } from "../../client/library/pull/options.ts";
import { succeed } from "../../test/support/processes.ts";
import { createBucket } from "../../test/support/servers.ts";
import { asPercent, asTimes, atLeast, atMost, type Contestant, FAR_LINK, race, seconds } from "./measure.ts";
import type { Case, Rig, Service } from "./rig.ts";

const SLOW_EVERY = 12;
const CLIENTS = ["warmstart", "python"];
const RCLONE_UNCHECKED = ["copy", "--ignore-checksum", "--quiet"];
const RCLONE_TUNED = ["--multi-thread-streams=16", "--multi-thread-chunk-size=8M", "--multi-thread-cutoff=8M"];

/** The model, published and deployed, and also in a plain bucket for the peers. */
export async function prepareModel(
  rig: Rig,
  service: Service,
  mib: number,
): Promise<{ bytes: number; bucket: string }> {
  const source = await rig.writeModel("model", { mib });
  const { bytes } = await service.cli<PublishResult>(["publish", source, "model"]);
  await service.cli(["deploy", "bench", "--model", "model"]);
  const bucket = await createBucket(rig.minio);
  await rig.peer("s5cmd", rig.minio, ["cp", `${source}/*`, `s3://${bucket}/`]);
  await rm(source, { recursive: true });
  return { bytes, bucket };
}

export function pullWith(client: string, service: Service, dir: string, ...flags: string[]): Promise<unknown> {
  const args = ["pull", dir, "--endpoint", "bench", ...flags];
  return client === "python" ? service.python("clients", ["-m", "warmstart", ...args]) : service.cli(args);
}

/** Gives each run a relay of its own, on which some connections are slow unless `slowEvery` is 0. */
export function relayed(rig: Rig, all: Record<string, Contestant>, slowEvery = SLOW_EVERY): Record<string, Contestant> {
  return Object.fromEntries(Object.entries(all).map(([name, run]) => [name, () => rig.overFarLink(run, slowEvery)]));
}

/** Times a download into `dir`, and then removes what it wrote. */
export function downloading(dir: string, work: () => Promise<unknown>): Contestant {
  return () => seconds(work).finally(() => rm(dir, { recursive: true }));
}

/** Both clients, and the peers or `only` one of them. `store` is where the peers find the bucket. */
function pullers(rig: Rig, service: Service, store: string, bucket: string, only?: string): Record<string, Contestant> {
  const dir = rig.path("pulled");
  const commands: Record<string, () => Promise<unknown>> = {
    warmstart: () => pullWith("warmstart", service, dir),
    python: () => pullWith("python", service, dir),
    s5cmd: () => rig.peer("s5cmd", store, ["cp", `s3://${bucket}/*`, `${dir}/`]),
    "s5cmd tuned": () => rig.peer("s5cmd", store, ["cp", "-c", "16", "-p", "8", `s3://${bucket}/*`, `${dir}/`]),
    rclone: () => rig.peer("rclone", store, [...RCLONE_UNCHECKED, `s3:${bucket}`, dir]),
    "rclone tuned": () => rig.peer("rclone", store, [...RCLONE_UNCHECKED, ...RCLONE_TUNED, `s3:${bucket}`, dir]),
  };
  const chosen = Object.entries(commands).filter(([name]) => CLIENTS.includes(name) || !only || name === only);
  return Object.fromEntries(chosen.map(([name, command]) => [name, downloading(dir, command)]));
}

export const pullOverFarLink: Case = async (rig, { mib, runs, allPeers }) => {
  const service = await rig.serve({ public_url: rig.far });
  const { bytes, bucket } = await rig.overFarLink(() => prepareModel(rig, service, mib));
  const all = pullers(rig, service, rig.far, bucket, allPeers ? undefined : "s5cmd tuned");
  const even = await race("Pull over the far link, seconds", runs, relayed(rig, all, 0));
  const uneven = await race(`The same with every ${SLOW_EVERY}th connection slow, seconds`, runs, relayed(rig, all));
  const limit = bytes / FAR_LINK.rate;
  return [
    ...CLIENTS.flatMap((client) => [
      atLeast(`${client}: pull over the far link, share of its rate`, limit / even(client), 0.93, asPercent),
      atLeast(`${client}: the same with slow connections`, limit / uneven(client), 0.93, asPercent),
    ]),
    atMost("with slow connections, to tuned s5cmd's time", uneven("warmstart") / uneven("s5cmd tuned"), 0.75, asTimes),
  ];
};

export const pullOnLoopback: Case = async (rig, { mib, runs, allPeers }) => {
  const service = await rig.serve();
  const { bucket } = await prepareModel(rig, service, mib);
  const contestants = pullers(rig, service, rig.minio, bucket, allPeers ? undefined : "s5cmd");
  const cold = await race("Pull on loopback, seconds", 2 * runs + 1, contestants);

  const pull = (): Promise<PullResult> => service.cli(["pull", rig.path("current"), "--endpoint", "bench"]);
  await pull();
  const current = await race("Pull into a current folder, seconds", 21, {
    warmstart: () => seconds(pull),
    "node -e 0": () => seconds(() => succeed(process.execPath, ["-e", "0"], { env: {} })),
  });
  const toS5cmd = (client: string): number => cold(client) / cold("s5cmd");
  const overhead = current("warmstart") - current("node -e 0");
  return [
    ...CLIENTS.map((client) => atMost(`${client}: pull on loopback, to s5cmd's time`, toS5cmd(client), 1, asTimes)),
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
  const { bucket } = await rig.overFarLink(() => prepareModel(rig, far, mib));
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
