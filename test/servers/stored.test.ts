// What users have stored with any release opens, whole, in this one. See test/stored/make.ts.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { GetObjectCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { stringify } from "smol-toml";
import { extract } from "tar";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { sha256Hex } from "../../protocol/checksums.ts";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { contentsOf, folderWith, pathsIn, scratch } from "../support/files.ts";
import { freePort } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { CREDENTIALS, createBucket, createDatabase, query, s3Client } from "../support/servers.ts";
import { callApi } from "../support/service.ts";

const FIXTURES = "test/fixtures/stored";
const { postgres, minio } = inject("shared");

const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

/** What depends on the time of asking. */
const CHANGING = ["recentPulls"];
const steady = (answer) =>
  JSON.parse(JSON.stringify(answer), (name, value) => (CHANGING.includes(name) ? undefined : value));

async function unpacked(name) {
  const root = scratch();
  await extract({ file: join(FIXTURES, name), cwd: root });
  return { root, files: readJson(root, "files.json") };
}

async function serving(data, flags = [], environment = {}) {
  const server = await serve(["--data", data, ...flags], environment);
  onTestFinished(() => server.stop());
  const key = readFileSync(join(data, "operator.key"), "utf8").trim();
  const variables = { WARMSTART_URL: server.url, WARMSTART_KEY: key };
  return { ...server, variables, cli: cliWith(variables) };
}

async function expectPull(cli, flags, files) {
  const dir = scratch();
  const result = await cli.json(["pull", dir, "--verify", "sha256", ...flags]);
  expect(await contentsOf(dir)).toEqual(files);
  return result;
}

async function expectEarlyPublish(cli) {
  const { publishes, createdAt } = await cli.json(["model", "show", "acme/llama:old"]);
  expect(publishes).toMatchObject([{ labels: { run: "1" } }]);
  expect(Math.abs(Date.parse(publishes[0].at) - Date.parse(createdAt))).toBeLessThan(10_000);
}

/** With no jobs running, so the compact copy is the stored one. */
async function expectCaches({ cli, url }, { keys, compileCache }, files) {
  const pulled = await expectPull(cli, ["--key", keys.worker.key, "--region", "eu-1"], files.second);
  expect(pulled.bytesOnWire).toBeLessThan(pulled.bytesFetched / 2);
  const { body } = await callApi(url, keys.worker.key, "POST", "/endpoints/-/compile-caches/resolve", compileCache);
  const archive = await (await fetch(body.file.sources[0].url)).text();
  expect({ [body.file.path]: sha256Hex(archive) }).toEqual(files.compiled);
}

/** Before any process has had the database, so the standby is the stored one. */
async function expectStandby(data, files, flags) {
  const { keys } = readJson(data, "expected.json");
  const DATABASE_URL = `postgres://postgres@127.0.0.1:${await freePort()}/away`;
  const { cli, stop } = await serving(data, [...flags, "--no-jobs"], { DATABASE_URL });
  const pulled = await expectPull(cli, ["--key", keys.worker.key, "--region", "eu-1"], files.second);
  expect(pulled).toMatchObject({ degraded: true, sources: { global: 0 } });
  await stop();
}

async function expectWhole(data, files, flags = [], environment = {}) {
  const { keys, answers, compileCache } = readJson(data, "expected.json");
  // The jobs would finish what was queued, and forget what has grown old.
  const idle = await serving(data, [...flags, "--no-jobs"], environment);
  for (const { args, answer } of answers)
    expect(await idle.cli.json(args), args.join(" ")).toMatchObject(steady(answer));
  await expectEarlyPublish(idle.cli);
  // Release 0.1 had neither.
  if (compileCache) await expectCaches(idle, { keys, compileCache }, files);
  await idle.stop();

  const { cli, url } = await serving(data, flags, environment);
  const { sources } = await expectPull(cli, ["--key", keys.worker.key, "--region", "eu-1"], files.second);
  expect(sources.global).toBe(0);
  await expectPull(cli, ["--model", "regional", "--region", "us-1"], files.regional);
  await expectPull(cli, ["--model", "theirs", "--key", keys.team.key], files.regional);
  if (files.triton) {
    const dir = scratch();
    await cli.json(["pull", dir, "--endpoint", "rolled-back"]);
    expect(await contentsOf(dir)).toEqual(files.triton);
    expect([statSync(join(dir, "run.sh")).mode & 0o100, readdirSync(join(dir, "ensemble/1"))]).toEqual([0o100, []]);
  }
  await cli.fails(["whoami", "--key", keys.revoked.key]);

  const { accessKeyId, secretAccessKey } = keys.worker;
  const s3 = new S3Client({
    endpoint: url,
    region: "eu-1",
    forcePathStyle: true,
    credentials: { accessKeyId, secretAccessKey },
  });
  onTestFinished(() => s3.destroy());
  const { Body } = await s3.send(new GetObjectCommand({ Bucket: "global", Key: "outputs/run 1/log.txt" }));
  expect(await contentsOf(folderWith({ "run 1/log.txt": await Body.transformToString(), "run 1/empty": "" }))).toEqual(
    files.outputs,
  );

  await cli.json(["warm", "queued", "--wait", "--timeout", "60s"]);
  await cli.json(["rollback", "chat"]);
  await expectPull(cli, ["--endpoint", "chat", "--region", "eu-1"], files.first);
  await cli.json(["publish", folderWith({ a: "a later release's" }), "acme/llama", "--from", "acme/llama", "--wait"]);
  await cli.json(["gc"]);
  expect((await cli.json(["check", "--deep"])).findings).toEqual([]);
}

/** The two clients' pulls were reported on the day of making, which no span reaches for long, so they are moved to today. */
async function expectReports(data, flags, DATABASE_URL) {
  await query(
    DATABASE_URL,
    `update cold_starts set start = start + (date_trunc('day', now(), 'utc') - (select max(start) from cold_starts where span = '30d'))
    where span = '30d'`,
  );
  const { url, variables, stop } = await serving(data, [...flags, "--no-jobs"], { DATABASE_URL });
  const { body } = await callApi(url, variables.WARMSTART_KEY, "GET", "/cold-starts?span=30d&endpoint=chat");
  expect(body.regions).toMatchObject([{ region: "eu-1", count: 2, sources: { global: 0 } }]);
  expect(body.total.sources.network).toBeGreaterThan(0);
  expect(Math.abs(body.total.p95Seconds / body.total.slowestSeconds - 1)).toBeLessThan(0.05);
  await stop();
}

/** Moves the objects to buckets, where their keys are the same, and gives the configuration file. */
async function inBuckets(data) {
  const s3 = s3Client(minio);
  const stores = {};
  for (const name of readdirSync(join(data, "stores"))) {
    const [Bucket, folder] = [await createBucket(minio), join(data, "stores", name)];
    for (const Key of pathsIn(folder))
      await s3.send(new PutObjectCommand({ Bucket, Key, Body: readFileSync(join(folder, Key)) }));
    stores[name] = {
      url: `s3://${Bucket}`,
      region: name === "global" ? undefined : name,
      endpoint_url: minio,
      access_key_id: CREDENTIALS.accessKeyId,
      secret_access_key: CREDENTIALS.secretAccessKey,
    };
  }
  s3.destroy();
  return join(folderWith({ "warmstart.toml": stringify({ stores }) }), "warmstart.toml");
}

describe.each(readdirSync(FIXTURES))("what %s holds", (name) => {
  test("opens with the embedded database and directory stores", async () => {
    const { root, files } = await unpacked(name);
    await expectWhole(join(root, "embedded"), files);
  });

  test("opens with Postgres and buckets", async () => {
    const { root, files } = await unpacked(name);
    const [data, DATABASE_URL] = [join(root, "postgres"), await createDatabase(postgres)];
    // Lines that start with a backslash are for psql, and settings differ between versions of Postgres.
    await query(
      DATABASE_URL,
      readFileSync(join(data, "database.sql"), "utf8").replace(/^(\\|SET \w+_timeout ).*$/gm, ""),
    );
    const flags = ["--config", await inBuckets(data)];
    if (name !== "1.tar.gz") await expectStandby(data, files, flags);
    await expectReports(data, flags, DATABASE_URL);
    await expectWhole(data, files, flags, { DATABASE_URL });
  });

  test("is recovered from its records alone", async () => {
    const { root, files } = await unpacked(name);
    const [data, environment] = [join(root, "postgres"), { DATABASE_URL: await createDatabase(postgres) }];
    const versions = files.triton ? 6 : 4;
    expect(await cliWith(environment).json(["recover", "--data", data])).toMatchObject({ ok: true, versions });
    const { cli } = await serving(data, [], environment);
    await expectPull(cli, ["--model", "acme/llama"], files.second);
    await expectPull(cli, ["--model", "acme/llama:old"], files.first);
    await expectEarlyPublish(cli);
  });

  test("spares either client the download, from a folder and from a cache that either wrote", async () => {
    const { root, files } = await unpacked(name);
    const { variables } = await serving(join(root, "embedded"));
    for (const puller of PULLERS) {
      const workers = join((await unpacked(name)).root, "workers");
      const cli = cliWith(variables, puller);
      for (const writer of readdirSync(workers)) {
        const folder = join(workers, writer, "folder");
        const cached = await expectPull(
          cli,
          ["--endpoint", "chat", "--cache", join(workers, writer, "cache")],
          files.second,
        );
        expect(cached.bytesFetched).toBe(0);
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
