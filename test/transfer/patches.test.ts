import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { inPages, range } from "../../protocol/batches.ts";
import { sum } from "../../protocol/quantities.ts";
import { manifestEntry } from "../servers/access/world.ts";
import { has } from "../support/available.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { pythonCli } from "../support/publishers.ts";
import { useService } from "../support/service.ts";
import { ggufStart, safetensors, uint32, withLength } from "../support/weights.ts";

/** No tensor ends where a block does. */
const TENSOR_BYTES = 750_000;
/** What the requests' JSON may add, with the starts of files that the Python client has the service inspect. */
const OVERHEAD = 60_000;

function newTensors(count = 24, bytes = TENSOR_BYTES) {
  return range(0, count).map((nth) => [`layers.${nth}.weight`, ["U8", [bytes], seeded(fresh("tensor"), bytes)]]);
}

function sharded(tensors, shards, metadata) {
  const files = inPages(tensors, Math.ceil(tensors.length / shards)).map((some, nth) => [
    `model-0000${nth + 1}-of-0000${shards}.safetensors`,
    safetensors(Object.fromEntries(some), metadata),
  ]);
  return Object.fromEntries(files);
}

/** A service behind a proxy, and a publish by one client that counts what it sends to the service and the store. */
function usePublisher(client, options) {
  const service = useService({ regions: [], ...options });
  let front;
  beforeAll(async () => {
    front = await FaultProxy.start(service.url);
  });
  afterAll(() => front?.stop());

  async function publish(files, name, { frontRule, args = [] } = {}) {
    const [source, store] = [folderWith(files), service.proxies.global];
    front.reset();
    store.requests = [];
    if (frontRule) front.rule = frontRule;
    const cli = client === "Python" ? pythonCli(service.cli.env) : service.cli;
    const result = await cli.json(["publish", source, name, ...args], { env: { WARMSTART_URL: front.url } });
    const sent = sum([...front.requests, ...store.requests.filter(({ isSigned }) => isSigned)], ({ up }) => up);
    const calls = (route) => front.requests.filter(({ path }) => path.endsWith(route)).length;
    const dir = scratch();
    await service.client.pull(dir, { model: `${name}@${result.version}` });
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    return { ...result, sent, calls };
  }

  async function newModel(files) {
    return (await service.client.publish(folderWith(files), fresh("model"))).model;
  }
  return { service, publish, newModel };
}

describe.each(["TypeScript", ...(has.clients ? ["Python"] : [])])("a publish by the %s client", (client) => {
  const { service, publish, newModel } = usePublisher(client);

  test("sends only the headers of tensors that have shifted, changed shards or changed order", async () => {
    const tensors = newTensors();
    const name = await newModel(sharded(tensors, 2));
    for (const files of [sharded(tensors, 2, { note: "longer" }), sharded(tensors.toReversed(), 5)]) {
      const { sent, bytes, bytesUploaded } = await publish(files, name);
      expect(bytesUploaded).toBe(bytes - tensors.length * TENSOR_BYTES);
      expect(sent).toBeLessThan(OVERHEAD);
    }
  });

  test("sends changed tensors, and none of their neighbours", async () => {
    const [tensors, others] = [newTensors(60, 150_000), newTensors(60, 150_000)];
    const name = await newModel(sharded(tensors, 1));
    const tuned = tensors.map((tensor, nth) => (nth % 4 === 1 ? others[nth] : tensor));
    const { sent, bytes, bytesUploaded } = await publish(sharded(tuned, 1, { step: "2" }), name);
    expect(bytesUploaded).toBe(bytes - 45 * 150_000);
    expect(sent).toBeLessThan(bytesUploaded + OVERHEAD);
  });

  test("sends none of the small tensors that are shuffled behind a header of odd length", async () => {
    const tensors = newTensors(90, 30_001);
    const name = await newModel(sharded(tensors, 1));
    const shuffled = range(0, tensors.length).map((nth) => tensors[(nth * 7) % tensors.length]);
    const { bytes, bytesUploaded } = await publish(sharded(shuffled, 3, { note: "odd" }), name);
    expect(bytesUploaded).toBe(bytes - 90 * 30_001);
  });

  test("sends only the first block of a renamed GGUF file whose metadata has grown", async () => {
    const data = seeded(fresh("data"), 4 * MIB);
    const gguf = (text, bytes = data) =>
      Buffer.concat([ggufStart(0, 1), withLength("template"), uint32(8), withLength(text), bytes]);
    const name = await newModel({ "mmproj.gguf": gguf("", seeded("other", MIB)), "v1.gguf": gguf("short") });
    expect((await publish({ "v2.gguf": gguf("a longer one") }, name)).sent).toBeLessThan(MIB + OVERHEAD);
  });

  test("compares only a sample of an unrelated model", async () => {
    const name = await newModel(sharded(newTensors(1, 40 * MIB), 1));
    const { bytes, bytesUploaded, calls } = await publish(sharded(newTensors(1, 40 * MIB), 1), name);
    expect([bytesUploaded, calls("/sums"), calls("/patches")]).toEqual([bytes, 1, 0]);
  });

  test("uploads a file whole if a changed tensor has kept its CRC32", async () => {
    const tensors = newTensors(2);
    const name = await newModel(sharded(tensors, 1));
    // CRC32's own polynomial, which leaves every sum as it was.
    for (const [at, bits] of [0x41, 0x06, 0x71, 0xdb, 0x01].entries()) tensors[0][1][2][at] ^= bits;
    const { bytes, bytesUploaded, calls } = await publish(sharded(tensors, 1), name);
    expect(calls("/patches")).toBeGreaterThan(0);
    expect(bytesUploaded).toBeGreaterThan(bytes);
  });

  test("uploads a part whole if a proxy refuses its patch", async () => {
    const tensors = newTensors(2);
    const name = await newModel(sharded(tensors, 1));
    const frontRule = ({ path }) => (path.endsWith("/patches") ? { status: 413 } : undefined);
    const { bytes, bytesUploaded } = await publish(sharded(tensors, 1, { note: "a" }), name, { frontRule });
    expect(bytesUploaded).toBe(bytes);
  });

  // A directory store's own reads pass no proxy.
  if (has.minio)
    test("uploads a part whole if its base goes after the comparison", async () => {
      const tensors = newTensors(2);
      const name = await newModel(sharded(tensors, 1));
      const store = service.proxies.global;
      const { path: base } = store.requests.findLast(({ isSigned, method }) => isSigned && method === "PUT");
      const gone = { status: 404, body: "<Error><Code>NoSuchKey</Code></Error>" };
      const frontRule = ({ path }) => {
        if (path.endsWith("/patches")) store.rule = (seen) => (seen.path === base ? gone : undefined);
      };
      const { bytes, bytesUploaded } = await publish(sharded(tensors, 1, { note: "a" }), name, { frontRule });
      expect(bytesUploaded).toBeGreaterThan(bytes);
    });
});

describe("the service", () => {
  const { service, publish, newModel } = usePublisher("TypeScript");

  test("composes the parts for a store that copies none", async () => {
    const tensors = newTensors(12);
    const name = await newModel(sharded(tensors, 1));
    service.proxies.global.rule = ({ headers }) => (headers["x-amz-copy-source"] ? { status: 501 } : undefined);
    expect((await publish(sharded(tensors, 1, { note: "a" }), name)).sent).toBeLessThan(OVERHEAD);
  });

  test("lets several publishes patch the same blob at once", async () => {
    const tensors = newTensors(12);
    const name = await newModel(sharded(tensors, 1));
    const source = folderWith(sharded(tensors, 1, { note: "a" }));
    const all = await Promise.all(["a", "b", "c"].map((tag) => service.client.publish(source, `${name}:${tag}`)));
    expect(new Set(all.map(({ version }) => version)).size).toBe(1);
    expect(sum(all, ({ bytesUploaded }) => bytesUploaded)).toBeLessThan(OVERHEAD);
  });

  test("takes a new model's tensors from the version that it begins with", async () => {
    const tensors = newTensors(2);
    const args = ["--from", await newModel(sharded(tensors, 1))];
    expect((await publish(sharded(tensors, 1, { note: "a" }), fresh("heir"), { args })).sent).toBeLessThan(OVERHEAD);
  });

  test("lists bases in pages, gives another account nothing of them, and refuses a patch that does not fit", async () => {
    const model = await newModel(sharded(newTensors(2), 2));
    const post = async (path, body, key) => (await service.call("POST", path, body, key)).body;
    const own = `/publishes/${(await post("/publishes", { model })).id}`;
    const first = (await service.call("GET", `${own}/bases?limit=1`)).body;
    const second = (await service.call("GET", `${own}/bases?limit=1&cursor=${first.cursor}`)).body;
    expect([second.items[0].path, second.cursor]).toEqual(["model-00002-of-00002.safetensors", undefined]);

    const stored = { base: first.items[0].digest, baseOffset: 0, length: 10 };
    const beyond = { ...stored, baseOffset: MIB };
    expect((await post(`${own}/sums`, { ranges: [stored, beyond] })).crc32).toEqual([expect.any(Number), null]);

    await service.client.createAccount("other");
    const { key } = await service.client.createKey({ name: "other", role: "write", account: "other" });
    const route = `/publishes/${(await post("/publishes", { model }, key)).id}`;
    expect(await post(`${route}/sums`, { ranges: [stored] }, key)).toEqual({ crc32: [null] });
    const file = manifestEntry("copy", "0123456789");
    await post(`${route}/files`, { files: [file] }, key);
    await post(`${route}/uploads`, { digests: [file.digest] }, key);
    const patch = (segment, offset = 0) =>
      post(`${route}/patches`, { digest: file.digest, offset, segments: [{ ...stored, offset: 0, ...segment }] }, key);
    expect(await patch({})).toEqual({ declined: true });
    expect((await patch({}, 5)).detail).toMatch(/No part of the blob starts at byte 5/);
    expect((await patch({ offset: 1 })).detail).toMatch(/leaves its part/);
    expect((await patch({ length: 4 })).detail).toMatch(/leave 6 bytes of the part, and 0 came/);
  });
});

describe("a directory store", () => {
  const { publish, newModel } = usePublisher("TypeScript", { directories: true });

  test("makes parts from the last version too", async () => {
    const tensors = newTensors(12);
    const name = await newModel(sharded(tensors, 1));
    for (const files of [sharded(tensors, 1, { note: "a" }), sharded(tensors.toReversed(), 3)])
      expect((await publish(files, name)).sent).toBeLessThan(OVERHEAD);
  });
});
