// Which files tensors are read from.

import { resolve } from "node:path";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { folderWith, fresh } from "../support/files.ts";
import { python } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const service = useService();

/** Tensors of two bytes, which are both `value`. */
const weights = (value, ...names) =>
  safetensors(Object.fromEntries(names.map((name) => [name, ["U8", [2], Buffer.alloc(2, value)]])));
const sharded = (value, index, first, second) => ({
  [index]: JSON.stringify({ weight_map: { a: first, b: second } }),
  [first]: weights(value, "a"),
  [second]: weights(value, "b"),
});
const shards = (value, index, name) =>
  sharded(value, index, ...[1, 2].map((at) => `${name.replace("#", `-0000${at}-of-00002`)}.safetensors`));

const INDEX = "model.safetensors.index.json";
const SINGLE = { "model.safetensors": weights(1, "a", "b") };
const FP16 = { "model.fp16.safetensors": weights(2, "a", "b") };
const SHARDS = shards(1, INDEX, "model#");
const FP16_SHARDS = shards(2, "model.safetensors.index.fp16.json", "model.fp16#");
const STALE = { "model-00001-of-00003.safetensors": weights(3, "a", "old") };
const ADAPTER = { "adapter_model.safetensors": weights(4, "lora") };
const PIPELINE = {
  "unet/diffusion_pytorch_model.safetensors": weights(1, "a"),
  "unet/diffusion_pytorch_model.fp16.safetensors": weights(2, "a"),
  "vae/diffusion_pytorch_model.safetensors": weights(3, "a"),
  "text_encoder/model.safetensors": weights(4, "b"),
};

async function published(files, options) {
  const model = fresh("model");
  await service.client.publish(folderWith(files), model, options);
  return model;
}

/** Each tensor's name and value, as in "a1 b1". */
async function read(options) {
  const found = [];
  for await (const { name, data } of service.client.tensors(options)) found.push(`${name}${data[0]}`);
  return found.sort().join(" ");
}

test.each([
  [
    "a variant beside the plain file",
    { ...SINGLE, ...FP16 },
    [{}, "a1 b1"],
    [{ variant: "fp16" }, "a2 b2"],
    [{ include: ["*.safetensors"] }, "a1 b1"],
    [{ include: ["*fp16*"] }, "a2 b2"],
    [{ exclude: ["model.safetensors"] }, "a2 b2"],
    [{ variant: "bf16" }, /no variant "bf16".*model\.fp16\.safetensors/],
    [{ include: ["model.safetensors", "model.fp16.safetensors"] }, /more than one file/],
  ],
  [
    "consolidated beside sharded",
    { ...SHARDS, "consolidated.safetensors": weights(2, "a", "c") },
    [{}, "a1 b1"],
    [{ include: ["consolidated*"] }, "a2 c2"],
  ],
  ["a single file beside an index", { ...shards(2, INDEX, "model#"), ...SINGLE }, [{}, "a1 b1"]],
  ["stale shards", { ...SHARDS, ...STALE }, [{}, "a1 b1"], [{ include: ["*-of-00003.*"] }, "a3 old3"]],
  [
    "an index of files with any names",
    { ...shards(3, "unused.json", "model#"), ...sharded(1, INDEX, "x.1.safetensors", "y.safetensors") },
    [{}, "a1 b1"],
  ],
  [
    "sharded variants",
    {
      ...SHARDS,
      ...FP16_SHARDS,
      ...shards(3, "model.safetensors.bf16.index.json", "model#.bf16"),
    },
    [{}, "a1 b1"],
    [{ variant: "fp16" }, "a2 b2"],
    [{ variant: "bf16" }, "a3 b3"],
    [{ variant: "fp16", rank: 0, worldSize: 2 }, "a2"],
    [{ rank: 1, worldSize: 2 }, "b1"],
    [{ rank: 1, worldSize: 2, split: "slices" }, "a1 b1"],
  ],
  [
    "a diffusers pipeline",
    PIPELINE,
    [{}, /unet\/diffusion_pytorch_model\.safetensors.*vae\/.*`subfolder` \("text_encoder", "unet", "vae"\)/],
    [{ rank: 0, worldSize: 3 }, /`subfolder`/],
    [{ subfolder: "unet" }, "a1"],
    [{ subfolder: "unet/", variant: "fp16" }, "a2"],
    [{ include: ["unet/*", "text_encoder/*"], variant: "fp16" }, "a2 b4"],
    [{ subfolder: "vae", variant: "fp16" }, /no variant/],
    [{ subfolder: "une" }, /"une" has no safetensors.*"unet"/],
  ],
  [
    "an adapter beside its base",
    { ...SINGLE, ...ADAPTER },
    [{}, "a1 b1"],
    [{ include: ["model.safetensors", "adapter*"] }, "a1 b1 lora4"],
  ],
  ["only a variant", FP16_SHARDS, [{}, "a2 b2"]],
  [
    "only two variants",
    { ...FP16, "model.bf16.safetensors": weights(3, "a") },
    [{}, /model\.bf16\.safetensors.*model\.fp16\.safetensors.*`variant` \("bf16", "fp16"\)/],
  ],
  [
    "other names",
    { "x.safetensors": weights(1, "a"), "x.2.safetensors": weights(2, "b"), "y/z.safetensors": weights(3, "c") },
    [{}, "a1 b2 c3"],
  ],
  [
    "other names that share a tensor",
    { "x.safetensors": weights(1, "a", "b"), "y.safetensors": weights(2, "a") },
    [{}, /"a" is in more than one file: "x.safetensors", "y.safetensors".*`include`/],
    [{ names: ["b"] }, "b1"],
  ],
])("with %s, no name comes twice", async (_, files, ...cases) => {
  const model = await published(files);
  for (const [options, expected] of cases) {
    service.proxies.global.reset();
    const found = await read({ model, ...options }).catch(({ message, hint }) => `${message} ${hint}`);
    if (typeof expected === "string") expect(found, JSON.stringify(options)).toBe(expected);
    else expect([found, service.proxies.global.bytesRead]).toEqual([expect.stringMatching(expected), 0]);
  }
});

test("an endpoint's base comes without the LoRA that is mounted under it, in Python too", async () => {
  const [base, lora, endpoint] = [await published({ ...SINGLE, ...FP16 }), await published(ADAPTER), fresh("chat")];
  const { release } = await service.client.deploy(endpoint, { models: [base, `${lora}=lora`] });
  await service.client.wait({ endpoint, release });
  const values = (choice) =>
    python("clients", "with_warmstart.py", ["values", JSON.stringify([{ endpoint, ...choice }])], {
      ...service.cli.env,
      PYTHONPATH: resolve("python"),
    });
  expect(await values({})).toEqual({ a: [1, 1], b: [1, 1] });
  expect(await values({ variant: "fp16" })).toEqual({ a: [2, 2], b: [2, 2] });
  expect(await values({ subfolder: "lora" })).toEqual({ lora: [4, 4] });
});

test("an index that lacks a shard is refused", async () => {
  const { "model-00002-of-00002.safetensors": _, ...files } = SHARDS;
  await expect(read({ model: await published(files, { force: true }) })).rejects.toThrow("model-00002-of-00002");
});

test("the choice holds on every page of a plan, and the first page is refused for a name on the last", async () => {
  const many = range(0, 20_000).map((at) => `t${at}`);
  const files = {
    ...SHARDS,
    "model-00001-of-00002.safetensors": weights(1, "a", ...many.slice(1)),
    "z.safetensors": weights(2, "t7"),
  };
  const model = await published(files);
  const plan = await service.client.resolve({ model, tensors: {} });
  expect(plan.files.map(({ tensors }) => tensors.length)).toEqual([20_000, 1]);
  await expect(read({ model, include: ["model*", "z*"] })).rejects.toThrow('"t7" is in more than one file');
});
