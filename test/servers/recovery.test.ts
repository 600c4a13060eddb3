import { readdir } from "node:fs/promises";
import { sql } from "drizzle-orm";
import { describe, expect, inject, test } from "vitest";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { backUp } from "../support/backups.ts";
import { usersBucket } from "../support/buckets.ts";
import { cliWith } from "../support/cli.ts";
import { copiesOf, DAMAGE, damage, objectsIn, skipTheWait } from "../support/copies.ts";
import { contentsOf, folderWith, IN_PARTS, scratch, seeded } from "../support/files.ts";
import { afterLoss, brokenIn, collectAll, original, running } from "../support/losses.ts";
import { until } from "../support/processes.ts";
import { CREDENTIALS, createDatabase, query } from "../support/servers.ts";

const { postgres, minio } = inject("shared");

async function publish({ client }, ref, files, options) {
  const source = folderWith(files);
  return { source, ...(await client.publish(source, ref, options)) };
}

async function expectWhole({ client }, { model, version, source }, options) {
  const dir = scratch();
  await client.pull(dir, { model: `${model}@${version}`, verify: "sha256", ...options });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
}

async function catalogue({ client }) {
  const models = await client.listModels();
  for (const model of models) {
    model.createdAt = undefined;
    model.all = await client.listVersions(model.name);
    model.deleted = await client.listVersions(model.name, { deleted: true });
    for (const each of model.all) each.manifest = await client.listFiles(`${model.name}@${each.version}`);
  }
  return models;
}

describe.each([
  ["S3", {}],
  ["directory", { directories: true }],
])("on %s stores", (_, options) => {
  test("an empty database gets every model back, with its versions, tags and settings", async () => {
    const before = await original(options);
    const weights = scratch();
    await writeSampleModel(weights, { mib: 12, shards: 1 });
    await before.client.createVolume({ kind: "network", name: "near", region: "eu-1", size: 1e9 });
    const published = [
      { source: weights, ...(await before.client.publish(weights, "acme/llama", { labels: { run: "7" } })) },
      await publish(before, "acme/llama:next", { "ü ?#.bin": seeded(1, 100), same: seeded(1, 100), empty: "" }),
      await publish(before, "regional", { a: "on a network volume" }, { volume: "near" }),
    ];
    const dropped = await publish(before, "acme/llama:old", { a: "deleted, and still restorable" });
    await before.client.deleteModel(`acme/llama@${dropped.version}`);
    await before.client.tag("acme/llama:next", "prod");
    await before.client.tag("acme/llama", "prod");
    await before.client.deleteModel("acme/llama:next");
    await before.client.retain("acme/llama", { keep: 5 });
    await before.client.protect("regional");
    await before.client.createAccount("other");
    const keyOfOther = async (service) =>
      service.clientWith((await service.client.createKey({ name: "ci", role: "write", account: "other" })).key);
    const theirs = await publish({ client: await keyOfOther(before) }, "acme/llama", { a: "another account's" });
    const expected = await catalogue(before);

    const loss = await afterLoss(before);
    expect(await loss.recover()).toMatchObject({ ok: true, versions: 5, tags: 4, strays: 0, findings: [] });
    expect(await loss.recover()).toMatchObject({ ok: true, replayed: 0, versions: 0, tags: 0 });
    const after = await loss.start();
    expect(await catalogue(after)).toEqual(expected);
    expect((await after.client.restoreModel("acme/llama")).tags).toEqual(["old"]);
    await collectAll(after);
    for (const each of [...published, dropped]) await expectWhole(after, each, { region: "eu-1" });
    await expectWhole({ client: await keyOfOther(after) }, theirs);
    expect((await after.client.publish(weights, "again")).bytesUploaded).toBe(0);
    expect((await after.client.check({ deep: true })).findings).toEqual([]);
  });
});

test("a backup restores keys, endpoints and volumes' files, and the records what was published since", async () => {
  const before = await original();
  const { client } = before;
  const first = await before.deployed({ a: "first" }, { regions: ["eu-1"] });
  const { name } = first;
  const { key } = await client.createKey({ name: "gpu", role: "worker", endpoint: name });
  await client.copy(folderWith({ notes: "a volume's file" }), "vol://global/data", { recursive: true });
  const backup = await backUp(before.environment.DATABASE_URL);

  let last;
  for (const a of ["second", "third"]) {
    last = await publish(before, name, { a });
    await client.wait(last.rollouts[0]);
  }
  await skipTheWait(before);
  await client.deleteModel(`${name}@${first.version}`);
  await collectAll(before);
  const expected = await catalogue(before);

  const loss = await afterLoss(before, backup);
  expect(await loss.recover()).toMatchObject({ ok: true, versions: 2, tags: 1, endpoints: 1, strays: 2 });
  const after = await loss.start();
  expect(await catalogue(after)).toEqual(expected);
  await collectAll(after);
  const dir = scratch();
  await after.clientWith(key).pull(dir, { region: "eu-1" });
  expect(await contentsOf(dir)).toEqual(await contentsOf(last.source));
  expect(await after.client.list("vol://global/data")).toMatchObject([{ path: "data/notes" }]);
  expect(await brokenIn(after)).toEqual([]);
});

describe("what a backup takes for garbage", () => {
  /** At the backup one version is deleted and one publish is open. Afterwards both are live versions. */
  async function scene() {
    const before = await original({ jobs: false });
    const restored = await before.withJobs(() => publish(before, "restored", { a: "deleted and restored" }));
    await before.client.deleteModel("restored");
    const publishing = publish(before, "late", { a: "open at the backup".padEnd(IN_PARTS) });
    await until("it is sent", async () => (await before.rows(sql`select from copies where state = 'checking'`)).length);
    const backup = await backUp(before.environment.DATABASE_URL);
    await before.client.restoreModel("restored");
    const late = await before.withJobs(() => publishing);
    return { published: [restored, late], loss: await afterLoss(before, backup) };
  }

  test("is not collected after a recovery", async () => {
    const { published, loss } = await scene();
    await loss.recover();
    const after = await loss.start();
    await collectAll(after);
    for (const each of published) await expectWhole(after, each);
    expect(await brokenIn(after)).toEqual([]);
  });

  test("is not deleted by a runner that starts too early, and can be recovered once that has stopped", async () => {
    const { published, loss } = await scene();
    const early = await loss.start();
    await expect(collectAll(early)).rejects.toThrow("warmstart recover");
    expect(await early.rows(sql`select from copies where state = 'deleting'`)).toHaveLength(2);
    expect(await brokenIn(early)).toMatchObject([{ message: expect.stringContaining("warmstart recover") }]);
    expect(await loss.tryToRecover()).toMatchObject({ code: 1, stderr: expect.stringContaining("Stop every") });
    await early.stop();
    expect(await loss.recover()).toMatchObject({ ok: true, versions: 2 });
    const after = await loss.start();
    await collectAll(after);
    for (const each of published) await expectWhole(after, each);
    expect(await brokenIn(after)).toEqual([]);
  });
});

test("a home copy that was replaced is recovered as the new one, and other objects go only when asked", async () => {
  const before = await original();
  const { name, version, source } = await before.deployed({ a: seeded(2, 5000) }, { regions: ["eu-1"] });
  await before.client.deleteEndpoint(name);
  await damage(before, name, "global", DAMAGE.corrupted);
  expect(await brokenIn(before)).not.toEqual([]);
  await before.settle();
  const good = (await copiesOf(before, name, "global")).find(({ state }) => state === "ready");
  await until(
    "it is recorded",
    async () => (await before.rows(sql`select from records where body is not null`)).length === 0,
  );

  const loss = await afterLoss(before);
  expect(await loss.recover()).toMatchObject({ ok: true, strays: 1 });
  const after = await loss.start();
  await collectAll(after);
  await expectWhole(after, { model: name, version, source });
  expect((await after.client.check({ deep: true })).findings).toMatchObject([{ level: "warning" }]);
  expect(await objectsIn(after.ctx.stores.get("eu-1"))).toHaveLength(1);

  await loss.recover("--delete-strays");
  await after.client.collect();
  expect(await objectsIn(after.ctx.stores.get("eu-1"))).toHaveLength(1);
  await after.rows(sql`update strays set delete_at = now() where delete_at is not null`);
  await after.client.collect();
  await until("the stray goes", async () => (await after.rows(sql`select from strays`)).length === 0);
  expect(await objectsIn(after.ctx.stores.get("eu-1"))).toEqual([]);
  expect(await objectsIn(after.ctx.stores.get("global"))).toEqual([`blobs/${good.id}`]);
});

test("a model in a user's bucket comes back, and with another secret asks for the bucket's key", async () => {
  const before = await original({ policy: { allow_private_buckets: true } });
  const files = { "m/a": "the user's own" };
  const { request } = await usersBucket(minio, files);
  await before.client.createVolume({ ...request, name: "mine" });
  const published = {
    source: folderWith({ a: files["m/a"] }),
    ...(await before.client.publish("vol://mine/m", "own")),
  };

  const loss = await afterLoss(before, undefined, {
    WARMSTART_SECRET: "another-secret-for-the-tests-and-nothing-else",
  });
  expect(await loss.recover()).toMatchObject({
    ok: true,
    findings: [{ message: expect.stringContaining("volume rotate mine") }],
  });
  const after = await loss.start();
  expect(await after.cli.fails(["pull", scratch(), "--model", "own"])).toContain("volume rotate");
  await after.client.rotateVolumeKey("mine", CREDENTIALS);
  await expectWhole(after, published);
});

test("a manifest of several pages comes back, and a damaged record costs only its own version", async () => {
  const before = await original();
  const many = await publish(
    before,
    "many",
    Object.fromEntries(Array.from({ length: 2100 }, (_, n) => [`f${n}`, `${n % 3}`])),
  );
  const store = before.ctx.stores.get("global");
  const pages = await objectsIn(store, "records/manifests/");
  expect(pages).toHaveLength(3);
  await publish(before, "spoiled", { a: "its manifest is lost" });
  const [page] = (await objectsIn(store, "records/manifests/")).filter((key) => !pages.includes(key));
  await store.delete(page);

  const loss = await afterLoss(before);
  const { code, stdout } = await loss.tryToRecover("--delete-strays");
  expect([code, stdout]).toEqual([1, expect.stringContaining(`${page} is missing`)]);
  const after = await loss.start();
  await expectWhole(after, many);
  expect(await after.rows(sql`select delete_at from strays`)).toEqual([{ delete_at: null }]);
});

test("a tag moves while the global store is down, and its record follows; none is written twice", async () => {
  const service = await running();
  const { version } = await publish(service, "model", { a: "bytes" });
  const proxy = service.proxies.global;
  await publish(service, "model", { a: "bytes" });
  proxy.rule = () => ({ status: 503 });
  await service.client.tag("model", "prod");
  expect(await service.rows(sql`select from records where body is not null`)).toHaveLength(1);
  proxy.rule = () => undefined;
  await until(
    "the job writes it",
    async () => (await service.rows(sql`select from records where body is not null`)).length === 0,
  );
  const written = proxy.requests.filter(
    ({ method, path, status }) => method === "PUT" && status === 200 && path.includes("/records/"),
  );
  expect(written).toHaveLength(4);
  expect(new Set(written.map(({ path }) => path)).size).toBe(4);

  const environment = { ...service.environment, DATABASE_URL: await createDatabase(postgres) };
  await cliWith(environment).json(["recover", "--config", service.config]);
  expect(
    await query(environment.DATABASE_URL, "select hash from versions join tags on version_id = id where name = 'prod'"),
  ).toEqual([{ hash: version }]);
});

test("stores with no records are taken for the wrong ones", async () => {
  const { code, stderr } = await (await afterLoss(await original())).tryToRecover();
  expect([code, stderr]).toEqual([1, expect.stringContaining("has no records")]);
});

test("another installation's stores are refused, with --lost-secret too, and nothing of theirs is replayed", async () => {
  const [ours, theirs] = [await original(), await original()];
  const published = await publish(ours, "ours", { weights: "our bytes" });
  await publish(theirs, "theirs", { weights: "their bytes" });
  await Promise.all([ours.stop(), theirs.stop()]);
  for (const flags of [[], ["--lost-secret"]]) {
    const error = await cliWith(ours.environment).fails(["recover", "--config", theirs.config, ...flags]);
    expect(error).toContain("none of this database's records");
  }
  const after = await running({ installation: ours.installation });
  expect((await after.client.listModels()).map(({ name }) => name)).toEqual(["ours"]);
  await expectWhole(after, published);
});

test("a process that is given the database and not its --config makes no folder in the bucket's place", async () => {
  const ours = await original();
  await publish(ours, "ours", { weights: "our bytes" });
  const data = scratch();
  for (const command of ["work", "recover"])
    expect(await cliWith(ours.environment).fails([command, "--data", data])).toContain("Give the --config");
  expect(await readdir(data)).toEqual([]);
});
