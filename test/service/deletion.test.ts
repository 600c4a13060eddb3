import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { objectsIn, skipTheWait } from "../support/copies.ts";
import { contentsOf, folderWith, fresh, IN_PARTS, scratch } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";

describe("deleting and restoring", () => {
  const service = useService();
  const publish = async (ref, content = fresh("content")) =>
    (await service.client.publish(folderWith({ a: content }), ref)).version;
  const versionsOf = async (name) => (await service.client.listVersions(name)).map(({ version }) => version).reverse();
  const tagsOf = async (name) =>
    Object.keys((await service.client.listModels()).find((model) => model.name === name).tags);

  test("a tag goes alone, a version with its tags, and a model with all; each version comes back with its tags", async () => {
    const name = fresh("model");
    const [old, current] = [await publish(`${name}:old`), await publish(name)];
    await service.client.tag(name, "spare");
    expect(await service.cli.json(["model", "delete", `${name}:spare`])).toMatchObject({
      tags: ["spare"],
      versions: [],
    });
    expect(await service.client.deleteModel(`${name}@${old}`)).toMatchObject({ tags: ["old"], versions: [old] });
    await expect(service.client.resolve({ model: `${name}@${old}` })).rejects.toMatchObject({
      hint: expect.stringContaining("model restore"),
    });

    await service.client.deleteModel(name);
    expect((await service.client.listModels()).map((model) => model.name)).not.toContain(name);
    expect(await service.cli.json(["model", "list", name, "--deleted"])).toHaveLength(2);
    expect((await service.client.restoreModel(name)).versions).toEqual([current]);
    await service.client.restoreModel(`${name}@${old}`);
    expect(await tagsOf(name)).toEqual(["main", "old"]);
  });

  test("nothing that a release references can be deleted, until its slow pulls are over", async () => {
    const { name, version: first } = await service.deployed({ a: fresh("content") });
    const rollOut = async () => {
      const { version, rollouts } = await service.client.publish(folderWith({ a: fresh("content") }), name);
      await service.client.wait(rollouts[0]);
      return version;
    };
    const [second, third] = [await rollOut(), await rollOut()];
    const refusals = {
      [name]: "release",
      [`${name}:main`]: "follows it",
      [`${name}@${third}`]: "live release",
      [`${name}@${second}`]: "previous release",
      [`${name}@${first}`]: "slow pulls",
    };
    for (const [ref, reason] of Object.entries(refusals)) {
      await expect(service.client.deleteModel(ref)).rejects.toMatchObject({
        code: "in_use",
        message: expect.stringContaining(reason),
      });
    }
    await skipTheWait(service);
    await service.client.deleteModel(`${name}@${first}`);
  });

  test("a version cannot be restored after delete_after, and publishing it again brings it back at any time", async () => {
    const name = fresh("model");
    const version = await publish(name, name);
    await service.client.deleteModel(name);
    expect(await service.client.publish(folderWith({ a: name }), name)).toMatchObject({ version, bytesUploaded: 0 });
    await service.client.deleteModel(name);
    await skipTheWait(service);
    await expect(service.client.restoreModel(name)).rejects.toMatchObject({ code: "not_found" });
  });

  test("a pull in progress can renew its URLs after its version is deleted", async () => {
    const name = fresh("model");
    const release = await publish(name);
    await service.client.deleteModel(name);
    expect((await service.client.resolve({ model: name, release, purpose: "renew" })).files[0].sources).toHaveLength(1);
  });

  test("`retain` keeps the newest, the tagged and those in use, now and after later publishes", async () => {
    const { name, version: deployed } = await service.deployed({ a: fresh("content") });
    await service.client.deploy(name, { models: [`${name}@${deployed}`] });
    const all = [await publish(`${name}:golden`), await publish(name), await publish(name), await publish(name)];
    expect((await service.cli.json(["model", "retain", name, "--keep", "2"])).versions).toEqual([all[1]]);
    const newest = await publish(name);
    expect(await versionsOf(name)).toEqual([deployed, all[0], all[3], newest]);

    await service.client.restoreModel(`${name}@${all[1]}`);
    await service.client.collect();
    expect(await versionsOf(name)).toContain(all[1]);
    await service.cli.json(["model", "retain", name, "--off"]);
    await publish(name);
    expect(await versionsOf(name)).toHaveLength(6);
  });

  test("`retain --tags` expires dated tags, and their versions with them", async () => {
    const name = fresh("model");
    await publish(name);
    for (const day of [21, 22, 23]) await publish(`${name}:nightly-12${day}`);
    await service.client.deploy(name, { models: [`${name}:nightly-1221`] });
    await service.cli.json(["model", "retain", name, "--keep", "2", "--tags", "nightly-*"]);
    await publish(`${name}:nightly-1224`);
    expect(await tagsOf(name)).toEqual(["main", "nightly-1221", "nightly-1223", "nightly-1224"]);
    expect(await versionsOf(name)).toHaveLength(4);
  });
});

describe("collection", () => {
  const objectCounts = (service) =>
    Promise.all(["global", "eu-1"].map(async (name) => (await objectsIn(service.ctx.stores.get(name))).length));

  test("unreferences, waits, and only then deletes, and spares what another model shares", async () => {
    const service = await ownService();
    const { name } = await service.deployed({ own: "123", shared: "shared" }, { regions: ["eu-1"] });
    const keeper = await service.deployed({ shared: "shared" });
    const { url } = (await service.client.resolve({ endpoint: name })).files[0].sources[0];
    await service.client.deleteEndpoint(name);
    await service.client.deleteModel(name);
    expect(await service.client.collect()).toMatchObject({ versions: 0, unreferenced: { copies: 0 } });

    await skipTheWait(service);
    const expected = { versions: 1, unreferenced: { copies: 2, bytes: 6 }, deleted: { copies: 0 } };
    expect(await service.cli.json(["gc", "--dry-run"])).toMatchObject(expected);
    expect(await service.cli.json(["gc"])).toMatchObject(expected);
    expect([await (await fetch(url)).text(), await objectCounts(service)]).toEqual(["123", [2, 2]]);

    await skipTheWait(service);
    expect((await service.cli.run(["gc"])).stdout).toContain("Deleted 2 copies (6 B)");
    expect(await objectCounts(service)).toEqual([1, 1]);
    await service.client.pull(keeper.dir, { endpoint: keeper.name });
    await service.client.collect();
    expect(await service.rows(sql`select size::int from blobs`)).toEqual([{ size: 6 }]);
  });

  test("runs by itself", async () => {
    const service = await ownService({ policy: { url_lifetime: "1s", delete_after: "2s" } });
    await service.client.publish(folderWith({ a: "bytes" }), "model");
    await service.client.deleteModel("model");
    await until("the store is empty", async () => (await objectCounts(service))[0] === 0);
  });

  test("ends an abandoned upload after a day, and not before", async () => {
    const service = await ownService();
    const interrupt = new AbortController();
    service.proxies.global.onUploads(() => ({ before: () => interrupt.abort(), stall: true }));
    await expect(
      service.client.publish(folderWith({ a: "bytes".padEnd(IN_PARTS) }), "model", { signal: interrupt.signal }),
    ).rejects.toThrow();
    const [{ id, upload_id: uploadId }] = await service.rows(sql`select id, upload_id from copies`);
    const parts = () => service.ctx.stores.get("global").listParts({ key: `blobs/${id}`, uploadId });
    await service.client.collect();
    await parts();
    await service.rows(sql`update uploads set touched_at = now() - interval '25 hours'`);
    expect(await service.client.collect()).toMatchObject({ publishes: 1, unreferenced: { copies: 1 } });
    await skipTheWait(service);
    await service.client.collect();
    await expect(parts()).rejects.toMatchObject({ code: "not_found" });
  });

  test('cannot take a blob from a publish that was told "already have it"', async () => {
    const service = await ownService();
    await service.client.publish(folderWith({ old: "the only copy" }), "doomed");
    await service.client.deleteModel("doomed");
    const collectAll = async () => {
      for (const _ of [1, 2]) await skipTheWait(service).then(() => service.client.collect());
    };
    service.proxies.global.onUploads(() => ({ before: collectAll }));
    const [source, dir] = [folderWith({ old: "the only copy", new: "123".padEnd(IN_PARTS) }), scratch()];
    expect((await service.client.publish(source, "heir")).bytesUploaded).toBe(IN_PARTS);
    await service.client.pull(dir, { model: "heir" });
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  });
});
