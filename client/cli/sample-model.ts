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
  /** Bell-shaped BF16, which compresses as trained weights do. Otherwise the bytes are random. */
  bf16?: boolean;
  /** The percentage of all values that move by one unit in the last place: a small step of training. */
  nudge?: number;
  /** Goes into each header, which shifts every tensor and changes none. */
  note?: string;
}

const SHAPE = [1024, 2048];
const TENSOR_BYTES = 4 * 2 ** 20;
const TENSORS_PER_LAYER = 8;

const layerOf = (tensor: number): number => Math.floor(tensor / TENSORS_PER_LAYER);
const nameOf = (tensor: number): string => `model.layers.${layerOf(tensor)}.proj_${tensor % TENSORS_PER_LAYER}.weight`;
const padded = (count: number): string => String(count).padStart(5, "0");

/** The scale of a logistic distribution that is as wide as trained weights are. */
const SPREAD = 0.02;

/** For each random 16-bit number, the BF16 value at that quantile. */
function bellTable(): Uint16Array {
  const count = 2 ** 16;
  const values = Float32Array.from(range(0, count), (at) => SPREAD * Math.log((at + 0.5) / (count - at - 0.5)));
  return Uint16Array.from(new Uint32Array(values.buffer), (bits) => bits >>> 16);
}

/** A tensor's worth of 16-bit numbers, which `label` decides. */
function randomWords(label: string): Uint16Array {
  const key = createHash("sha256").update(label).digest();
  const bytes = createCipheriv("aes-256-ctr", key, Buffer.alloc(16)).update(Buffer.alloc(TENSOR_BYTES));
  return new Uint16Array(bytes.buffer, bytes.byteOffset, TENSOR_BYTES / 2);
}

function nudgeValues(words: Uint16Array, dice: Uint16Array, percent: number): void {
  const below = (percent / 100) * 2 ** 16;
  for (let at = 0; at < words.length; at++) {
    const roll = dice[at] ?? 0;
    if (roll < below) words[at] = (words[at] ?? 0) + (roll % 2 ? 1 : -1);
  }
}

function* shardBytes(tensors: number[], model: SampleModel): Generator<Uint8Array> {
  const { seed = 1, retrainEvery = 0, bf16, nudge, note } = model;
  const entries = tensors.map((tensor, at) => [
    nameOf(tensor),
    { dtype: bf16 ? "BF16" : "F16", shape: SHAPE, data_offsets: [at * TENSOR_BYTES, (at + 1) * TENSOR_BYTES] },
  ]);
  const json = JSON.stringify({ __metadata__: { format: "pt", note }, ...Object.fromEntries(entries) });
  const header = Buffer.from(json.padEnd(Math.ceil(json.length / 8) * 8));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  yield Buffer.concat([length, header]);

  const bell = bf16 ? bellTable() : undefined;
  for (const tensor of tensors) {
    const isRetrained = retrainEvery > 0 && layerOf(tensor) % retrainEvery === 0;
    const words = randomWords(`${seed}/${tensor}/${isRetrained}`);
    if (bell) for (let at = 0; at < words.length; at++) words[at] = bell[words[at] ?? 0] ?? 0;
    if (nudge) nudgeValues(words, randomWords(`${seed}/${tensor}/nudge`), nudge);
    yield new Uint8Array(words.buffer, words.byteOffset, TENSOR_BYTES);
  }
}

/** Writes a valid, sharded safetensors model of seeded bytes. A seed gives the same tensors in any number of shards. */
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
