// Writes a 64 MiB safetensors model of random weights, to try things on: node examples/make-model.mjs FOLDER
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const folder = process.argv[2] ?? "model";
const shape = [1024, 2048];
const layers = Array.from({ length: 8 }, () =>
  Buffer.from(new Float32Array(shape[0] * shape[1]).map(Math.random).buffer),
);

const entries = layers.map(({ length }, layer) => [
  `layers.${layer}.weight`,
  { dtype: "F32", shape, data_offsets: [layer * length, (layer + 1) * length] },
]);
const json = JSON.stringify(Object.fromEntries(entries));
const header = Buffer.from(json.padEnd(Math.ceil(json.length / 8) * 8));
const headerLength = Buffer.alloc(8);
headerLength.writeUInt32LE(header.length);

mkdirSync(folder, { recursive: true });
writeFileSync(join(folder, "model.safetensors"), Buffer.concat([headerLength, header, ...layers]));
