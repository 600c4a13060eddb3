// An account on an ordinary day, made by real publishes, deploys and pulls of small models.

import { mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type SampleModel, writeSampleModel } from "../../client/cli/sample-model.ts";
import type { DeployRequest } from "../../protocol/wire/endpoints.ts";
import { until } from "../../test/support/processes.ts";
import { CREDENTIALS, createBucket } from "../../test/support/servers.ts";
import { deployAndWait, type Rig } from "../bench/rig.ts";
import { type Installation, REGIONS } from "./installation.ts";

const MB = 1e6;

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

  // One rollout has outgrown its volume, and another is part of the way.
  await publish("acme/whisper", { mib: 48, shards: 2, seed: 6 });
  paused.add("us-ks-2").add("us-tx-3");
  const third = await publish("acme/llama:prod", { ...llama, retrainEvery: 2 }, "chat_template.json");
  const coldRegions = async (): Promise<number> =>
    (await client.status("chat")).regions.filter(({ next }) => !next?.warm).length;
  await until("the other regions are warm", async () => (await coldRegions()) === paused.size);
  return { versions: [second, third], networkVolume };
}
