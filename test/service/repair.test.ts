import { describe, expect, test } from "vitest";
import { copiesOf, DAMAGE, damage, objectsIn, putObject, readyPaths } from "../support/copies.ts";
import { contentsOf, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";

const weights = (mib = 9) => ({ "weights.bin": seeded(fresh("weights"), mib * MIB) });

async function pullRight(service, { name, source }, region) {
  const dir = scratch();
  const result = await service.client.pull(dir, { endpoint: name, region });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  return result;
}

describe("after a worker's report", () => {
  const service = useService();

  test.each(Object.keys(DAMAGE))("a replica that is %s fails no pull, and is healthy again by itself", async (how) => {
    const model = await service.deployed(weights(), { regions: ["eu-1"] });
    await damage(service, model.name, "eu-1", DAMAGE[how]);
    expect((await pullRight(service, model, "eu-1")).sources.global).toBeGreaterThan(0);
    await until(
      "it has been replaced",
      async () =>
        (await copiesOf(service, model.name, "eu-1"))
          .map(({ state }) => state)
          .sort()
          .join() === "deleting,ready",
    );
    expect((await pullRight(service, model, "eu-1")).sources.global).toBe(0);
  });

  test("a copy that the service finds right stays, and only those who may read a copy can report it", async () => {
    const [model, other] = [
      await service.deployed(weights(1), { regions: ["eu-1"] }),
      await service.deployed(weights(1)),
    ];
    const [{ id }] = await copiesOf(service, model.name, "eu-1");
    const report = async (endpoint, block = 0) => {
      const { key } = await service.client.createKey({ name: "w", role: "worker", endpoint });
      return (await service.call("POST", `/copies/${id}/reports`, { block }, key)).status;
    };
    expect([await report(other.name), await report(model.name, 1), await report(model.name)]).toEqual([404, 400, 200]);
    await service.settle();
    expect(await copiesOf(service, model.name, "eu-1")).toMatchObject([{ id, state: "ready" }]);
  });

  test("a damaged home copy with no replica is said so, never served, and mended by publishing again", async () => {
    const model = await service.deployed(weights(1));
    await damage(service, model.name, "global", DAMAGE.corrupted);
    await expect(pullRight(service, model)).rejects.toThrow('"weights.bin"');
    await until("status flags it", async () =>
      (await service.client.status(model.name)).warnings[0].includes("publish the model again"),
    );
    await expect(service.client.resolve({ endpoint: model.name })).rejects.toMatchObject({ code: "no_good_copy" });
    expect((await service.cli.run(["check"])).stdout).toMatch(/broken: .*"weights.bin" has no good home copy/);
    expect((await service.client.publish(model.source, model.name)).bytesUploaded).toBe(MIB);
    await pullRight(service, model);
  });

  test("a fill that meets a damaged home copy has it restored from a far replica, and then goes on", async () => {
    const model = await service.deployed(weights(), { regions: ["eu-1"] });
    await damage(service, model.name, "global", DAMAGE.corrupted);
    await service.client.deploy(model.name, { regions: ["eu-1", "us-1"] });
    await until("the new region is warm", async () => (await readyPaths(service, model.name, "us-1")).length === 1);
    await pullRight(service, model, "us-1");
  });
});

describe("unasked, the scrub", () => {
  const service = useService({ policy: { scrub_interval: "1s", scrub_rate: "500MB" } });
  const replaced = (model, store) =>
    until(
      "it has been replaced",
      async () =>
        (await copiesOf(service, model.name, store))
          .map(({ state }) => state)
          .sort()
          .join() === "deleting,ready",
    );

  test.each([
    ["eu-1", "corrupted"],
    ["global", "corrupted"],
    ["global", "deleted"],
  ])("replaces a copy on %s that is %s", async (store, how) => {
    const model = await service.deployed(weights(), { regions: ["eu-1"] });
    await damage(service, model.name, store, DAMAGE[how]);
    await replaced(model, store);
    await pullRight(service, model, store === "global" ? "us-1" : "eu-1");
  });

  test("keeps a damaged home copy that has no replica, and takes it back when its object is put right", async () => {
    const model = await service.deployed(weights(1));
    const undo = await damage(service, model.name, "global", DAMAGE.deleted);
    await until(
      "it is known to be damaged",
      async () => (await copiesOf(service, model.name, "global"))[0].state === "damaged",
    );
    await undo();
    await until("it serves again", () => pullRight(service, model));
  });
});

describe("`check`", () => {
  test("finds a missing object, and a changed one only with --deep", async () => {
    const service = await ownService();
    const model = await service.deployed(weights(), { regions: ["eu-1", "us-1"] });
    await damage(service, model.name, "eu-1", DAMAGE.corrupted);
    const shallow = await service.cli.json(["check"]);
    expect(shallow).toMatchObject({ ok: true, copies: 3, bytesRead: 0 });
    // The other objects are the manifest, and the records of the publish and the deploy.
    expect(shallow.objects).toBeGreaterThanOrEqual(6);
    await damage(service, model.name, "us-1", DAMAGE.deleted);
    expect(await service.cli.run(["check"])).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/"weights.bin" on "us-1-standard".*missing/),
    });
    expect(await service.cli.run(["check", "--deep"])).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/on "eu-1-standard".*wrong SHA-256/),
    });
    await until("both are mended", async () => (await service.client.check({ deep: true })).bytesRead === 27 * MIB);
  });

  test("reports unknown objects, and collection leaves them alone", async () => {
    const service = await ownService();
    const store = service.ctx.stores.get("global");
    const strays = ["blobs/not-ours", "notes.txt"];
    for (const key of strays) await putObject(store, key, Buffer.from("x"));
    await service.client.collect();
    expect(await objectsIn(store)).toEqual(strays);
    expect(await service.client.check()).toMatchObject({
      ok: false,
      findings: [{ level: "broken" }, { level: "warning" }],
    });
    for (const key of strays) await store.delete(key);
  });

  test.each([
    ["update version_files set path = 'renamed'", "update version_files set path = 'a'", "do not make its id"],
    [
      "update blobs set chunk_sums = chunk_sums || chunk_sums",
      "update blobs set chunk_sums = substring(chunk_sums for 32)",
      "does not match its size and sums",
    ],
    ["update versions set delete_at = now() + '1h'", "update versions set delete_at = null", "names a deleted version"],
    ["update releases set state = 'previous'", "update releases set state = 'live'", "has no live release"],
    ["update releases set files = 2", "update releases set files = 1", "lacks files"],
    ["update volumes set size = 1 where size > 1", "update volumes set size = 100 where size = 1", "and its size is 1"],
    [
      "update copies set state = 'checking' where role = 'replica'",
      "update copies set state = 'ready'",
      "no job will take it further",
    ],
  ])("notices `%s`", async (breakIt, mendIt, message) => {
    const service = await ownService();
    await service.deployed({ a: "bytes" }, { regions: ["eu-1"] });
    await service.rows(breakIt);
    expect(JSON.stringify(await service.client.check())).toContain(message);
    await service.rows(mendIt);
  });
});
