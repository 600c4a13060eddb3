// Weights that no worker could load are refused, from a folder, from a volume and from the Hub.

import { expect, test } from "vitest";
import { readGgufHeader } from "../../protocol/formats/gguf.ts";
import { readSafetensorsHeader } from "../../protocol/formats/safetensors.ts";
import { folderWith, fresh, seeded } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { publishByBoth } from "../support/publishers.ts";
import { python } from "../support/s3.ts";
import { ownService } from "../support/service.ts";
import { ggufStart, safetensors, uint32, uint64, withLength } from "../support/weights.ts";

const GGUF = ggufStart(0, 0);
const shard = (...names) => safetensors(Object.fromEntries(names.map((name) => [name, ["U8", [1], Buffer.alloc(1)]])));
const [FIRST, SECOND] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const indexOf = (weight_map) => ({ "model.safetensors.index.json": JSON.stringify({ weight_map }) });
const SHARDED = { ...indexOf({ a: FIRST, b: SECOND }), [FIRST]: shard("a"), [SECOND]: shard("b") };
/** The two ends of a zip archive: the first entry's mark, and the record that says where its directory is. */
const ZIP = Buffer.concat([
  Buffer.from("PK\x03\x04"),
  seeded("zip", 100_000),
  Buffer.concat([Buffer.from("PK\x05\x06")], 12),
  uint32(4),
  uint32(100_000),
  Buffer.alloc(2),
]);

const REFUSED = [
  [{ "t-00001-of-00003.gguf": GGUF, "t-00003-of-00003.gguf": GGUF }, "Missing: t-00002-of-00003.gguf."],
  [{ [`unet/${SECOND}`]: shard("b") }, `Missing: unet/${FIRST}.`],
  [{ ...SHARDED, [SECOND]: shard("c") }, `puts the tensor "b" in ${SECOND}, which lacks it`],
  [{ "pytorch_model.bin": ZIP.subarray(0, -1) }, "pytorch_model.bin is damaged: it is cut short"],
  [{ "last.ckpt": ZIP.subarray(0, 500) }, "last.ckpt is damaged: it is cut short"],
  [{ "m.pt": "" }, "m.pt is damaged: it is cut short"],
  [{ "m.onnx": "\n<!DOCTYPE html><title>Sign in</title>" }, "m.onnx is damaged: it is a web page"],
];
const WHOLE = {
  ...SHARDED,
  "t-00001-of-00002.gguf": GGUF,
  "t-00002-of-00002.gguf": GGUF,
  "from-zero-00000-of-00001.safetensors": shard("z"),
  "pytorch_model.bin": ZIP,
  "legacy.pt": Buffer.from("80028a0a6cfc9c46f9206aa850192e", "hex"),
  "data-00001-of-00009.bin": seeded("data", 300),
  "empty.bin": "",
  "lib/site-packages/paths.pth": "",
};

test.each(["a folder", "a volume", "the Hub"])("from %s", async (way) => {
  const hub = await startHub({});
  const service = await ownService({ policy: { hub_url: hub.url, allow_private_buckets: true } });
  async function publish(files, options) {
    const model = fresh("model");
    let source = folderWith(files);
    hub.files = files;
    if (way === "a volume") await service.client.copy(source, `vol://global/${model}`, { recursive: true });
    source = { "a volume": `vol://global/${model}`, "the Hub": "hf://acme/repo" }[way] ?? source;
    return publishByBoth(service, source, model, options);
  }
  for (const [files, refusal] of REFUSED) await expect(publish(files)).rejects.toThrow(refusal);
  await expect(publish(WHOLE, { exclude: ["t-00002*"] })).rejects.toThrow(
    "Left out by the globs: t-00002-of-00002.gguf",
  );

  const include = ["*", "*.safetensor"];
  const { model: from, files, notes } = await publish({ ...WHOLE, [`._${FIRST}`]: "attributes" }, { include });
  expect(files).toBe(Object.keys(WHOLE).length);
  expect(notes).toContain(`Left out: ._${FIRST}.`);
  expect(notes).toContain(`--include '*.safetensor' matches no file. The nearest is "${FIRST}".`);

  await expect(publish({ [SECOND]: shard("c") }, { from })).rejects.toThrow('puts the tensor "b" in');
  await expect(publish(indexOf({ b: FIRST }), { from })).rejects.toThrow(`"b" in ${FIRST}`);
  await publish({ [SECOND]: shard("b", "c"), "t-00002-of-00002.gguf": GGUF }, { from });
});

test.each([
  [40, "NVFP4", 72],
  [41, "Q1_0", 18],
  [42, "Q2_0", 36],
])("128 elements of the GGUF type %i, %s, take %i bytes", (type, quantisation, bytes) => {
  const header = Buffer.concat([ggufStart(1, 0), withLength("w"), uint32(1), uint64(128), uint32(type), uint64(0)]);
  expect(readGgufHeader(header)).toMatchObject({ fileBytes: 64 + bytes, weights: { quantisation } });
});

test.each([
  ["F4", 4],
  ["F6_E2M3", 6],
  ["F8_E4M3FNUZ", 8],
  ["BF16", 16],
])("8 elements of %s take %i bytes, and no other number", (dtype, bytes) => {
  const flawAt = (length) => readSafetensorsHeader(safetensors({ w: [dtype, [8], Buffer.alloc(length)] })).flaw;
  expect([flawAt(bytes), flawAt(bytes + 1)]).toEqual([undefined, expect.stringContaining(`not 8 of ${dtype}`)]);
});

test("tensors() reads F4, whole and in slices that end with a byte", async () => {
  const { client, cli } = await ownService();
  const bytes = Buffer.from("1032547698ba", "hex");
  await client.publish(folderWith({ "model.safetensors": safetensors({ w: ["F4", [4, 3], bytes] }) }), "m");
  const values = (choice) =>
    python("clients", "with_warmstart.py", ["values", JSON.stringify([{ model: "m", ...choice }])], cli.env);
  const { w } = await values({});
  expect(w.flat()).toEqual([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5]);
  expect(await values({ rank: 1, world_size: 2, split: "slices" })).toEqual({ w: w.slice(2) });
});
