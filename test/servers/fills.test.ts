import { describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { readyPaths } from "../support/copies.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";

const weights = (mib) => seeded(fresh("weights"), mib * MIB);
const uploadsBegun = (proxy) =>
  proxy.requests.filter(({ method, url }) => method === "POST" && /[?&]uploads/.test(url)).length;

describe("fills", () => {
  const service = useService({ regions: ["eu-1", "eu-2", "us-1"], near: { "eu-1": ["eu-2"] } });
  const crowd = (name) =>
    Promise.all(range(0, 50).map(() => service.client.pull(scratch(), { endpoint: name, region: "eu-1" })));
  const warmIn = async (name, regions) =>
    service.client.wait({ endpoint: name, release: (await service.client.deploy(name, { regions })).release });

  test("warming reads the model once, and 50 workers that then start together read nothing from the global store", async () => {
    const { name } = await service.deployed({ a: weights(3), b: weights(1) });
    await warmIn(name, ["eu-1"]);
    expect(service.proxies.global.bytesRead).toBe(4 * MIB);
    service.proxies.global.reset();
    await crowd(name);
    expect(service.proxies.global.bytesRead).toBe(0);
  });

  test("50 misses at once make one fill for each blob", async () => {
    const { name } = await service.deployed({ a: weights(2), b: weights(1) }, { regions: ["eu-1"], lazy: true });
    await crowd(name);
    await until("both are there", async () => (await readyPaths(service, name, "eu-1")).length === 2);
    expect([uploadsBegun(service.proxies["eu-1"]), service.proxies["eu-1"].bytesWritten]).toEqual([2, 3 * MIB]);
  });

  test("asking for one file of a library ten times the volume fills that file alone", async () => {
    const files = Object.fromEntries(range(0, 20).map((at) => [`${at}.bin`, weights(1)]));
    const { name, dir } = await service.deployed(files, { regions: ["us-1"], lazy: true, volumeSize: 2 * MIB });
    await service.client.pull(dir, { endpoint: name, region: "us-1", include: ["7.bin"] });
    await until("it is there", async () => (await readyPaths(service, name, "us-1")).length > 0);
    expect([await readyPaths(service, name, "us-1"), service.proxies["us-1"].bytesWritten]).toEqual([["7.bin"], MIB]);
  });

  test("a fill reads from a near region in preference to home", async () => {
    const { name } = await service.deployed({ a: weights(1) }, { regions: ["eu-1"] });
    await warmIn(name, ["eu-1", "eu-2"]);
    expect([service.proxies["eu-1"].bytesRead, service.proxies.global.bytesRead]).toEqual([MIB, 0]);
  });

  test("a fine-tune's unchanged parts are copied inside the region's store", async () => {
    const base = weights(33);
    const { name, dir } = await service.deployed({ base }, { regions: ["eu-1"] });
    const source = folderWith({ base: base.fill(7, 9 * MIB, 10 * MIB) });
    await service.client.wait((await service.client.publish(source, name)).rollouts[0]);
    expect(service.proxies["eu-1"].bytesWritten).toBe(8 * MIB);
    expect((await service.client.pull(dir, { endpoint: name, region: "eu-1" })).sources.global).toBe(0);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  });

  test("a fill and its check get through stores that fail one request in four", async () => {
    const { name } = await service.deployed({ a: weights(64) });
    for (const proxy of [service.proxies.global, service.proxies["eu-1"]]) {
      proxy.rule = ({ path }) =>
        path.includes("blobs/")
          ? [{ status: 503 }, {}, {}, {}, { cutAfter: 70_000 }, {}, {}, {}][proxy.requests.length % 8]
          : undefined;
    }
    await warmIn(name, ["eu-1"]);
  });

  test("a replica that was spoilt on its way in is never served, and is made again", async () => {
    const { name } = await service.deployed({ a: weights(1) });
    const proxy = service.proxies["eu-1"];
    proxy.rule = ({ method }) => ({ flipUpload: method === "PUT" && uploadsBegun(proxy) === 1 });
    await warmIn(name, ["eu-1"]);
    expect(uploadsBegun(proxy)).toBe(2);
  });

  test("a stopped store fails no pull, goes last, holds the rollout with a reason, and all goes on when it is back", async () => {
    const { name, release } = await service.deployed({ a: weights(1) }, { regions: ["eu-1"] });
    const firstSource = async () =>
      (await service.client.resolve({ endpoint: name, region: "eu-1" })).files[0].sources[0].kind;
    service.proxies["eu-1"].rule = () => ({ reset: true });
    expect((await service.client.pull(scratch(), { endpoint: name, region: "eu-1" })).sources.global).toBe(MIB);
    const stderr = await service.cli.fails(["publish", folderWith({ a: weights(1) }), name, "--wait"]);
    expect(stderr).toMatch(
      new RegExp(`cannot be warmed in eu-1. The store "eu-1" is unreachable.*\nhint: ${release} keeps serving`),
    );
    await until("it goes last", async () => (await firstSource()) === "global");
    expect((await service.cli.run(["status", name])).stdout).toContain("eu-1 is held");
    expect(await service.client.check()).toMatchObject({
      ok: false,
      findings: [{ message: expect.stringContaining("could not be checked") }],
    });

    service.proxies["eu-1"].reset();
    await until("it has switched", async () => (await service.client.status(name)).live.id !== release);
    expect(await firstSource()).toBe("network");
    expect(await readyPaths(service, name, "eu-1")).toHaveLength(2);
  });
});

test("the scrub keeps to its rate", async () => {
  const service = await ownService({ policy: { scrub_interval: "1s", scrub_rate: "8MiB" }, regions: [] });
  await service.deployed({ a: weights(64) });
  const startedAt = performance.now();
  await until("it has read four chunks", () => service.proxies.global.bytesRead >= 32 * MIB);
  expect(service.proxies.global.bytesRead).toBeLessThanOrEqual(8 * MIB * (1 + (performance.now() - startedAt) / 1000));
});
