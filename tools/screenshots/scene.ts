// What is shot: a service, and an account on an ordinary day, made by real publishes, deploys and pulls of small models.

import { mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { stringify } from "smol-toml";
import { type SampleModel, writeSampleModel } from "../../client/cli/sample-model.ts";
import { Warmstart } from "../../client/library/warmstart.ts";
import type { DeployRequest } from "../../protocol/wire/endpoints.ts";
import type { Context } from "../../server/core/context.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { until } from "../../test/support/processes.ts";
import { CREDENTIALS, createBucket } from "../../test/support/servers.ts";
import { Runner } from "../../workers/runner/runner.ts";
import { deployAndWait, KEY, type Rig } from "../bench/rig.ts";

const MB = 1e6;
export const REGIONS = ["AP-JP-1", "EU-NL-1", "EU-RO-1", "US-KS-2", "US-TX-3"];

interface Installation {
  url: string;
  ctx: Context;
  client: Warmstart;
  /** The stores whose jobs are not run for now, which keeps a rollout still for its picture. */
  paused: Set<string>;
}

/** Runs a service on the rig's Postgres, with a store in each region, until the rig ends. */
export async function install(rig: Rig): Promise<Installation> {
  const storeAt = (name: string): { url: string } => ({ url: pathToFileURL(rig.path(name)).href });
  const regional = REGIONS.map((region) => [region.toLowerCase(), { ...storeAt(region), region }]);
  const config = rig.path("warmstart.toml");
  const tables = {
    stores: { global: storeAt("global"), ...Object.fromEntries(regional) },
    policy: { allow_private_buckets: true },
    rates: {
      currency: "USD",
      global: { stored_gb_month: 0.023, planned_gb: 0.09, thousand_reads: 0.0004, thousand_writes: 0.005 },
      standard: { stored_gb_month: 0.07, thousand_reads: 0.05 },
    },
  };
  await writeFile(config, stringify(tables));
  const environment = { DATABASE_URL: rig.postgres, WARMSTART_ADMIN_KEY: KEY };
  const { ctx, url = "", stop } = await rig.startHere({ config, environment }, () => {});

  const paused = new Set<string>();
  const reachable = (): string[] => [...ctx.stores.keys()].filter((name) => !paused.has(name));
  const runner = new Runner(ctx, { budget: nodeBudget(), reachable });
  const running = runner.run();
  rig.cleanUps.push(
    stop,
    () => running,
    () => runner.stop(),
  );
  return { url, ctx, paused, client: new Warmstart({ url, key: KEY, environment: { HOME: rig.folder } }) };
}

export interface Scene {
  /** Two versions of acme/llama. */
  versions: [string, string];
  networkVolume: string;
}

export async function setScene({ folder, minio }: Rig, { client, paused }: Installation): Promise<Scene> {
  const scratch = (): Promise<string> => mkdtemp(join(folder, "scratch-"));
  let run = 4100;
  const publish = async (ref: string, model: SampleModel, extra = "tokenizer.json"): Promise<string> => {
    const source = await scratch();
    await writeSampleModel(source, model);
    await writeFile(join(source, extra), JSON.stringify({ of: ref }));
    return (await client.publish(source, ref, { labels: { run: String(++run), by: "training" } })).version;
  };
  const deploy = (endpoint: string, request: DeployRequest): Promise<void> => deployAndWait(client, endpoint, request);

  const llama = { mib: 64, shards: 4 };
  await publish("acme/llama:prod", { ...llama, mib: 32, shards: 2 });
  await publish("acme/embed", { mib: 8, shards: 1, seed: 2 });
  await publish("acme/whisper", { mib: 16, shards: 2, seed: 3 });
  await publish("acme/flux", { mib: 48, shards: 4, seed: 4 });
  await deploy("chat", { models: ["acme/llama:prod"], regions: REGIONS.slice(1), volumeSize: 200 * MB });
  await deploy("embeddings", { models: ["acme/embed"], regions: REGIONS.slice(1) });
  await deploy("images", { models: ["acme/flux"], regions: ["EU-RO-1", "US-KS-2"], lazy: true, pin: ["*1-of-*"] });
  await deploy("speech", { models: ["acme/whisper"], regions: ["AP-JP-1"], volumeSize: 40 * MB });
  const second = await publish("acme/llama:prod", llama);
  await until("chat has switched", async () => (await client.status("chat")).live.models[0]?.version === second);
  await client.tag(`acme/llama@${second}`, "stable");
  await client.protect("acme/llama");
  await client.retain("acme/flux", { keep: 5 });
  for (const region of REGIONS.slice(0, 2)) await client.pull(await scratch(), { endpoint: "chat", region });
  await client.pull(await scratch(), { endpoint: "speech", region: "AP-JP-1" });

  const outputs = await scratch();
  await writeSampleModel(join(outputs, "checkpoints"), { mib: 12, shards: 1, seed: 5 });
  await writeFile(join(outputs, "evaluation.csv"), "prompt,score\n".repeat(900));
  const networkVolume = (await client.status("chat")).regions[1]?.volume ?? "";
  await client.copy(outputs, `vol://${networkVolume}/`, { recursive: true });
  const bucket = { bucket: await createBucket(minio), endpointUrl: minio, ...CREDENTIALS };
  await client.createVolume({ kind: "external", name: "research", ...bucket });
  await client.copy(outputs, "vol://research/", { recursive: true });

  await client.createKey({ name: "chat-workers", role: "worker", endpoint: "chat" });
  await client.createKey({ name: "ci", role: "write", scope: { models: ["acme/*"], tags: ["staging"] } });
  await client.deploy("embeddings", { canary: 10 });
  await publish("acme/embed", { mib: 8, shards: 1, seed: 2, retrainEvery: 2 });
  await until("there is a canary", async () => (await client.status("embeddings")).next?.state === "canary");

  // One rollout has outgrown its volume, and another is part of the way.
  await publish("acme/whisper", { mib: 48, shards: 2, seed: 6 });
  paused.add("us-ks-2").add("us-tx-3");
  const third = await publish("acme/llama:prod", { ...llama, retrainEvery: 2 }, "chat_template.json");
  const coldRegions = async (): Promise<number> =>
    (await client.status("chat")).regions.filter(({ next }) => !next?.warm).length;
  await until("the other regions are warm", async () => (await coldRegions()) === paused.size);
  return { versions: [second, third], networkVolume };
}
