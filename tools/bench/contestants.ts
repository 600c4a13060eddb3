// The model that the cases download, and the programs that download it.

import { rm } from "node:fs/promises";
import type { PublishResult } from "../../client/library/publish/publish.ts";
import { createBucket } from "../../test/support/servers.ts";
import { type Contestant, type Settings, seconds } from "./measure.ts";
import type { Rig, Service } from "./rig.ts";

export const SLOW_EVERY = 12;
export const PULLS = ["warmstart", "python"];
export const TENSORS = ["tensors", "python-tensors"];

const RCLONE_UNCHECKED = ["copy", "--ignore-checksum", "--quiet"];
const RCLONE_TUNED = ["--multi-thread-streams=16", "--multi-thread-chunk-size=8M", "--multi-thread-cutoff=8M"];

/** Each peer's program, and its arguments for copying a bucket to a folder. */
const PEER_COMMANDS: Record<string, (bucket: string, dir: string) => ["s5cmd" | "rclone", ...string[]]> = {
  s5cmd: (bucket, dir) => ["s5cmd", "cp", `s3://${bucket}/*`, `${dir}/`],
  "s5cmd-tuned": (bucket, dir) => ["s5cmd", "cp", "-c", "16", "-p", "8", `s3://${bucket}/*`, `${dir}/`],
  rclone: (bucket, dir) => ["rclone", ...RCLONE_UNCHECKED, `s3:${bucket}`, dir],
  "rclone-tuned": (bucket, dir) => ["rclone", ...RCLONE_UNCHECKED, ...RCLONE_TUNED, `s3:${bucket}`, dir],
};
export const PEERS = Object.keys(PEER_COMMANDS);

/** Who runs in a case: those that `--only` names, else the `needed` ones and, without `--quick`, the `others`. */
export function entrants({ only, allPeers }: Settings, needed: string[], others: string[] = []): string[] {
  return only ?? [...new Set([...needed, ...(allPeers ? others : [])])];
}

export interface Prepared {
  bytes: number;
  /** A plain copy for the peers. It is empty if none of them runs. */
  bucket: string;
}

/** Publishes a folder, and waits until the endpoint `bench` serves it, with default flags. */
export async function deployFolder(rig: Rig, service: Service, source: string, names: string[]): Promise<Prepared> {
  const { bytes } = await service.cli<PublishResult>(["publish", source, "model"]);
  await service.cli(["deploy", "bench", "--model", "model", "--wait"]);
  const bucket = await createBucket(rig.minio);
  if (names.some((name) => PEERS.includes(name)))
    await rig.peer("s5cmd", rig.minio, ["cp", `${source}/*`, `s3://${bucket}/`]);
  return { bytes, bucket };
}

/** The same for a sample model, of random bytes unless `bf16`. */
export async function prepareModel(
  rig: Rig,
  service: Service,
  model: { mib: number; bf16?: boolean },
  names: string[] = PEERS,
): Promise<Prepared> {
  const source = await rig.writeModel("model", model);
  return deployFolder(rig, service, source, names).finally(() => rm(source, { recursive: true }));
}

export function pullWith(client: string, service: Service, dir: string, ...flags: string[]): Promise<unknown> {
  const args = ["pull", dir, "--endpoint", "bench", ...flags];
  return client === "python" ? service.python("clients", ["-m", "warmstart", ...args]) : service.cli(args);
}

/** Times a download into `dir`, and then removes what it wrote. */
export function downloading(dir: string, work: () => Promise<unknown>): Contestant {
  return () => seconds(work).finally(() => rm(dir, { recursive: true }));
}

/** Gives each run a relay of its own, on which some connections are slow unless `slowEvery` is 0. */
export function relayed(rig: Rig, all: Record<string, Contestant>, slowEvery = SLOW_EVERY): Record<string, Contestant> {
  return Object.fromEntries(Object.entries(all).map(([name, run]) => [name, () => rig.overFarLink(run, slowEvery)]));
}

/** Gets the whole model in the way of that name, and gives the seconds. `store` is where a peer finds the bucket. */
export function contestant(name: string, rig: Rig, service: Service, store: string, bucket: string): Contestant {
  if (name === "tensors") return async () => Number(await service.node(["tools/bench/into-memory.mjs"]));
  if (name === "python-tensors")
    return async () => Number(await service.python("torch", ["tools/bench/into_memory.py", "warmstart"]));
  const dir = rig.path("pulled");
  return downloading(dir, () =>
    PEERS.includes(name) ? copyWith(name, rig, store, bucket, dir) : pullWith(name, service, dir),
  );
}

export async function copyWith(name: string, rig: Rig, store: string, bucket: string, dir: string): Promise<void> {
  const [peer, ...args] = PEER_COMMANDS[name]?.(bucket, dir) ?? [];
  if (peer) await rig.peer(peer, store, args);
}
