import { readFileSync } from "node:fs";
import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { scratch } from "./files.ts";

let seed = 0;

/** The bytes of a new safetensors file of bell-shaped BF16. `mib` is a multiple of 4. */
export async function bf16Weights(mib = 4) {
  const folder = scratch();
  await writeSampleModel(folder, { mib, shards: 1, bf16: true, seed: ++seed });
  return readFileSync(join(folder, "model-00001-of-00001.safetensors"));
}
