import { GetObjectCommand } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { KEY_CACHE_MS } from "../../protocol/keys.ts";
import { sleep } from "../../protocol/waiting.ts";
import { hasServers } from "../support/available.ts";
import { serve } from "../support/deployments.ts";
import { folderWith, fresh } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { until } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";
import { ownService, useService } from "../support/service.ts";

const service = useService();
const DAY_MS = 86_400_000;
const forbidden = { code: "forbidden" };

async function keyWith(request, maker = service.client) {
  const made = await maker.createKey({ name: fresh("key"), role: "write", ...request });
  return { ...made, client: service.clientWith(made.key) };
}

/** A second process on the same database, where there can be one. */
async function anotherProcess() {
  if (!hasServers) return [];
  const other = await serve(["--config", service.config, "--no-jobs"], service.environment);
  onTestFinished(() => other.stop());
  return [other.url];
}

/** What each surface of one process answers to a key. */
async function answersOf(url, { key, s3With }, model) {
  const s3 = s3With({ endpoint: url });
  const object = { Bucket: "models", Key: `${model}/main/a` };
  const presigned = await getSignedUrl(s3, new GetObjectCommand(object));
  const init = { headers: { authorization: `Bearer ${key}` }, redirect: "manual" };
  const read = async (address, more) => {
    const response = await fetch(address, more);
    return `${response.status} ${await response.text()}`;
  };
  return () =>
    Promise.all([
      read(`${url}/v1/endpoints/${model}/resolve`, { ...init, method: "POST" }),
      read(`${url}/v2/global-volumes`, init),
      read(`${url}/hub/${model}/resolve/main/a`, init),
      read(presigned),
      s3.getObject(object).then(
        async ({ Body }) => `200 ${await Body.transformToString()}`,
        (error) => `${error.$metadata.httpStatusCode} ${error.name} ${error.message}`,
      ),
    ]);
}

test("a revoked or expired key fails on every surface of every process in the stated time, and only stores' URLs live on", async () => {
  const { name } = await service.deployed({ a: "weights" });
  await service.client.copy(folderWith({ linked: "shared" }), "vol://global", { recursive: true });
  const urls = [service.url, ...(await anotherProcess())];
  const [revoked, expired] = [await s3Access(service, { role: "read" }), await s3Access(service, { role: "read" })];
  const holder = service.clientWith(revoked.key);
  const issued = [
    (await holder.resolve({ endpoint: name })).files[0].sources[0],
    await holder.link("vol://global/linked"),
  ];
  const tries = (key) => Promise.all(urls.map((url) => answersOf(url, key, name)));
  const cases = [
    [await tries(revoked), `\\(${revoked.accessKeyId}\\) was revoked at 20`],
    [await tries(expired), `\\(${expired.accessKeyId}\\) expired at 20`],
  ];
  const answers = async (each) => (await Promise.all(each.map((ask) => ask()))).flat();
  for (const [each] of cases) for (const answer of await answers(each)) expect(answer).toMatch(/^(200|302) /);

  await service.client.revokeKey(revoked.accessKeyId);
  await service.client.expireKey(expired.accessKeyId, 0);
  await sleep(KEY_CACHE_MS + 10);
  for (const [each, reason] of cases)
    for (const answer of await answers(each)) expect(answer).toMatch(new RegExp(`^40[13] .*${reason}`, "s"));
  expect(await Promise.all(issued.map(async ({ url }) => (await fetch(url)).status))).toEqual([200, 403]);
  const stranger = revoked.s3With({ credentials: { accessKeyId: revoked.accessKeyId, secretAccessKey: "wrong" } });
  await expect(stranger.listBuckets({})).rejects.toMatchObject({ name: "SignatureDoesNotMatch" });
});

test("a key is rotated from the command line, with both working meanwhile", async () => {
  const { cli } = service;
  const old = await cli.json(["key", "create", "ci", "--role", "write", "--expires", "30d"]);
  expect(Date.parse(old.expiresAt) - Date.parse(old.createdAt)).toBe(30 * DAY_MS);
  const expiring = await cli.json(["key", "expire", "ci", "--in", "1h"]);
  expect(expiring.expiresAt < old.expiresAt).toBe(true);
  const next = await cli.json(["key", "create", "ci", "--role", "write"]);
  for (const { key, id } of [old, next]) expect((await service.clientWith(key).whoami()).id).toBe(id);
  expect(await cli.fails(["key", "revoke", "ci"])).toMatch(new RegExp(`Several keys are named "ci".*${old.id}`, "s"));
  expect(await cli.fails(["key", "revoke", old.key])).toMatch(/That is the key itself/);
  expect(await cli.fails(["key", "revoke", "cj"])).toMatch(/Did you mean "ci"/);
  expect((await cli.json(["key", "revoke", old.id])).state).toBe("revoked");

  const states = async (...flags) =>
    Object.fromEntries(
      (await cli.json(["key", "list", ...flags]))
        .filter(({ name }) => name === "ci")
        .map(({ id, state }) => [id, state]),
    );
  expect(await states()).toEqual({ [next.id]: "active" });
  expect(await states("--all")).toEqual({ [old.id]: "revoked", [next.id]: "active" });
  expect((await cli.run(["key", "list", "--all"])).stdout).toMatch(new RegExp(`ci +${old.id} +write .* revoked 20`));
});

test("keys with one name are listed in pages, each once", async () => {
  await service.client.createAccount("paged");
  const ids = [];
  for (const name of ["a", "a", "a", "a-b", "b"]) ids.push((await keyWith({ name, account: "paged" })).id);
  const listed = [];
  for (let cursor = ""; cursor !== undefined; ) {
    const { body } = await service.call("GET", `/keys?account=paged&limit=2&cursor=${encodeURIComponent(cursor)}`);
    listed.push(...body.items.map(({ id }) => id));
    cursor = body.cursor;
  }
  expect(listed.sort()).toEqual(ids.sort());
});

test("a key that expires makes no key or link that outlives it, and cannot prolong itself", async () => {
  const { client, id, expiresAt } = await keyWith({ expiresInMs: DAY_MS });
  expect((await keyWith({ role: "read" }, client)).expiresAt).toBe(expiresAt);
  expect((await keyWith({ role: "read", expiresInMs: 60_000 }, client)).expiresAt < expiresAt).toBe(true);
  await expect(keyWith({ role: "read", expiresInMs: 2 * DAY_MS }, client)).rejects.toMatchObject(forbidden);
  expect((await client.expireKey(id, 9 * DAY_MS)).expiresAt).toBe(expiresAt);
  await client.copy(folderWith({ brief: "1" }), "vol://global", { recursive: true });
  await client.link("vol://global/brief", { expiresInMs: DAY_MS / 2 });
  await expect(client.link("vol://global/brief", { expiresInMs: 2 * DAY_MS })).rejects.toMatchObject(forbidden);
});

test("a revocation names the keys that the key made, takes them if asked, and lets it make no more", async () => {
  const maker = await keyWith();
  const heir = await keyWith({ role: "read" }, maker.client);
  expect((await service.client.revokeKey(maker.id)).made).toMatchObject([{ id: heir.id, state: "active" }]);
  // The process still remembers the key as working.
  await expect(keyWith({ role: "read" }, maker.client)).rejects.toThrow(/was revoked/);
  await expect(maker.client.revokeKey(heir.id)).rejects.toThrow(/was revoked/);
  expect((await service.client.revokeKey(maker.id, { cascade: true })).made).toMatchObject([
    { id: heir.id, state: "revoked" },
  ]);
  await expect(heir.client.whoami()).rejects.toThrow(/was revoked/);
});

test("an import makes no version once the key that began it is revoked", async () => {
  const hub = await startHub({ "config.json": "{}" });
  const own = await ownService({ jobs: false, policy: { hub_url: hub.url, allow_private_buckets: true } });
  const { key, id: keyId } = await own.client.createKey({ name: "importer", role: "write" });
  const { id } = (await own.call("POST", "/publishes", { model: "m", hub: { repo: "acme/repo" } }, key)).body;
  await own.client.revokeKey(keyId);
  const [{ result }] = await own.withJobs(() =>
    until("the import ends", async () => {
      const ended = await own.rows(sql`select result from uploads where id = ${id} and result is not null`);
      return ended.length > 0 && ended;
    }),
  );
  expect(result).toMatchObject({ state: "failed", detail: expect.stringContaining("was revoked") });
  expect(await own.client.listModels()).toEqual([]);
});
