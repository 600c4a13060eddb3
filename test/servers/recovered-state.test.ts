// Keys, endpoints, volumes and their files come back from the records. Models do in recovery.test.ts.

import { sql } from "drizzle-orm";
import { expect, inject, test } from "vitest";
import { textOf } from "../../server/stores/store.ts";
import { backUp } from "../support/backups.ts";
import { usersBucket } from "../support/buckets.ts";
import { objectsIn, skipTheWait } from "../support/copies.ts";
import { contentsOf, folderWith, scratch, seeded } from "../support/files.ts";
import { SECRET } from "../support/installation.ts";
import { afterLoss, brokenIn, collectAll, original, running } from "../support/losses.ts";
import { until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { CREDENTIALS } from "../support/servers.ts";

const { minio } = inject("shared");

const untilRecorded = ({ rows }) =>
  until("no record is due", async () => (await rows(sql`select from jobs where kind = 'record'`)).length === 0);

/** All that a user can list, with each file's bytes. */
async function everything({ client }) {
  const volumes = (await client.listVolumes()).map(({ id, name, label, kind, region, size }) => ({
    id,
    name,
    label,
    kind,
    region,
    size,
  }));
  for (const volume of volumes) {
    volume.files = await client.list(`vol://${volume.name}`, { recursive: true });
    const dir = scratch();
    if (volume.files.length > 0) await client.copy(`vol://${volume.name}`, dir, { recursive: true });
    volume.contents = await contentsOf(dir);
  }
  const endpoints = [];
  for (const { name, regions, recentPulls: _, placement: _warm, ...endpoint } of await client.listEndpoints())
    endpoints.push({
      name,
      ...endpoint,
      regions: regions.map(({ region }) => region),
      releases: await client.listReleases(name),
    });
  const keys = (await client.listKeys({ all: true })).map(({ lastUsedAt: _, ...key }) => key);
  return { volumes, endpoints, keys };
}

async function publishTo({ client }, name, a) {
  for (const rollout of (await client.publish(folderWith({ a }), name)).rollouts) await client.wait(rollout);
}

test("an empty database and an old backup both come to the state that was lost", async () => {
  const before = await original({ policy: { allow_private_buckets: true } });
  const { client } = before;
  const chat = await before.deployed({ a: "good" }, { regions: ["eu-1"] });
  const worker = await client.createKey({
    name: "gpu",
    role: "worker",
    endpoint: chat.name,
    write: ["vol://global/out"],
  });
  await client.deploy("doomed", { models: [chat.name] });
  const orphan = await client.createKey({ name: "orphan", role: "worker", endpoint: "doomed" });
  const leaked = await client.createKey({ name: "leaked", role: "write" });
  await before.clientWith(leaked.key).createKey({ name: "heir", role: "read" });
  for (const name of ["left", "right", "reused"]) await client.createVolume({ kind: "global", name });
  const files = folderWith({ kept: "kept", overwritten: "old", removed: "removed", "dir/ü ?#": "renamed" });
  for (const name of ["global", "reused"]) await client.copy(files, `vol://${name}/data`, { recursive: true });
  const backup = await backUp(before.environment.DATABASE_URL);

  await client.revokeKey("leaked", { cascade: true });
  await client.expireKey("gpu", 3600_000);
  await client.limitKey("gpu", 500);
  await client.deleteEndpoint("doomed");
  await publishTo(before, chat.name, "bad");
  await client.rollback(chat.name);
  await client.deploy("lazy", { models: [chat.name], regions: ["us-1"], lazy: true, volumeSize: 1e6 });
  for (const [from, name] of [
    ["left", "spare"],
    ["right", "left"],
    ["spare", "right"],
  ])
    await client.changeVolume(from, { name });
  await client.deleteVolume("reused");
  await client.createVolume({ kind: "network", name: "reused", region: "us-1", size: 1e6 });
  await client.changeVolume("reused", { size: 2e7 });
  await client.createVolume({ ...(await usersBucket(minio, { theirs: "a user's" })).request, name: "mine" });
  await client.createAccount("idle");
  await client.copy(`${folderWith({ a: "new" })}/a`, "vol://global/data/overwritten");
  await client.remove("vol://global/data/removed");
  await client.move("vol://global/data/dir/ü ?#", "vol://global/data/dir2");
  const { s3, s3With, ...pair } = await s3Access(before);
  const attributes = { ContentType: "text/x-notes", Metadata: { run: "7" } };
  await s3.putObject({ Bucket: "global", Key: "s3/twin", Body: "kept", ...attributes });
  await s3.putObject({ Bucket: "reused", Key: "big", Body: seeded(1, 9 * 2 ** 20) });
  await s3.putObject({ Bucket: "reused", Key: "folder/", Body: "" });
  await s3.copyObject({ Bucket: "reused", Key: "copy", CopySource: "reused/big" });
  await until("all is summed", async () => (await before.rows(sql`select from jobs where task = 'sum'`)).length === 0);
  await collectAll(before);
  await untilRecorded(before);
  const expected = await everything(before);

  const store = before.ctx.stores.get("global");
  for (const key of await objectsIn(store, "records/")) {
    const length = await store.sizeOf(key);
    const text = await textOf(store.read(key, { offset: 0, length }), length);
    for (const secret of [pair.key, pair.secretAccessKey, worker.key, CREDENTIALS.secretAccessKey, SECRET])
      expect(text).not.toContain(secret);
  }

  for (const from of [backup, undefined]) {
    const loss = await afterLoss(before, from);
    expect(await loss.recover()).toMatchObject({ ok: true, rollouts: [] });
    expect(await loss.recover()).toMatchObject({ ok: true, replayed: 0, volumes: 0, files: 0, endpoints: 0, keys: 0 });
    const after = await loss.start();
    await after.client.wait({ endpoint: chat.name, release: chat.release });
    await collectAll(after);
    expect(await everything(after)).toEqual(expected);
    await expect(after.clientWith(leaked.key).whoami()).rejects.toThrow("revoked");
    await expect(after.clientWith(orphan.key).whoami()).rejects.toThrow("does not know");
    expect(await after.clientWith(worker.key).pull(scratch(), { region: "eu-1" })).toMatchObject({
      release: chat.release,
    });
    expect(await s3With({}).headObject({ Bucket: "global", Key: "s3/twin" })).toMatchObject(attributes);
    expect(await after.client.listKeys({ account: "idle" })).toEqual([]);
    expect(await brokenIn(after)).toEqual([]);
    await after.stop();
  }
}, 240_000);

test("a change is in the store when it is answered, and a write outlives the process that took it", async () => {
  const before = await original({ jobs: false });
  const { name, release } = await before.withJobs(() => before.deployed({ a: "good" }));
  await before.withJobs(() => publishTo(before, name, "bad"));
  const { s3, s3With } = await s3Access(before);
  await s3.putObject({ Bucket: "global", Key: "unsummed", Body: "bytes" });
  await before.stop();
  const restarted = await running({ installation: before.installation, jobs: false });
  await restarted.rows(sql`update jobs set due_at = now() + interval '1 hour' where task = 'sum'`);
  await restarted.withJobs(() => untilRecorded(restarted));
  const { key } = await restarted.client.createKey({ name: "leaked", role: "read" });
  await restarted.client.revokeKey("leaked");
  await restarted.client.rollback(name);

  const loss = await afterLoss(restarted);
  await loss.recover();
  const after = await loss.start();
  await expect(after.clientWith(key).whoami()).rejects.toThrow("revoked");
  expect(await after.client.status(name)).toMatchObject({ live: { id: release }, rolledBack: true });
  expect(String(await bytesOf(s3With({}).getObject({ Bucket: "global", Key: "unsummed" })))).toBe("bytes");
  expect(await brokenIn(after)).toEqual([]);
});

test("a revocation and a rollback work while the global store is down, and no backup's old state undoes them", async () => {
  const before = await running({ jobs: false });
  const proxy = before.proxies.global;
  const { name, release } = await before.withJobs(() => before.deployed({ a: "good" }));
  await before.withJobs(() => publishTo(before, name, "bad"));
  proxy.rule = () => ({ status: 503 });
  const { key } = await before.client.createKey({ name: "leaked", role: "read" });
  // These stand for changes that the backup catches before they are recorded.
  await before.rows(sql`update keys set rate_limit = 100`);
  await before.rows(sql`update endpoints set allow = '["other"]'`);
  const backup = await backUp(before.environment.DATABASE_URL);
  await before.client.revokeKey("leaked");
  await before.client.rollback(name);
  await expect(before.clientWith(key).whoami()).rejects.toThrow("revoked");
  proxy.rule = () => undefined;
  await before.withJobs(() => untilRecorded(before));

  // Stopping the service would stop the proxies too.
  const lost = { ...before, stop: async () => {} };
  for (const from of [backup, undefined]) {
    const loss = await afterLoss(lost, from);
    await loss.recover();
    expect((await before.withJobs(() => before.client.check())).findings).toEqual([]);
    expect(await loss.query("select revoked_at is not null as revoked from keys")).toEqual([{ revoked: true }]);
    expect(await loss.query("select id from releases where state = 'live'")).toEqual([{ id: release }]);
  }
});

test("after a rotation the new secret alone brings S3 pairs back, and a lost one costs only them", async () => {
  const [rotated, third] = ["new", "third"].map((word) => `the-${word}-secret-for-the-tests-and-nothing-else`);
  const first = await original();
  const { key, s3With } = await s3Access(first);
  await first.stop();
  const environment = { ...first.environment, WARMSTART_SECRET: rotated, WARMSTART_OLD_SECRET: SECRET };
  const both = await running({ installation: { ...first.installation, environment } });
  await both.client.rotateSecret();
  const backup = await backUp(environment.DATABASE_URL);
  const later = await both.client.createKey({ name: "later", role: "read" });

  const loss = await afterLoss(both, undefined, { WARMSTART_OLD_SECRET: "" });
  expect(await loss.recover()).toMatchObject({ ok: true, findings: [] });
  const after = await loss.start();
  await s3With({}).listBuckets();
  await after.stop();

  const worse = await afterLoss(both, backup, { WARMSTART_SECRET: third, WARMSTART_OLD_SECRET: "" });
  expect((await worse.recover("--lost-secret")).findings).toMatchObject([
    { message: expect.stringContaining("S3 pairs") },
  ]);
  const last = await worse.start();
  for (const bearer of [key, later.key]) await last.clientWith(bearer).whoami();
  await expect(s3With({}).listBuckets()).rejects.toMatchObject({ name: "SignatureDoesNotMatch" });
});

test("an overwritten file's content is not deleted while the records still name it", async () => {
  const service = await running();
  const { client, proxies } = service;
  await client.createVolume({ kind: "network", name: "near", region: "eu-1", size: 1e6 });
  const write = (a) => client.copy(`${folderWith({ a })}/a`, "vol://near/a");
  const objects = () => objectsIn(service.ctx.stores.get("eu-1"));
  await write("old");
  await untilRecorded(service);
  proxies.global.rule = ({ method }) => (method === "PUT" ? { status: 503 } : undefined);
  await write("new");
  await skipTheWait(service);
  const isDeleter = sql`key = 'delete:eu-1' and lease is null`;
  await service.rows(sql`update jobs set due_at = now() - interval '1 minute' where ${isDeleter}`);
  await until(
    "it has run",
    async () => (await service.rows(sql`select from jobs where ${isDeleter} and due_at > now()`)).length,
  );
  expect(await objects()).toHaveLength(2);
  proxies.global.rule = () => undefined;
  await client.collect();
  await until("it goes", async () => (await objects()).length === 1);
});

test("files that were stored before files had records get them, a page at a time", async () => {
  const before = await original();
  await before.client.copy(`${folderWith({ a: "bytes" })}/a`, "vol://global/a");
  await before.ctx.db.transaction(async (tx) => {
    await tx.execute(sql`set local warmstart.is_replay = 'on'`);
    await tx.execute(sql`
        insert into volume_files (volume_id, path, blob_id, etag, content_type)
        select volume_id, 'older/' || n, blob_id, etag, content_type from volume_files, generate_series(1, 2100) n`);
    await tx.execute(
      sql`insert into unrecorded (account_id, kind, owner_id) select account_id, 'listing', id from volumes`,
    );
    await tx.execute(sql`select queue_recording(id) from accounts`);
  });
  await untilRecorded(before);
  expect(await (await afterLoss(before)).recover()).toMatchObject({ ok: true, files: 2101, findings: [] });
});
