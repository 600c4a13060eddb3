import { describe, expect, test } from "vitest";
import { contentsOf, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

describe.each(
  PULLERS.flatMap((puller) => [
    [puller, "plain HTTP", false],
    [puller, "TLS", true],
  ]),
)("a %s pull over %s", (puller, _, tls) => {
  const service = useService({ tls, puller });
  const weights = (mib) => ({ "weights.bin": seeded(fresh("weights"), mib * MIB + 17) });
  const warm = (mib) => service.deployed(weights(mib), { regions: ["eu-1"] });
  const pull = ({ name, dir }, options) => service.client.pull(dir, { endpoint: name, region: "eu-1", ...options });

  async function pullsRight(model, options) {
    const result = await pull(model, options);
    expect(await contentsOf(model.dir)).toEqual(await contentsOf(model.source));
    return result;
  }

  test("reads ranges in parallel, over fewer connections than requests, and each byte once", async () => {
    const model = await service.deployed(weights(96));
    const { bytes } = await pullsRight(model);
    const { requests, connections, bytesRead } = service.proxies.global;
    expect(connections).toBeGreaterThan(4);
    expect(requests.length).toBeGreaterThan(connections);
    expect(bytesRead).toBeLessThan(bytes * 1.2);
  });

  let twelveMib;
  test.each([
    ["a reset", { reset: true }],
    ["429", { status: 429 }],
    ["500", { status: 500 }],
    ["503", { status: 503, headers: { "retry-after": "1" } }],
    ["a body that ends early", { cutAfter: 1000 }],
    ["a flipped bit", { flipAt: 12 }],
    ["a connection that never answers", { stall: true }],
    ["a connection that stops in the body", { stallAfter: 5000 }],
  ])("gets over %s", async (_, fault) => {
    twelveMib ??= await service.deployed(weights(12));
    const model = { ...twelveMib, dir: scratch() };
    service.proxies.global.onReads((_, count) => (count % 3 === 0 && count < 7 ? fault : undefined));
    await pullsRight(model);
  });

  test("goes on from the last good block", async () => {
    const model = await service.deployed(weights(6));
    service.proxies.global.onReads(() => ({ cutAfter: MIB + 100 }));
    const { bytes } = await pullsRight(model);
    expect(service.proxies.global.bytesRead).toBeLessThanOrEqual(bytes + 6 * 100);
  });

  test("hands a slow connection's remaining range to another", async () => {
    const model = await service.deployed(weights(24));
    // At this rate its range would take longer than the test may.
    service.proxies.global.onReads((_, count) => (count === 2 ? { bytesPerSecond: 16_000 } : undefined));
    await pullsRight(model);
    const slow = service.proxies.global.requests.filter(({ isSigned }) => isSigned)[2];
    expect(slow.down).toBeLessThan(MIB);
  });

  test.each([
    ["ignores Range", { dropRange: true }, /ignored the Range header/],
    [
      "gives a wrong Content-Range",
      { editHeaders: (headers) => Object.assign(headers, { "content-range": "bytes 1-2/3" }) },
      /Content-Range/,
    ],
    ["flips a bit", { flipAt: 3 }, /failed its checksum/],
    ["has lost the object", { status: 404 }, /answered 404/],
  ])("leaves a source that %s, and fails if there is no other", async (_, fault, reason) => {
    const model = await warm(5);
    for (const proxy of Object.values(service.proxies)) proxy.onReads(() => fault);
    await expect(pull(model)).rejects.toThrow(new RegExp(`"weights.bin".*${reason.source}`));
    expect(pathsIn(model.dir)).toEqual([]);

    service.proxies.global.reset();
    const { sources, bytes } = await pullsRight(model);
    expect(sources).toMatchObject({ network: 0, global: bytes });
  });

  test("falls back to the global volume when the region's store is down", async () => {
    const model = await warm(8);
    service.proxies["eu-1"].onReads(() => ({ reset: true }));
    const { sources, bytes } = await pullsRight(model);
    expect(sources.global).toBe(bytes);
  });

  test("leaves a store that only trickles", async () => {
    const model = await warm(3);
    service.proxies["eu-1"].onReads(() => ({ trickle: true }));
    const { sources, bytes } = await pullsRight(model);
    expect(sources.global).toBe(bytes);
  });

  test("stays with the region's store through a passing error", async () => {
    const model = await warm(8);
    service.proxies["eu-1"].onReads((_, count) => (count < 3 ? { status: 500 } : undefined));
    expect((await pullsRight(model)).sources.global).toBe(0);
  });

  test("gives up after a bounded number of tries, and its error holds no signature", async () => {
    const model = await service.deployed({ small: fresh("bytes") });
    service.proxies.global.onReads(() => ({ status: 503 }));
    const error = await pull(model).catch((error) => error);
    expect(error.message).toMatch(/Cannot read "small".*answered 503/);
    expect(error.message).not.toMatch(/signature/i);
    expect(service.proxies.global.requests.filter(({ isSigned }) => isSigned)).toHaveLength(10);
  });

  test("follows redirects, and reads chunked replies and ones that close", async () => {
    const model = await service.deployed(weights(8));
    const seenPaths = new Set();
    service.proxies.global.onReads(({ url, first }, count) => {
      if (seenPaths.size < seenPaths.add(first).size) return { status: 307, headers: { location: url } };
      const editHeaders = (headers) => {
        delete headers["content-length"];
        if (count % 2) headers.connection = "close";
      };
      return { editHeaders };
    });
    await pullsRight(model);
  });

  test("with --verify sha256, notices bytes that were made to pass the CRC32", async () => {
    const model = await warm(1);
    // Adding the CRC's own polynomial to a message leaves its CRC as it was.
    const forge = (body) => Buffer.from(body.map((byte, at) => byte ^ ([0x41, 0x06, 0x71, 0xdb, 0x01][at] ?? 0)));
    service.proxies["eu-1"].onReads(() => ({ editBody: forge }));
    await pull(model);
    expect(await contentsOf(model.dir)).not.toEqual(await contentsOf(model.source));
    const { sources, bytes } = await pullsRight(model, { verify: "sha256" });
    expect(sources.global).toBe(bytes);
  });

  if (tls) {
    test("refuses a certificate that it cannot trust", async () => {
      const { name, dir } = await service.deployed({ small: fresh("bytes") });
      expect(
        await service.cli.fails(["pull", dir, "--endpoint", name], {
          env: { NODE_EXTRA_CA_CERTS: "", SSL_CERT_FILE: undefined },
        }),
      ).toMatch(/certificate/);
    });
  }
});
