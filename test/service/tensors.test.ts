import { beforeAll, expect, test } from "vitest";
import { groupBy, range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const service = useService();

const layer = (number, seed = number) => ({
  [`model.layers.${number}.norm`]: ["F32", [7], seeded(`n${number}`, 28)],
  [`model.layers.${number}.weight`]: ["BF16", [1025, 1500], seeded(seed, 1025 * 3000)],
});
const FIRST = { scalar: ["F32", [], seeded("s", 4)], none: ["F32", [0, 3], Buffer.alloc(0)], ...layer(0), ...layer(1) };
const SECOND = { ...layer(2), ...layer(10) };
const ALL = { ...FIRST, ...SECOND };

async function read(options) {
  const tensors = [];
  for await (const tensor of service.client.tensors({ model: "m", ...options })) tensors.push(tensor);
  return tensors;
}

beforeAll(() =>
  service.client.publish(
    folderWith({ "a.safetensors": safetensors(FIRST), "b.safetensors": safetensors(SECOND), "config.json": "{}" }),
    "m",
  ),
);

test("tensors are chosen by name and by layer, and only their blocks are read", async () => {
  const names = async (options) => (await read(options)).map(({ name }) => name).sort();
  expect(await names({ patterns: ["*.norm"], layers: [1, 10] })).toEqual([
    "model.layers.1.norm",
    "model.layers.2.norm",
  ]);
  service.proxies.global.reset();
  const [{ data, shape, dtype }] = await read({ names: ["model.layers.10.weight"] });
  expect([dtype, shape, data.equals(ALL["model.layers.10.weight"][2])]).toEqual(["BF16", [1025, 1500], true]);
  const { files } = await service.client.resolve({ model: "m", tensors: { layers: [10, 11] } });
  expect(files).toMatchObject([
    { path: "b.safetensors", ranges: [{ offset: 2 * MIB, length: service.proxies.global.bytesRead }] },
  ]);
  await expect(read({ patterns: ["nope"] })).rejects.toThrow("No tensor matches");
  await expect(read({ rank: 2, worldSize: 2 })).rejects.toThrow("rank must be less");
});

test.each(["tensors", "slices"])("the ranks' %s add up to exactly the whole", async (split) => {
  for (const worldSize of [1, 3, 16]) {
    const shares = [];
    for (const rank of range(0, worldSize))
      shares.push(...(await read({ rank, worldSize, split, maxMemory: 4 * MIB })));
    const joined = [...groupBy(shares, ({ name }) => name)].map(([name, parts]) => [
      name,
      sha256Hex(Buffer.concat(parts.map(({ data }) => data))),
    ]);
    expect(Object.fromEntries(joined)).toEqual(
      Object.fromEntries(Object.entries(ALL).map(([name, [, , bytes]]) => [name, sha256Hex(bytes)])),
    );
  }
});

test("a flipped bit never reaches a tensor, and a reader may leave early", async () => {
  service.proxies.global.onReads((_, count) => (count === 1 ? { flipAt: 500 } : undefined));
  for (const { name, data } of await read({})) expect(data.equals(ALL[name][2])).toBe(true);
  for await (const _ of service.client.tensors({ model: "m" })) break;
});

test("model show counts parameters, and names a GGUF's quantisation", async () => {
  expect(await service.cli.json(["model", "show", "m"])).toMatchObject({
    parameters: 4 * 1025 * 1500 + 29,
    dtypes: { F32: 29 },
  });
  await service.client.publish("test/fixtures/tiny.gguf", "quantised");
  expect((await service.cli.run(["model", "show", "quantised"])).stdout).toMatch(/quantisation +Q8_0/);
});

test("a file that came through the S3 API is indexed too", async () => {
  await (await s3Access(service)).s3.putObject({
    Bucket: "global",
    Key: "w/a.safetensors",
    Body: safetensors(layer(5)),
  });
  await service.client.publish("vol://global/w", "by-s3");
  expect(await read({ model: "by-s3" })).toHaveLength(2);
});

test.each([{}, { note: "this moves every tensor" }])(
  "model diff names exactly the tensors that changed: %o",
  async (metadata) => {
    const second = { ...layer(2, "retrained"), ...layer(10), "model.layers.10.norm": ["F32", [7], Buffer.alloc(28)] };
    await service.client.publish(
      folderWith({ "a.safetensors": safetensors(FIRST), "b.safetensors": safetensors(second, metadata), new: "" }),
      "m:tuned",
    );
    expect(await service.cli.json(["model", "diff", "m", "m:tuned"])).toMatchObject({
      files: { added: ["new"], removed: ["config.json"], changed: ["b.safetensors"], unchanged: 1 },
      tensors: { added: [], removed: [], changed: ["model.layers.2.weight", "model.layers.10.norm"], unchanged: 8 },
    });
  },
);
