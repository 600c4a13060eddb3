// What users have stored with any release opens, whole, in this one. See test/stored/make.ts.

import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { sha256Hex } from "../../protocol/checksums.ts";
import { TENSORS } from "../stored/contents.ts";
import {
  dumpOf,
  expectPull,
  FIXTURES,
  inBuckets,
  onPostgres,
  receiving,
  restamp,
  serving,
  unpacked,
} from "../stored/opening.ts";
import { fetchOnce, followOnce, PORTS, SERVICE_URL, s3For } from "../stored/surroundings.ts";
import { cliWith } from "../support/cli.ts";
import { contentsOf, folderWith, scratch } from "../support/files.ts";
import { freePort, until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { Receiver } from "../support/receiver.ts";
import { createDatabase, query } from "../support/servers.ts";
import { callApi } from "../support/service.ts";

const NAMES = readdirSync(FIXTURES).sort((a, b) => Number.parseInt(a, 10) - Number.parseInt(b, 10));

/** What depends on the time of asking, or on times that these tests move. */
const CHANGING = ["recentPulls", "followers", "following", "lastUsedAt", "timestamp"];
const steady = (answer) =>
  JSON.parse(JSON.stringify(answer), (name, value) => (CHANGING.includes(name) ? undefined : value));

/** No fixture has their rows: only a step in progress, the edge runtime or a recovery makes any. */
const EMPTY_TABLES = ["fill_parts", "fill_readers", "strays", "wakeups"];
/** The stored delta is a few percent of its file, and the compact form over half. */
const MOST_DELTA_BYTES = 400_000;

async function expectEarlyPublish(cli) {
  const { publishes, createdAt } = await cli.json(["model", "show", "acme/llama:old"]);
  expect(publishes).toMatchObject([{ labels: { run: "1" } }]);
  expect(Math.abs(Date.parse(publishes[0].at) - Date.parse(createdAt))).toBeLessThan(10_000);
}

function s3Of(key) {
  const s3 = s3For(SERVICE_URL, key);
  onTestFinished(() => s3.destroy());
  return s3;
}

async function read(key, Key) {
  const { Body, ...reply } = await s3Of(key).getObject({ Bucket: "global", Key, ChecksumMode: "ENABLED" });
  return { ...reply, sha256: sha256Hex(await Body.transformToString()) };
}

/** With no jobs running, so the compact copies and the deltas are the stored ones. */
async function expectCaches({ cli, url }, { expected: { keys, compileCache }, files }) {
  const pulled = await expectPull(cli, ["--key", keys.worker.key, "--region", "eu-1"], files.second);
  expect(pulled.bytesOnWire).toBeLessThan(pulled.bytesFetched / 2);
  const { body } = await callApi(url, keys.worker.key, "POST", "/endpoints/-/compile-caches/resolve", compileCache);
  const archive = await (await fetch(body.file.sources[0].url)).text();
  expect({ [body.file.path]: sha256Hex(archive) }).toEqual(files.compiled);

  const [dir, tuning] = [scratch(), ["--endpoint", "tuning", "--region", "eu-1"]];
  const compact = await expectPull(cli, tuning, files.tuned);
  expect(compact.bytesOnWire).toBeLessThan(compact.bytesFetched * 0.9);
  await expectPull(cli, ["--model", "tuned:base"], files.base, dir);
  expect((await expectPull(cli, tuning, files.tuned, dir)).bytesOnWire).toBeLessThan(MOST_DELTA_BYTES);
}

/** Before any process has had the database, so the standby is the stored one. */
async function expectStandby(fixture) {
  const { keys } = fixture.expected;
  const DATABASE_URL = `postgres://postgres@127.0.0.1:${await freePort()}/away`;
  const { cli, stop } = await serving({ ...fixture, environment: { DATABASE_URL } }, "--no-jobs");
  const pulled = await expectPull(cli, ["--key", keys.worker.key, "--region", "eu-1"], fixture.files.second);
  expect(pulled).toMatchObject({ degraded: true, sources: { global: 0 } });
  await stop();
}

/** What release 0.1 did not have, or its fixture lacks. All of it has records. */
async function expectLaterKinds(cli, { expected: { keys }, files }, receiver) {
  const dir = scratch();
  await expectPull(cli, ["--endpoint", "rolled-back"], files.triton, dir);
  expect([statSync(join(dir, "run.sh")).mode & 0o100, readdirSync(join(dir, "ensemble/1"))]).toEqual([0o100, []]);
  await expectPull(cli, ["--model", "draft"], files.tuned);
  await expectPull(cli, ["--model", "imported"], files.imported);
  await expectPull(cli, ["--model", "external"], files.outputs);
  expect(await cli.fails(["model", "tag", "tuned", "x", "--key", keys.scoped.key])).toContain("scope");
  await until("the canary is served", async () => (await cli.json(["status", "trying"])).next.state === "canary");
  expect(await cli.json(["promote", "trying"])).toMatchObject({ changed: true });

  await cli.json(["model", "tag", "imported", "later"]);
  await until("the event arrives", () => receiver.attempts.some(({ body }) => body.includes('"later"')));
  expect(receiver.events.map(({ data }) => data.tag)).toContain("later");
  expect(receiver.attempts[0].path).toBe("/hook?token=sealed");
}

async function expectWhole(fixture, receiver) {
  const { files, expected } = fixture;
  const { keys, answers, compileCache, webhook } = expected;
  // The jobs would finish what was queued, and forget what has grown old.
  const idle = await serving(fixture, "--no-jobs");
  for (const { args, answer } of answers)
    expect(await idle.cli.json(args), args.join(" ")).toMatchObject(steady(answer));
  await expectEarlyPublish(idle.cli);
  if (compileCache) await expectCaches(idle, fixture);
  await idle.stop();

  const { cli } = await serving(fixture);
  const { sources } = await expectPull(cli, ["--key", keys.worker.key, "--region", "eu-1"], files.second);
  expect(sources.global).toBe(0);
  await expectPull(cli, ["--model", "regional", "--region", "us-1"], files.regional);
  await expectPull(cli, ["--model", "theirs", "--key", keys.team.key], files.regional);
  await cli.fails(["whoami", "--key", keys.revoked.key]);
  for (const [path, sha256] of Object.entries(files.outputs))
    expect(await read(keys.worker, `outputs/${path}`)).toMatchObject({ sha256 });
  if (webhook) await expectLaterKinds(cli, fixture, receiver);

  await cli.json(["warm", "queued", "--wait", "--timeout", "60s"]);
  await cli.json(["rollback", "chat"]);
  await expectPull(cli, ["--endpoint", "chat", "--region", "eu-1"], files.first);
  const later = folderWith({ a: "a later release's" });
  await cli.json(["publish", later, "acme/llama", "--from", "acme/llama", "--wait"]);
  await cli.json(["gc"]);
  expect((await cli.json(["check", "--deep"])).findings).toEqual([]);
  return cli;
}

/** Reports, events and usage all lapse, so their rows are first made young again. */
async function expectHistory(fixture) {
  const { dated } = fixture.expected;
  const update = (statements) => query(fixture.environment.DATABASE_URL, statements);
  await update(`update cold_starts set start = start + (date_trunc('day', now(), 'utc') -
    (select max(start) from cold_starts where span = '30d')) where span = '30d'`);
  // Days move by 300 at a time, so that no row lands on another's.
  if (dated)
    await update(`update events set at = now();
      update endpoint_usage set day = day + (current_date - (select max(day) from endpoint_usage)) / 300 * 300`);
  const { url, cli, stop } = await serving(fixture, "--no-jobs");
  const { body } = await callApi(url, fixture.key, "GET", "/cold-starts?span=30d&endpoint=chat");
  expect(body.regions).toMatchObject([{ region: "eu-1", count: 2, sources: { global: 0 } }]);
  expect(body.total.sources.network).toBeGreaterThan(0);
  expect(Math.abs(body.total.p95Seconds / body.total.slowestSeconds - 1)).toBeLessThan(0.05);
  if (dated) {
    const named = ({ endpoints }) => endpoints.filter(({ endpoint }) => endpoint);
    expect(named(dated.usage.answer)).not.toEqual([]);
    expect(named(await cli.json(dated.usage.args))).toMatchObject(named(dated.usage.answer));
    expect(await cli.json(dated.events.args)).toMatchObject(steady(dated.events.answer));
  }
  await stop();
}

async function expectStoredDeliveries(cli, { expected: { webhook } }, receiver) {
  await cli.json(["webhook", "retry", webhook.id]);
  const tags = () => receiver.events.map(({ data }) => data.tag);
  await until("both events arrive", () => tags().includes("failed") && tags().includes("pending"));
  expect(tags()).not.toContain("delivered");
}

describe.each(NAMES)("what %s holds", (name) => {
  test("opens with the embedded database and directory stores", async () => {
    const fixture = await unpacked(name, "embedded");
    await expectWhole(fixture, await receiving(fixture));
  });

  test("opens with Postgres and buckets", async () => {
    const fixture = await inBuckets(await onPostgres(name));
    const [receiver, isLater] = [await receiving(fixture), name !== NAMES[0]];
    if (isLater) await expectStandby(fixture);
    await expectHistory(fixture);
    const cli = await expectWhole(fixture, receiver);
    if (isLater) await expectStoredDeliveries(cli, fixture, receiver);
  });

  test("is recovered from its records alone", async () => {
    const environment = { DATABASE_URL: await createDatabase(inject("shared").postgres) };
    const fixture = { ...(await unpacked(name, "postgres")), environment };
    const { data, files, expected } = fixture;
    expect(await cliWith(environment).json(["recover", "--data", data])).toMatchObject({ ok: true });
    const receiver = await receiving(fixture);
    const { cli } = await serving(fixture);
    const { answer } = expected.answers.find(({ args }) => args.join(" ") === "model list");
    const models = answer.map(({ createdAt: _, ...model }) => model);
    expect(await cli.json(["model", "list"])).toMatchObject(models);
    await expectPull(cli, ["--model", "acme/llama"], files.second);
    await expectPull(cli, ["--model", "acme/llama:old"], files.first);
    await expectEarlyPublish(cli);
    if (expected.webhook) await expectLaterKinds(cli, fixture, receiver);
  });

  test("spares either client the download, from a folder and from a cache that either wrote", async () => {
    const { files, ...fixture } = await unpacked(name, "embedded");
    const { variables } = await serving({ ...fixture, flags: [] }, "--no-jobs");
    for (const puller of PULLERS) {
      const workers = join((await unpacked(name, "embedded")).root, "workers");
      const cli = cliWith(variables, puller);
      for (const writer of readdirSync(workers)) {
        const [folder, cache] = ["folder", "cache"].map((each) => join(workers, writer, each));
        expect((await expectPull(cli, ["--endpoint", "chat", "--cache", cache], files.second)).bytesFetched).toBe(0);
        // Unpacking the fixture has changed every file's times, so a pack, which has no sums by member, comes again.
        const kept = await cli.json(["pull", folder, "--endpoint", "chat"]);
        expect(kept.bytesFetched).toBeLessThan(10_000);
        expect(await contentsOf(folder)).toEqual(files.second);
        await cli.json(["pull", folder, "--model", "acme/llama:old"]);
        expect(await contentsOf(folder)).toEqual(files.first);
      }
    }
  });
});

test.each(NAMES.slice(1))("the workers of %s start offline from their disks, and then go on by delta", async (name) => {
  const fixture = await unpacked(name, "embedded");
  const { root, files } = fixture;
  // With no variables, both clients have only the stored login.
  const cliOf = (client) => cliWith({ HOME: join(root, "home") }, client);
  const [library, { env }] = [join(root, "workers/Python/library"), cliOf()];
  const forEachClient = (look) =>
    Promise.all(PULLERS.map((client) => look(client, (folder) => join(root, "workers", client, folder))));
  async function expectFollowerAndLibrary(client, at, wanted) {
    const update = await followOnce(client, at("followed"), env);
    expect([update.names, await contentsOf(at("followed/current"))]).toEqual([TENSORS, wanted]);
    // A service that is slow to answer is not waited for, so the new file may take a second call.
    const fetched = () => fetchOnce(library, env).then(() => contentsOf(library));
    if (client === "Python") await expect.poll(fetched, { timeout: 30_000 }).toEqual(wanted);
    return update;
  }

  const away = await new Receiver().start(PORTS.service);
  away.answer = (reply) => reply.writeHead(503).end();
  await forEachClient(async (client, at) => {
    for (const folder of ["hub", "followed/current"]) restamp(at(folder));
    const starts = await Promise.all([
      expectPull(cliOf(client), ["--endpoint", "tuning", "--cache", at("cache")], files.base),
      ...["imported", "triton"].map((model) =>
        cliOf(client).json(["pull", at("hub"), "--model", model, "--layout", "hf"]),
      ),
      expectFollowerAndLibrary(client, at, files.base),
    ]);
    for (const start of starts) expect(start.offline).toBe(true);
  }).finally(() => away.stop());

  await serving(fixture, "--no-jobs");
  await forEachClient(async (client, at) => {
    expect((await expectFollowerAndLibrary(client, at, files.tuned)).bytesOnWire).toBeLessThan(MOST_DELTA_BYTES);
  });
});

test.each(NAMES.slice(1))(
  "the S3 API of %s reads a file that has no sums yet, and completes an open upload",
  async (name) => {
    const fixture = await onPostgres(name);
    const [{ keys, upload }, { whole, parts }] = [fixture.expected, fixture.files.streamed];
    await serving(fixture, "--no-jobs");
    const kept = { sha256: whole, Metadata: { run: "1" }, ChecksumCRC32: expect.any(String) };
    expect(await read(keys.scoped, "streamed/whole")).toMatchObject(kept);
    await s3Of(keys.scoped).completeMultipartUpload(upload);
    expect(await read(keys.scoped, upload.Key)).toMatchObject({ sha256: parts });
  },
);

test("the latest fixture has rows in every table", async () => {
  const dump = dumpOf(await unpacked(NAMES.at(-1), "postgres"));
  const tables = [...dump.matchAll(/^CREATE TABLE (public\.(\w+))/gm)];
  const empty = tables.filter(([, table]) => !dump.includes(`INSERT INTO ${table} `));
  expect(empty.map(([, , table]) => table)).toEqual(EMPTY_TABLES);
});
