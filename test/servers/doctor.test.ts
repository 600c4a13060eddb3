import { existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ListMultipartUploadsCommand, ListObjectsV2Command } from "@aws-sdk/client-s3";
import { sql } from "drizzle-orm";
import { stringify } from "smol-toml";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { cappedWorkerd } from "../support/capped-workerd.ts";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY, SECRET } from "../support/installation.ts";
import { freePort, until } from "../support/processes.ts";
import { CREDENTIALS, createBucket, query, s3Client } from "../support/servers.ts";
import { startService, useService } from "../support/service.ts";

const { minio, postgres } = inject("shared");
const OF_A_STORE = ["reach", "write", "read", "multipart", "copy", "presign", "range", "upload", "clock", "delete"];

const passed = ({ checks }, store) =>
  checks.filter((each) => each.store === store && each.status === "ok").map(({ check }) => check);

/** Each failure's place and advice. */
const failures = ({ checks }) =>
  checks.filter(({ status }) => status === "failed").map(({ part, store, check, fix }) => [store ?? part, check, fix]);

const says = (text) => expect.stringContaining(text);

/** The objects in a store, and its uploads. MinIO lists those of one bucket only for one whole key. */
async function leftIn({ tables, rows }, store) {
  const { host: Bucket, pathname } = new URL(tables.stores[store].url);
  const s3 = s3Client(minio);
  const { Contents: left = [] } = await s3.send(new ListObjectsV2Command({ Bucket }));
  for (const { key } of (await rows?.(sql`select key from strays where store = ${store}`)) ?? []) {
    const listing = new ListMultipartUploadsCommand({ Bucket, Prefix: `${pathname}/${key}`.slice(1) });
    left.push(...((await s3.send(listing)).Uploads ?? []));
  }
  return left.map(({ Key }) => Key);
}

async function proxyWith(rule, target = minio) {
  const proxy = await FaultProxy.start(target);
  onTestFinished(() => proxy.stop());
  proxy.rule = rule;
  return proxy.url;
}

describe("against a sound service", () => {
  const folder = scratch();
  const service = useService({ regions: [], extraStores: { folder: { region: "eu-1", url: `file://${folder}` } } });

  test("everything passes, and nothing is left behind", async () => {
    const result = await service.cli.json(["doctor"]);
    expect([passed(result, "global"), passed(result, "folder")]).toEqual([OF_A_STORE, OF_A_STORE]);
    expect(passed(result, undefined)).toEqual(expect.arrayContaining(["reach", "version", "migrations", "clock"]));
    expect(JSON.stringify(result)).not.toMatch(/signature/i);
    expect(await leftIn(service, "global")).toEqual([]);
    expect(readdirSync(folder, { recursive: true }).sort()).toEqual([".warmstart-store", "uploads"]);
  });

  test("`check` accepts a trial that was never ended, and a job then deletes it", async () => {
    await service.call("POST", "/doctor/trials", { store: "global" });
    expect(await leftIn(service, "global")).toHaveLength(3);
    expect((await service.client.check()).findings).toEqual([]);
    const keys = await service.rows(sql`update strays set delete_at = now() returning key`);
    await until("the job has deleted it", async () => {
      await service.rows(sql`update jobs set due_at = now() where kind = 'delete' and lease is null`);
      return (await service.rows(sql`select from strays`)).length === 0;
    });
    expect(await leftIn({ ...service, rows: () => keys }, "global")).toEqual([]);
  });

  test("a failure is printed with its fix, and the exit status is 1", async () => {
    service.proxies.global.onReads(() => ({ dropRange: true }));
    const { code, stdout } = await service.cli.run(["doctor", "--store", "global"]);
    expect(code).toBe(1);
    expect(stdout).toMatch(/^store global\n[\s\S]*FAILED +range .*\n +fix: Have the proxy/m);
    expect(stdout).not.toContain("store folder");
    expect(await service.cli.fails(["doctor", "--store", "globl"])).toContain('"global"');
  });
});

test("each fault of a store gets its own advice", async () => {
  const bucket = async (settings) => ({ url: `s3://${await createBucket(minio)}`, endpoint_url: minio, ...settings });
  const shiftDate = (headers) => Object.assign(headers, { date: new Date(Date.now() + 3600_000).toUTCString() });
  const nowhere = `http://127.0.0.1:${await freePort()}`;
  const unmounted = scratch();
  const atPublicUrl = async (rule) => bucket({ public_url: await proxyWith(rule) });
  const atEndpoint = async (rule) => bucket({ endpoint_url: await proxyWith(rule), public_url: minio });
  const faults = {
    secret: [await bucket({ secret_access_key: "wrong" }), "reach", "stores.secret.secret_access_key"],
    id: [await bucket({ access_key_id: "wrong" }), "reach", "stores.id.access_key_id"],
    bucket: [await bucket({ url: "s3://absent" }), "reach", 'Create the bucket "absent"'],
    down: [await bucket({ endpoint_url: nowhere }), "reach", "Start the store"],
    hung: [await atEndpoint(({ method }) => method === "PUT" && { stall: true }), "write", "firewall"],
    readonly: [await atEndpoint(({ method }) => method === "PUT" && { status: 403 }), "write", "s3:PutObject"],
    parts: [await atEndpoint(({ method }) => method === "POST" && { status: 501 }), "multipart", "implements"],
    keeps: [await atEndpoint(({ method }) => method === "DELETE" && { status: 403 }), "delete", "s3:DeleteObject"],
    address: [await bucket({ public_url: nowhere }), "presign", "Correct stores.address.public_url"],
    website: [await atPublicUrl(() => ({ status: 200 })), "presign", "Correct stores.website.public_url"],
    host: [
      await atPublicUrl(({ headers }) => void Object.assign(headers, { host: "other" })),
      "presign",
      "Host header",
    ],
    ranges: [await atPublicUrl(() => ({ dropRange: true })), "range", "pass Range"],
    puts: [await atPublicUrl(({ method }) => method === "PUT" && { status: 405 }), "upload", "allow PUT"],
    clock: [await atPublicUrl(() => ({ editHeaders: shiftDate })), "clock", "NTP"],
    unmounted: [{ url: `file://${unmounted}` }, "reach", "Mount the store's disk"],
    elsewhere: [{ url: `file://${scratch()}`, public_url: minio }, "presign", "a `serve` that has the folder"],
  };
  const extraStores = Object.fromEntries(
    Object.entries(faults).map(([name, [store]]) => [name, { ...store, region: name }]),
  );
  const service = await startService({ direct: true, regions: [], extraStores, jobs: false });
  onTestFinished(() => service.stop());
  rmSync(join(unmounted, ".warmstart-store"));

  const result = await service.client.doctor();
  expect(failures(result)).toEqual(Object.entries(faults).map(([name, [, check, fix]]) => [name, check, says(fix)]));
  expect(passed(result, "global")).toEqual(OF_A_STORE);
  for (const name of ["parts", "address", "ranges", "puts"]) expect(await leftIn(service, name)).toEqual([]);
});

test("on the edge runtime it passes, and finds a store that refuses", async () => {
  const installation = await createInstallation({ regions: ["eu-1"] });
  await cliWith(installation.environment).json(["migrate"]);
  const { url, stop } = await cappedWorkerd(installation, 128);
  onTestFinished(() => stop().finally(installation.stop));
  installation.proxies["eu-1"].rule = () => ({ status: 403 });
  const result = await new Warmstart({ url, key: OPERATOR_KEY, environment: {} }).doctor();
  expect(passed(result, "global")).toEqual(OF_A_STORE);
  expect(failures(result)).toEqual([["eu-1", "reach", says("s3:ListBucket")]]);
});

describe("with no service", () => {
  async function doctor(flags, variables) {
    const { code, stdout, stderr } = await cliWith(variables).run(["doctor", "--json", ...flags]);
    expect(stdout + stderr).not.toMatch(new RegExp(`${SECRET}|${CREDENTIALS.secretAccessKey}|hunter2`));
    const result = JSON.parse(stdout);
    expect(code).toBe(failures(result).length > 0 ? 1 : 0);
    return result;
  }

  test("it tries the stores before the first start, and makes no table or secret", async () => {
    const { config, environment, tables } = await createInstallation({ direct: true, regions: [] });
    const data = join(scratch(), "data");
    const result = await doctor(["--config", config, "--data", data], { DATABASE_URL: environment.DATABASE_URL });
    expect(passed(result, "global")).toEqual(OF_A_STORE);
    expect(result.checks).toContainEqual(
      expect.objectContaining({ check: "migrations", fix: says("warmstart migrate") }),
    );
    expect(
      await query(environment.DATABASE_URL, "select from pg_tables where tableowner = user and schemaname = 'public'"),
    ).toEqual([]);
    expect([existsSync(data), await leftIn({ tables }, "global")]).toEqual([false, []]);
  });

  test("a mistyped --data is not made", async () => {
    const data = join(scratch(), "absent");
    const { checks } = await doctor(["--data", data], {});
    expect(checks.at(-1)).toMatchObject({ part: "database", status: "warning", detail: says(data) });
    expect(existsSync(data)).toBe(false);
  });

  test("it says why the service will not start", async () => {
    const service = await startService({ direct: true, regions: [], jobs: false });
    await service.stop();
    const { config, environment, tables } = service;
    const found = async (variables, file = config) =>
      failures(await doctor(["--config", file], { ...environment, ...variables }));
    const misspelt = join(scratch(), "warmstart.toml");
    writeFileSync(misspelt, stringify({ stores: { global: { ...tables.stores.global, region: "eu-1" } } }));
    const closed = `postgres://postgres:hunter2@127.0.0.1:${await freePort()}/x`;
    expect(
      await Promise.all([
        found({}),
        found({ WARMSTART_SECRET: `${SECRET}!` }),
        found({ DATABASE_URL: closed }),
        found({ DATABASE_URL: postgres.replace(/[^/]*$/, "absent") }),
        found({}, misspelt),
      ]),
    ).toEqual([
      [],
      [["configuration", "installation", says("the same WARMSTART_SECRET")]],
      [["database", "reach", says("Start Postgres")]],
      [["database", "reach", says("Create that database")]],
      [["configuration", "file", says("with a url and no region")]],
    ]);
  });

  test("without --config or --data it says that the service is away, and how to do without", async () => {
    const result = await doctor([], {
      WARMSTART_URL: `http://127.0.0.1:${await freePort()}`,
      WARMSTART_KEY: OPERATOR_KEY,
    });
    expect(failures(result)).toEqual([["service", "reach", says("--config")]]);
  });
});
