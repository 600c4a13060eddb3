// What goes into a fixture. The large files repeat a pattern, so that they have several blocks and still pack small.

import { createHash } from "node:crypto";
import { range } from "../../protocol/batches.ts";
import { BLOCK_BYTES } from "../../protocol/checksums.ts";
import { safetensors } from "../support/weights.ts";

/** Two chunks, and so two parts. */
const DATA_BYTES = 9 * BLOCK_BYTES;
const PATTERN_VALUES = 1024;

const noise = (at) => createHash("sha256").update(String(at)).digest();

/** A block of bell-shaped values, of which `isNudged` chooses those that have their last bit flipped. */
function tensor(dtype, isNudged = () => false) {
  const width = dtype === "F32" ? 4 : 2;
  const values = range(0, PATTERN_VALUES).map((at) => {
    const [a, b, c] = noise(at);
    const value = Buffer.from(Float32Array.of((a + b + c - 382) / 9999).buffer).subarray(-width);
    if (isNudged(at)) value[0] ^= 1;
    return value;
  });
  return [dtype, [BLOCK_BYTES / width], Buffer.alloc(BLOCK_BYTES, Buffer.concat(values))];
}

/** Between them, these changes have a delta use each kind of block: unchanged, a list of changes, and XOR planes. */
const base = { full: tensor("F32"), kept: tensor("BF16"), few: tensor("BF16"), half: tensor("BF16") };
const tuned = {
  ...base,
  few: tensor("BF16", (at) => at % 100 === 0),
  half: tensor("BF16", (at) => noise(at)[3] < 128),
};
export const TENSORS = Object.keys(base).sort();

const weights = safetensors({ "layer.weight": ["U8", [DATA_BYTES], Buffer.alloc(DATA_BYTES, "weights")] });
const common = { "tokenizer/ü ?#%.json": "{}", empty: "", "env/lib/packed.py": "print()\n" };

export const FILES = {
  first: { ...common, "config.json": '{"run": 1}', "removed.txt": "only in the first version" },
  second: { ...common, "config.json": '{"run": 2}', "model.safetensors": weights },
  base: { "model.safetensors": safetensors(base) },
  tuned: { "model.safetensors": safetensors(tuned) },
  regional: { "adapter.bin": "on a network volume" },
  triton: { "run.sh": "#!/bin/sh\n", "ensemble/config.pbtxt": "" },
  imported: { "README.md": "from the Hub" },
  outputs: { "run 1/log.txt": "a volume's own file", "run 1/empty": "" },
  streamed: { whole: "through the S3 API, and not summed yet", parts: "an upload that is still open" },
  compiled: { "compile-cache": "what a worker has compiled" },
};

/** Commands whose answers a later release must still give. It may add fields. */
export const QUESTIONS = [
  ["model", "list"],
  ["model", "show", "acme/llama"],
  ["model", "show", "triton"],
  ["model", "show", "tuned"],
  ["endpoint", "show", "chat"],
  ["endpoint", "show", "library"],
  ["endpoint", "show", "rolled-back"],
  ["endpoint", "show", "tuning"],
  ["endpoint", "workers", "tuning"],
  ["volume", "show", "global"],
  ["volume", "show", "bucket"],
  ["ls", "-r", "vol://global/outputs"],
  ["key", "list"],
  ["webhook", "list"],
  ["webhook", "failures"],
  ["audit"],
];

/** Those whose answers reach back only so far, so that a test has to make the rows younger first. */
export const DATED_QUESTIONS = {
  events: ["events", "--last", "200"],
  usage: ["usage", "--by", "endpoint", "--days", "366"],
};
