// What goes into a fixture. The large file is a pattern, so that it has several chunks and still packs small.

const DATA_BYTES = 9 * 2 ** 20;

function weights(pattern) {
  const header = JSON.stringify({
    "layer.weight": { dtype: "U8", shape: [DATA_BYTES], data_offsets: [0, DATA_BYTES] },
  });
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  return Buffer.concat([length, Buffer.from(header), Buffer.alloc(DATA_BYTES, pattern)]);
}

const common = { "tokenizer/ü ?#%.json": "{}", empty: "", "env/lib/packed.py": "print()\n" };

export const FILES = {
  first: { ...common, "config.json": '{"run": 1}', "removed.txt": "only in the first version" },
  second: { ...common, "config.json": '{"run": 2}', "model.safetensors": weights("weights") },
  regional: { "adapter.bin": "on a network volume" },
  triton: { "run.sh": "#!/bin/sh\n", "ensemble/config.pbtxt": "" },
  outputs: { "run 1/log.txt": "a volume's own file", "run 1/empty": "" },
  compiled: { "compile-cache": "what a worker has compiled" },
};

/** Commands whose answers a later release must still give. It may add fields. */
export const QUESTIONS = [
  ["model", "list"],
  ["model", "show", "acme/llama"],
  ["endpoint", "show", "chat"],
  ["endpoint", "show", "library"],
  ["endpoint", "show", "rolled-back"],
  ["model", "show", "triton"],
  ["volume", "show", "global"],
  ["ls", "-r", "vol://global/outputs"],
  ["key", "list"],
  ["audit"],
];
