import { rm } from "node:fs/promises";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import type { PublishResult } from "../../client/library/publish/publish.ts";
import type { PullResult } from "../../client/library/pull/options.ts";
import { succeed } from "../../test/support/processes.ts";
import { createBucket } from "../../test/support/servers.ts";
import { FAR_LINK, overFarLink } from "./link.ts";
import {
  asPercent,
  asTimes,
  atLeast,
  atMost,
  type Contestant,
  type Finding,
  race,
  type Settings,
  seconds,
} from "./measure.ts";
import type { Rig, Service } from "./rig.ts";

export const SLOW_EVERY = 12;
const RCLONE_UNCHECKED = ["copy", "--ignore-checksum", "--quiet"];
const RCLONE_TUNED = ["--multi-thread-streams=16", "--multi-thread-chunk-size=8M", "--multi-thread-cutoff=8M"];

/** The model, published and deployed, and also in a plain bucket for the peers. */
export async function prepareModel(
  rig: Rig,
  service: Service,
  { mib }: Settings,
): Promise<{ bytes: number; bucket: string }> {
  const source = join(rig.folder, "model");
  await writeSampleModel(source, { mib, shards: 4 });
  const { bytes } = await service.cli<PublishResult>(["publish", source, "model"]);
  await service.cli(["deploy", "bench", "--model", "model"]);
  const bucket = await createBucket(rig.minio);
  await rig.peer("s5cmd", rig.minio, ["cp", `${source}/*`, `s3://${bucket}/`]);
  await rm(source, { recursive: true });
  return { bytes, bucket };
}

const CLIENTS = ["warmstart", "python"] as const;

export function pullCommands(
  service: Service,
): Record<(typeof CLIENTS)[number], (dir: string, ...flags: string[]) => Promise<unknown>> {
  return {
    warmstart: (dir, ...flags) => service.cli(["pull", dir, "--endpoint", "bench", ...flags]),
    python: (dir, ...flags) =>
      service.python("clients", ["-m", "warmstart", "pull", dir, "--endpoint", "bench", ...flags]),
  };
}

function pullers(
  rig: Rig,
  service: Service,
  endpoint: string,
  bucket: string,
  peers: string[],
): Record<string, Contestant> {
  const dir = join(rig.folder, "pulled");
  const commands: Record<string, () => Promise<unknown>> = {
    warmstart: () => pullCommands(service).warmstart(dir),
    python: () => pullCommands(service).python(dir),
    s5cmd: () => rig.peer("s5cmd", endpoint, ["cp", `s3://${bucket}/*`, `${dir}/`]),
    "s5cmd tuned": () => rig.peer("s5cmd", endpoint, ["cp", "-c", "16", "-p", "8", `s3://${bucket}/*`, `${dir}/`]),
    rclone: () => rig.peer("rclone", endpoint, [...RCLONE_UNCHECKED, `s3:${bucket}`, dir]),
    "rclone tuned": () => rig.peer("rclone", endpoint, [...RCLONE_UNCHECKED, ...RCLONE_TUNED, `s3:${bucket}`, dir]),
  };
  const chosen = Object.entries(commands).filter(
    ([name]) => name in pullCommands(service) || peers.length === 0 || peers.includes(name),
  );
  return Object.fromEntries(
    chosen.map(([name, command]) => [name, () => seconds(command).finally(() => rm(dir, { recursive: true }))]),
  );
}

export async function pullOverFarLink(rig: Rig, settings: Settings): Promise<Finding[]> {
  const service = await rig.serve({ public_url: rig.far });
  const { bytes, bucket } = await overFarLink(rig.far, rig.minio, 0, () => prepareModel(rig, service, settings));
  const timed = (title: string, slowEvery: number): Promise<(name: string) => number> => {
    const contestants = Object.entries(
      pullers(rig, service, rig.far, bucket, settings.allPeers ? [] : ["s5cmd tuned"]),
    );
    const relayed = contestants.map(([name, run]) => [name, () => overFarLink(rig.far, rig.minio, slowEvery, run)]);
    return race(title, settings.runs, Object.fromEntries(relayed));
  };
  const even = await timed("Pull over the far link, seconds", 0);
  const uneven = await timed(`The same with every ${SLOW_EVERY}th connection slow, seconds`, SLOW_EVERY);
  const limit = bytes / FAR_LINK.rate;
  return [
    ...CLIENTS.flatMap((client) => [
      atLeast(`${client}: pull over the far link, share of its rate`, limit / even(client), 0.93, asPercent),
      atLeast(`${client}: the same with slow connections`, limit / uneven(client), 0.93, asPercent),
    ]),
    atMost("with slow connections, to tuned s5cmd's time", uneven("warmstart") / uneven("s5cmd tuned"), 0.75, asTimes),
  ];
}

export async function pullOnLoopback(rig: Rig, settings: Settings): Promise<Finding[]> {
  const service = await rig.serve();
  const { bucket } = await prepareModel(rig, service, settings);
  const contestants = pullers(rig, service, rig.minio, bucket, settings.allPeers ? [] : ["s5cmd"]);
  const cold = await race("Pull on loopback, seconds", 2 * settings.runs + 1, contestants);

  const pull = (): Promise<PullResult> => service.cli(["pull", join(rig.folder, "current"), "--endpoint", "bench"]);
  await pull();
  const current = await race("Pull into a current folder, seconds", 21, {
    warmstart: () => seconds(pull),
    "node -e 0": () => seconds(() => succeed(process.execPath, ["-e", "0"], { env: {} })),
  });
  return [
    ...CLIENTS.map((client) =>
      atMost(`${client}: pull on loopback, to s5cmd's time`, cold(client) / cold("s5cmd"), 1, asTimes),
    ),
    atMost(
      "pull into a current folder, over `node -e 0`",
      current("warmstart") - current("node -e 0"),
      0.15,
      (time) => `${Math.round(1000 * time)} ms`,
    ),
    atMost("the same, bytes fetched", (await pull()).bytesFetched, 0, String),
  ];
}
