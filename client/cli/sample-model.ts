import { createCipheriv, createHash } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { range } from "../../protocol/batches.ts";

export interface SampleModel {
  mib: number;
  shards: number;
  seed?: number;
  /** Gives other bytes to every Nth layer and leaves the rest: a fine-tune that changed 1/N of the model. */
  retrainEvery?: number;
}

const SHAPE = [1024, 2048];
const TENSOR_BYTES = 4 * 2 ** 20;
const TENSORS_PER_LAYER = 8;

const layerOf = (tensor: number): number => Math.floor(tensor / TENSORS_PER_LAYER);
const nameOf = (tensor: number): string => `model.layers.${layerOf(tensor)}.proj_${tensor % TENSORS_PER_LAYER}.weight`;
const padded = (count: number): string => String(count).padStart(5, "0");

function* shardBytes(tensors: number[], { seed = 1, retrainEvery = 0 }: SampleModel): Generator<Buffer> {
  const entries = tensors.map((tensor, at) => [
    nameOf(tensor),
    { dtype: "F16", shape: SHAPE, data_offsets: [at * TENSOR_BYTES, (at + 1) * TENSOR_BYTES] },
  ]);
  const json = JSON.stringify({ __metadata__: { format: "pt" }, ...Object.fromEntries(entries) });
  const header = Buffer.from(json.padEnd(Math.ceil(json.length / 8) * 8));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  yield Buffer.concat([length, header]);

  const zeros = Buffer.alloc(TENSOR_BYTES);
  for (const tensor of tensors) {
    const isRetrained = retrainEvery > 0 && layerOf(tensor) % retrainEvery === 0;
    const key = createHash("sha256").update(`${seed}/${tensor}/${isRetrained}`).digest();
    yield createCipheriv("aes-256-ctr", key, Buffer.alloc(16)).update(zeros);
  }
}

/** Writes a valid, sharded safetensors model of seeded bytes that do not compress. */
export async function writeSampleModel(folder: string, model: SampleModel): Promise<void> {
  const perShard = Math.max(1, Math.round((model.mib * 2 ** 20) / TENSOR_BYTES / model.shards));
  const weightMap: Record<string, string> = {};
  await mkdir(folder, { recursive: true });
  for (const shard of range(0, model.shards)) {
    const name = `model-${padded(shard + 1)}-of-${padded(model.shards)}.safetensors`;
    const tensors = range(shard * perShard, (shard + 1) * perShard);
    await writeFile(join(folder, name), shardBytes(tensors, model));
    for (const tensor of tensors) weightMap[nameOf(tensor)] = name;
  }
  const tensors = model.shards * perShard;
  const writeJson = (name: string, value: object): Promise<void> =>
    writeFile(join(folder, name), `${JSON.stringify(value, null, 2)}\n`);
  await writeJson("model.safetensors.index.json", {
    metadata: { total_size: tensors * TENSOR_BYTES },
    weight_map: weightMap,
  });
  await writeJson("config.json", { model_type: "synthetic", num_hidden_layers: layerOf(tensors - 1) + 1 });
}
