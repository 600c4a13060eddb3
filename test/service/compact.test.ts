import { expect, test } from "vitest";
import { BLOCK_BYTES, blockCount, pieceOf } from "../../protocol/checksums.ts";
import { BlockIndex } from "../../protocol/compact/block-index.ts";
import { decodeBlock } from "../../protocol/compact/decode.ts";
import { bf16Weights } from "../support/compact.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { allow_private_buckets: true } });

async function planned({ name }, region, request = { forms: [1] }) {
  return (await service.call("POST", `/endpoints/${name}/resolve`, { region, ...request })).body.files;
}

/** As a client that speaks only HTTP would. */
async function decoded({ size, compact }) {
  const index = new BlockIndex(Buffer.from(compact.index, "base64"), size);
  const object = Buffer.from(await (await fetch(compact.source.url)).arrayBuffer());
  const file = Buffer.alloc(size);
  for (let block = 0; block < blockCount(size); block++) {
    const [coded, plain] = [index.rangeOf({ from: block, to: block + 1 }), pieceOf(size, BLOCK_BYTES, block)];
    const bytes = object.subarray(coded.offset, coded.offset + coded.length);
    await decodeBlock(
      { method: index.methodOf(block), bytes },
      file.subarray(plain.offset, plain.offset + plain.length),
    );
  }
  return file;
}

test("after the wait each volume has the form, and a plan offers it only to those who ask", async () => {
  const weights = await bf16Weights(16);
  const model = await service.deployed({ "w.safetensors": weights }, { regions: ["eu-1"] });
  for (const [region, kind] of Object.entries({ "eu-1": "network", "us-1": "global" })) {
    const [file] = await planned(model, region);
    expect(file.compact).toMatchObject({ format: 1, source: { kind } });
    expect((await decoded(file)).equals(weights)).toBe(true);
    const { compact: _, ...plain } = file;
    for (const request of [{}, { forms: [2] }]) expect(await planned(model, region, request)).toEqual([plain]);
    expect(file.sources.map(({ copy }) => copy)).not.toContain(file.compact.source.copy);
  }
  const { compact, compactForms } = await service.client.status(model.name);
  expect(compact).toBe(true);
  expect(compactForms).toMatchObject(Array(2).fill({ readyBytes: weights.length, pendingBytes: 0 }));
  expect(compactForms[0].storedBytes / weights.length).toBeLessThan(0.7);
  expect((await service.client.showVolume(compactForms[0].volume)).compactBytes).toBe(compactForms[0].storedBytes);
  expect((await service.cli.run(["status", model.name])).stdout).toMatch(/Compact form on global: 16.8 MB in 11.\d MB/);
  expect((await service.client.check({ deep: true })).findings).toEqual([]);
});
