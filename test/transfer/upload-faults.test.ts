import { describe, expect, test } from "vitest";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

describe.each([
  ["plain HTTP", false],
  ["TLS", true],
])("a publish over %s", (_, tls) => {
  const service = useService({ tls });
  const sourceOf = (mib) => folderWith({ "weights.bin": seeded(fresh("weights"), mib * MIB) });

  async function publishesRight(source, name = fresh("model")) {
    const published = await service.client.publish(source, name);
    const dir = scratch();
    await service.client.pull(dir, { model: name });
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    return published;
  }

  test.each([
    ["a reset", { reset: true }],
    ["429", { status: 429 }],
    ["500", { status: 500 }],
    ["503", { status: 503 }],
    ["a lost reply", { loseReply: true }],
    ["a stall", { stall: true }],
  ])("gets over %s, and sends only that part again", async (_, fault) => {
    service.proxies.global.onUploads((_, count) => (count === 1 ? fault : undefined));
    await publishesRight(sourceOf(17));
    expect(service.proxies.global.bytesWritten).toBeLessThanOrEqual(25 * MIB);
  });

  test("sends a blob again if the service finds that it arrived damaged", async () => {
    service.proxies.global.onUploads((_, count) => ({ flipUpload: count === 0 }));
    expect((await publishesRight(sourceOf(2))).bytesUploaded).toBe(4 * MIB);
  });

  test("makes no version if the bytes never arrive right", async () => {
    const name = fresh("model");
    service.proxies.global.onUploads(() => ({ flipUpload: true }));
    await expect(service.client.publish(sourceOf(1), name)).rejects.toThrow(
      /weights.bin failed the service's check 3 times/,
    );
    await expect(service.client.showVersion(name)).rejects.toMatchObject({ code: "not_found" });
  });

  test("gives up on a store that keeps failing, and names the file", async () => {
    service.proxies.global.onUploads(() => ({ status: 500 }));
    await expect(service.client.publish(sourceOf(1), fresh("model"))).rejects.toThrow(
      /Cannot upload .*weights.bin.*answered 500/,
    );
  });

  test("resumes after kill -9 with the parts that are lacking", async () => {
    const [source, name] = [sourceOf(40), fresh("model")];
    const proxy = service.proxies.global;
    proxy.onUploads((_, count) => ({ stall: count >= 3 }));
    const interrupted = service.cli.start(["publish", source, name]);
    await until(
      "three parts are stored",
      () => proxy.requests.filter(({ isSigned, status }) => isSigned && status === 200).length === 3,
    );
    await interrupted.stop("SIGKILL");
    await expect(service.client.showVersion(name)).rejects.toMatchObject({ code: "not_found" });
    proxy.reset();
    expect((await publishesRight(source, name)).bytesUploaded).toBe(16 * MIB);
  });

  test("shares one upload with others of the same blob", async () => {
    const source = sourceOf(17);
    const versions = await Promise.all([1, 2, 3].map(async () => (await publishesRight(source)).version));
    expect(new Set(versions).size).toBe(1);
  });
});
