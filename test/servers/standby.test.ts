// What the standby answers while Postgres is away, and how it is kept true.

import { sql } from "drizzle-orm";
import { expect, inject, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { range } from "../../protocol/batches.ts";
import { isInCanary } from "../../protocol/canaries.ts";
import { sleep } from "../../protocol/waiting.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { hashOf } from "../../server/core/keys/authentication.ts";
import { keySubject, versionSubject } from "../../server/core/standby/layout.ts";
import { start } from "../../server/runtimes/node/start.ts";
import { textOf } from "../../server/stores/store.ts";
import { usersBucket } from "../support/buckets.ts";
import { copiesOf, objectsIn } from "../support/copies.ts";
import { contentsOf, folderWith, MIB, scratch, seeded } from "../support/files.ts";
import { createInstallation } from "../support/installation.ts";
import { afterLoss, running } from "../support/losses.ts";
import { readEverywhere } from "../support/names.ts";
import { coldStart, resolveWith, SilenceableRelay } from "../support/outages.ts";
import { freePort, succeed, until } from "../support/processes.ts";
import { bytesOf, python, s3Access } from "../support/s3.ts";
import { requireProgram, withConnection } from "../support/servers.ts";
import { callApi } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const newService = async (options) =>
  running({ installation: await createInstallation({ migrated: true, regions: ["eu-1"], ...options }) });

/** Another process, which reaches Postgres through a relay. */
async function beside({ installation }, variables = {}) {
  const relay = await SilenceableRelay.start(installation.environment.DATABASE_URL);
  const environment = { ...installation.environment, ...variables, DATABASE_URL: relay.url };
  const listen = { host: "127.0.0.1", port: await freePort() };
  const { stop } = await start({ ...installation, environment, listen, jobs: false, log: () => {} });
  onTestFinished(async () => {
    relay.stop();
    await stop();
  });
  return { url: `http://127.0.0.1:${listen.port}`, cutOff: () => relay.stop(), relay };
}

async function cutOff(service, variables) {
  const other = await beside(service, variables);
  other.cutOff();
  return other;
}

const workerKey = ({ client }, endpoint, more) => client.createKey({ name: "w", role: "worker", endpoint, ...more });
const statusAt = async ({ url }, { key }) => (await resolveWith(url, key, "-", "eu-1")).status;
const releaseAt = async ({ url }, { key }) => (await coldStart(url, key, "-", "eu-1")).plan.release;

async function switchTo({ client }, name, files) {
  await client.publish(folderWith(files), name);
  const { release } = await client.deploy(name, { models: [name] });
  await client.wait({ endpoint: name, release });
  return release;
}

const untilWritten = (service) =>
  until("the standby is written", async () => {
    const behind = sql`select from unrecorded union all select from standby_objects where body is not null
      union all select from standby_versions where is_stale or draft is not null`;
    return (await service.rows(behind)).length === 0;
  });

test("a model that has just been renamed is served by each of its names, and not the one that took its first", async () => {
  const service = await newService();
  const release = await switchTo(service, "chat", { w: "first" });
  const access = await s3Access(service, { role: "worker", endpoint: "chat" });
  await service.client.renameModel("chat", "acme/between");
  await service.client.renameModel("acme/between", "acme");
  await service.client.publish(folderWith({ w: "heir" }), "chat");
  const away = await cutOff(service);
  expect(await releaseAt(away, access)).toBe(release);
  for (const name of ["chat", "acme/between", "acme"]) {
    expect(await readEverywhere(away.url, access, name)).toBe("first");
    const path = `/models/${encodeURIComponent(name)}/resolve`;
    const { body: plan } = await callApi(away.url, access.key, "POST", path, { layout: "hf" });
    expect([...new Set(plan.files.map((file) => file.path.split("/")[0]))]).toEqual([
      `models--${name.replace("/", "--")}`,
    ]);
  }
});

test("a revocation is not acknowledged if the database goes before the standby has it", async () => {
  const service = await newService();
  const { id } = await service.client.createKey({ name: "leaked", role: "read" });
  const other = await beside(service);
  await withConnection(service.installation.environment.DATABASE_URL, async (holder) => {
    await holder.unsafe("begin; lock table standby_objects");
    const answer = callApi(other.url, service.installation.environment.WARMSTART_ADMIN_KEY, "DELETE", `/keys/${id}`);
    const isStanding = sql`select from keys where revoked_at is not null and exists (select from pg_locks where not granted)`;
    await until("it has committed", async () => (await service.rows(isStanding)).length > 0);
    other.cutOff();
    expect((await answer).status).toBe(503);
    await holder.unsafe("rollback");
  });
});

test("the standby answers as the database does, on the native, Hub and S3 routes", async () => {
  const service = await newService({ policy: { allow_private_buckets: true } });
  const { client } = service;
  const weights = safetensors({ a: ["U8", [4, 2], Buffer.from("12345678")], b: ["U8", [2], Buffer.from("12")] });
  const many = Object.fromEntries(range(0, 1100).map((at) => [`many/${at}`, "same"]));
  const files = { "model.safetensors": weights, "code/a.py": "a", "é/😀": "b", "é/\uffee": "c", empty: "", ...many };
  await client.publish(folderWith(files), "acme/base", { pack: ["code"] });
  const { request } = await usersBucket(inject("shared").minio, { "m/adapter.bin": "theirs" });
  await client.createVolume({ ...request, name: "theirs" });
  await client.publish("vol://theirs/m", "lora");
  const { release } = await client.deploy("chat", { models: ["acme/base", "lora=extra"], regions: ["eu-1"] });
  await client.wait({ endpoint: "chat", release });
  const { key, s3With } = await s3Access(service, { role: "worker", endpoint: "chat" });
  const reader = await client.createKey({ name: "reader", role: "read" });
  await untilWritten(service);
  const away = await cutOff(service);

  const pagesAt = async (url, path, body, by = key) => {
    const { status, body: plan } = await callApi(url, by, "POST", path, { region: "eu-1", ...body });
    if (status !== 200) return [status, plan.detail];
    expect(plan.degraded).toBe(url === away.url || undefined);
    const files = plan.files.map((file) => ({ ...file, sources: file.sources.map(({ url: _, ...source }) => source) }));
    const page = {
      ...plan,
      files,
      degraded: 0,
      expiresAt: 0,
      warnings: plan.warnings?.filter((each) => !/database/.test(each)) ?? [],
    };
    return [page, ...(plan.cursor ? await pagesAt(url, path, { ...body, cursor: plan.cursor }, by) : [])];
  };
  const requests = [
    {},
    { region: "nowhere", exclude: ["many/**"], chunks: true, folders: true, forms: [1] },
    { include: ["many/10*", "nothing"] },
    { paths: ["empty", "é/😀", "é/\uffee"] },
    { paths: ["missing"] },
    { have: release },
    { layout: "hf", exclude: ["many/**"] },
    { tensors: { rank: 1, worldSize: 2, split: "slices" } },
    { purpose: "list", include: ["extra/*"] },
  ];
  for (const path of ["/endpoints/-/resolve", `/models/${encodeURIComponent("acme/base")}/resolve`])
    for (const body of requests)
      expect(await pagesAt(away.url, path, body)).toEqual(await pagesAt(service.url, path, body));
  const renewal = ["/endpoints/chat/resolve", { release, purpose: "renew", paths: ["extra/adapter.bin"] }, reader.key];
  const [renewed] = await pagesAt(away.url, ...renewal);
  expect(renewed.files[0].sources.map(({ kind }) => kind)).toEqual(["network", "external"]);

  const hubAt = async (url, path) => {
    const reply = await fetch(`${url}/hub/r/eu-1/${path}`, { headers: { authorization: `Bearer ${key}` } });
    return [reply.status, await reply.text()];
  };
  const ofBase = ["", "/revision/main", "/tree/main", "/tree/main?recursive=true", "/tree/main/many", "/refs"];
  const reads = ["ACME/base/resolve/main/code.tar", "acme/base/resolve/main/missing", "lora/resolve/main/adapter.bin"];
  for (const path of [...ofBase.map((rest) => `api/models/acme/base${rest}`), ...reads])
    expect(await hubAt(away.url, path)).toEqual(await hubAt(service.url, path));

  const listAt = async (endpoint, listing) => {
    const { Contents, CommonPrefixes, IsTruncated } = await s3With({ endpoint }).listObjectsV2({
      Bucket: "models",
      ...listing,
    });
    return [Contents?.map(({ Key, Size, ETag }) => [Key, Size, ETag]), CommonPrefixes, IsTruncated];
  };
  for (const Prefix of ["", "ac", "acme/base/", "acme/base/main/", "acme/base/main/many/10"])
    for (const more of [{}, { Delimiter: "/" }, { Delimiter: "/", StartAfter: "acme/base/main/many/", MaxKeys: 1 }])
      expect(await listAt(away.url, { Prefix, ...more })).toEqual(await listAt(service.url, { Prefix, ...more }));
  const s3 = s3With({ endpoint: away.url });
  const object = { Bucket: "models", Key: "acme/base/main/model.safetensors" };
  expect(await s3.headObject(object)).toMatchObject({ ContentLength: weights.length });
  expect(await bytesOf(s3.getObject({ ...object, Range: "bytes=3-9" }))).toEqual(weights.subarray(3, 10));

  // What it does not know may exist.
  expect((await hubAt(away.url, "api/models/other"))[0]).toBe(503);
  expect((await hubAt(away.url, "lora/resolve/v2/adapter.bin"))[0]).toBe(503);
  expect((await pagesAt(away.url, "/endpoints/-/resolve", { release: "rel-000000000000" }))[0]).toBe(503);
  await expect(listAt(away.url, { Prefix: "other/main/" })).rejects.toMatchObject({
    $metadata: { httpStatusCode: 503 },
  });

  const [replica] = await copiesOf(service, "lora", "eu-1");
  await service.ctx.stores.get("eu-1").delete(objectKey(replica.id));
  expect(await hubAt(away.url, "lora/resolve/main/adapter.bin")).toEqual([200, "theirs"]);
});

test("a process that is cut off sees revocations and rollbacks, and an old object revives nothing", async () => {
  const service = await newService();
  const { client, proxies } = service;
  const store = service.ctx.stores.get("global");
  const { name, release: first } = await service.deployed({ weights: "the first" });
  const [kept, revoked, expired] = await Promise.all(range(0, 3).map(() => workerKey(service, name)));
  const { s3With } = await s3Access(service, { role: "worker", endpoint: name });
  const second = await switchTo(service, name, { weights: "the other" });
  const away = await cutOff(service);
  expect([await releaseAt(away, kept), await statusAt(away, revoked)]).toEqual([second, 200]);
  const object = { Bucket: "models", Key: `${name}/main/weights` };
  const rangeOf = (Range) => bytesOf(s3With({ endpoint: away.url }).getObject({ ...object, Range }));
  expect(String(await rangeOf("bytes=0-4"))).toBe("the o");

  const [old] = await objectsIn(store, `standby/${keySubject(hashOf(revoked.key))}/`);
  const length = await store.sizeOf(old);
  const bytes = Buffer.from(await textOf(store.read(old, { offset: 0, length }), length));
  await client.revokeKey(revoked.id);
  await client.expireKey(expired.id, 1);
  await client.rollback(name);
  await store.delete(old);
  await store.putBytes(old, bytes);
  const fresh = await cutOff(service);
  expect([await releaseAt(fresh, kept), await statusAt(fresh, revoked), await statusAt(fresh, expired)]).toEqual([
    first,
    401,
    401,
  ]);
  await until("the revocation shows", async () => (await statusAt(away, revoked)) === 401);
  expect(await releaseAt(away, kept)).toBe(first);
  await expect(rangeOf("bytes=5-8")).rejects.toMatchObject({ name: "PreconditionFailed" });

  // Under a later name it does not open.
  await store.putBytes(old.replace(/\/\d{16}-/, "/0000000000000001-"), bytes);
  expect(await statusAt(await cutOff(service), revoked)).toBe(503);

  proxies.global.reset();
  const strangers = await Promise.all(
    range(0, 600).map((at) => statusAt(fresh, { key: `hf_ws${String(at).padStart(48, "0")}` })),
  );
  expect(new Set(strangers)).toEqual(new Set([503]));
  expect(proxies.global.requests.filter(({ url }) => url.includes("standby%2Fkeys")).length).toBeLessThanOrEqual(256);

  await client.deleteEndpoint(name);
  expect(await statusAt(await cutOff(service), kept)).toBe(401);
});

test("stock clients start without the database, from the replicas that `--wait` waited for", async () => {
  const service = await newService();
  const { client, proxies } = service;
  const source = folderWith({ "config.json": "{}", "deep/empty": "", w: seeded("w", 2 * MIB + 1) });
  await client.publish(source, "acme/base");
  // A page and then a state take longer than a status waits.
  proxies.global.rule = ({ method, path }) =>
    method === "PUT" && path.includes("standby/versions/") ? { before: () => sleep(1100) } : undefined;
  const other = await beside(service);
  const { release } = await client.deploy("chat", { models: ["acme/base"], regions: ["eu-1"] });
  const { key, env } = await s3Access({ url: other.url, client }, { role: "worker", endpoint: "chat" });
  await client.wait({ endpoint: "chat", release });
  other.cutOff();
  const plan = await (await resolveWith(other.url, key, "-", "eu-1")).json();
  expect([plan.degraded, plan.files.at(-1).sources[0].kind]).toEqual([true, "network"]);

  const [byS5cmd, byBoto3] = [scratch(), scratch()];
  await succeed(requireProgram("s5cmd"), ["cp", "-p", "1", "s3://models/acme/base/main/*", `${byS5cmd}/`], { env });
  const snapshot = await python("clients", "with_worker_key.py", ["acme/base", byBoto3], env);
  for (const dir of [byS5cmd, byBoto3, snapshot]) expect(await contentsOf(dir)).toEqual(await contentsOf(source));
});

test("ranges through a tag are not mixed across a switch that a process is cut off from", async () => {
  const service = await newService();
  const { name } = await service.deployed({ weights: "the first" });
  const readers = await Promise.all(range(0, 7).map(() => s3Access(service, { role: "worker", endpoint: name })));
  const [returning, beforeSwitch, afterSwitch, inOutage, elsewhere, backwards, pausing] = readers.map(
    ({ s3With }) =>
      async ({ url }, Range) => {
        const reply = s3With({ endpoint: url }).getObject({ Bucket: "models", Key: `${name}/main/weights`, Range });
        return bytesOf(reply).then(String, (error) => error.$metadata.httpStatusCode);
      },
  );
  const [one, two] = [await beside(service), await cutOff(service)];
  expect([await returning(one, "bytes=0-4"), await returning(one, "bytes=5-8")]).toEqual(["the f", "irst"]);
  one.relay.silence();
  // While nothing switches, any process takes any range.
  expect([await beforeSwitch(one, "bytes=0-4"), await beforeSwitch(two, "bytes=5-6")]).toEqual(["the f", "ir"]);
  expect([await inOutage(one, "bytes=0-4"), await pausing(one, "bytes=0-4")]).toEqual(["the f", "the f"]);
  expect(await backwards(two, "bytes=5-8")).toBe("irst");

  await switchTo(service, name, { weights: "the other" });
  expect(await afterSwitch(service, "bytes=0-4")).toBe("the o");
  expect([await afterSwitch(two, "bytes=5-8"), await inOutage(two, "bytes=5-8")]).toEqual([503, 412]);
  // A process that never lost the database goes by the notes. A new download on such a host has to wait.
  const ends = [inOutage(service, "bytes=5-8"), backwards(service, "bytes=0-4"), pausing(service, "bytes=0-4")];
  expect(await Promise.all(ends)).toEqual([412, 412, 503]);
  await service.rows(sql`update releases set live_at = live_at - interval '1 minute'`);
  expect(await pausing(service, "bytes=5-8")).toBe(412);
  expect([await pausing(service, "bytes=0-4"), await pausing(service, "bytes=5-8")]).toEqual(["the o", "ther"]);
  expect(await beforeSwitch(two, "bytes=7-8")).toBe(412);

  // The standby knows of a later download than the process does.
  await service.rows(sql`delete from ranged_reads`);
  expect(await returning(service, "bytes=0-4")).toBe("the o");
  await until("it sees the switch", async () => (await afterSwitch(one)) === "the other");
  await service.client.rollback(name);
  await until("it sees the rollback", async () => (await afterSwitch(one)) === "the first");
  expect(await returning(one, "bytes=5-8")).toBe(412);

  expect(await elsewhere(two, "bytes=0-4")).toBe("the f");
  await switchTo(service, name, { weights: "the third" });
  one.relay.resume();
  await until("it has the database", async () => (await (await fetch(`${one.url}/healthz`)).json()).status === "ok");
  expect([await inOutage(one, "bytes=5-8"), await elsewhere(one, "bytes=5-8")]).toEqual([412, 412]);

  await until("the notes are collected", async () => {
    await service.rows(sql`update standby_objects set delete_at = now() where delete_at is not null`);
    await service.client.collect();
    return (await objectsIn(service.ctx.stores.get("global"), "standby/reads/")).length === 0;
  });
});

test("what the global store missed is not served by a process that knows of it, and is written when the store is back", async () => {
  const service = await newService();
  const { name, release: first } = await service.deployed({ weights: "the first" });
  const [kept, revoked] = [await workerKey(service, name), await workerKey(service, name)];
  await switchTo(service, name, { weights: "the other" });
  const knowing = await beside(service);
  service.proxies.global.rule = ({ method }) => (method === "PUT" ? { status: 403 } : undefined);
  const warned = { notInStandby: expect.stringContaining("not yet in the standby") };
  expect(await service.client.revokeKey(revoked.id)).toMatchObject(warned);
  expect(await service.client.rollback(name)).toMatchObject(warned);
  expect([await releaseAt(knowing, kept), await statusAt(knowing, revoked)]).toEqual([first, 401]);
  knowing.cutOff();
  expect([await releaseAt(knowing, kept), await statusAt(knowing, revoked)]).toEqual([first, 401]);

  service.proxies.global.reset();
  await untilWritten(service);
  expect(await service.client.revokeKey(revoked.id)).not.toHaveProperty("notInStandby");
  const fresh = await cutOff(service);
  expect([await releaseAt(fresh, kept), await statusAt(fresh, revoked)]).toEqual([first, 401]);
});

test("a switch whose files the standby lacks leaves the last whole release, but none that was rolled back", async () => {
  const service = await newService();
  const { client, proxies } = service;
  const { name, release: first } = await service.deployed({ weights: "the first" }, { lazy: true });
  const key = await workerKey(service, name);
  const publish = async (weights) => (await client.publish(folderWith({ weights }), name)).rollouts[0].release;
  const refuse = (folder) => {
    proxies.global.rule = ({ method, path }) =>
      method === "PUT" && path.includes(folder) ? { status: 403 } : undefined;
  };
  await publish("rolled back");
  await client.rollback(name);
  const [knowing, other] = [await beside(service), await cutOff(service)];

  refuse("standby/versions/");
  const [, third] = [await publish("the second"), await publish("the third")];
  expect(await releaseAt(other, key)).toBe(first);
  refuse("standby/");
  const fourth = await publish("the fourth");
  expect(await releaseAt(knowing, key)).toBe(fourth);
  knowing.cutOff();
  expect(await releaseAt(knowing, key)).toBe(first);

  // Without the first one's files there is nothing left to serve.
  const subject = versionSubject("default", (await client.listReleases(name)).find(({ id }) => id === first).models[0]);
  const store = service.ctx.stores.get("global");
  for (const object of await objectsIn(store, `standby/${subject}/`)) await store.delete(object);
  expect(await statusAt(await cutOff(service), key)).toBe(503);

  proxies.global.reset();
  await client.rollback(name, { to: third });
  await until("it goes on to the live one", async () => (await releaseAt(other, key)) === third);
});

test("a follower starts on what `deploy --from` made live, and is not sent back from a rollback that it was told of", async () => {
  const service = await newService();
  const { client, proxies } = service;
  await switchTo(service, "chat", { weights: "the first" });
  const { version } = await client.publish(folderWith({ weights: "staged" }), "chat:staging");
  await client.deploy("staging", { models: ["chat:staging"] });
  const { release } = await client.deploy("chat", { from: "staging", now: true });
  const key = await workerKey(service, "chat");
  const [knowing, away] = [await beside(service), await cutOff(service)];
  const follower = new Warmstart({ url: away.url, key: key.key }).follow(scratch());
  expect((await follower.next()).value).toMatchObject({ release, degraded: true });
  await follower.return();
  expect((await callApi(away.url, key.key, "POST", "/models/chat/resolve", {})).body.release).toBe(version);

  proxies.global.rule = ({ method }) => (method === "PUT" ? { status: 403 } : undefined);
  const { release: first } = await client.rollback("chat");
  expect((await callApi(knowing.url, key.key, "POST", "/endpoints/-/watch", { release })).body.release).toBe(first);
  knowing.cutOff();
  expect(await releaseAt(knowing, key)).toBe(first);
  proxies.global.reset();
});

test("the standby is mended by check, follows a recovery and a new secret, and leaves nothing outdated behind", async () => {
  const service = await newService({ direct: true });
  const store = service.ctx.stores.get("global");
  const { name, release } = await service.deployed({ weights: "bytes" });
  const key = await workerKey(service, name);
  for (const object of await objectsIn(store, "standby/versions/")) await store.delete(object);
  expect((await service.client.check()).findings).toMatchObject([
    { message: expect.stringContaining("The standby lacks") },
  ]);
  await untilWritten(service);
  expect(await releaseAt(await cutOff(service), key)).toBe(release);

  const WARMSTART_SECRET = "the-secret-that-takes-the-old-one's-place";
  const loss = await afterLoss(service);
  await loss.recover();
  const { installation, stop } = await loss.start({ jobs: false });
  await stop();
  const environment = {
    ...installation.environment,
    WARMSTART_SECRET,
    WARMSTART_OLD_SECRET: service.environment.WARMSTART_SECRET,
  };
  const after = await running({ installation: { ...installation, environment } });
  await after.cli.json(["secret", "rotate"]);
  await untilWritten(after);
  expect(await releaseAt(await cutOff(after, { WARMSTART_OLD_SECRET: "" }), key)).toBe(release);

  await until("only the latest states and their page are left", async () => {
    await after.rows(sql`update standby_objects set delete_at = now() where delete_at is not null`);
    await after.client.collect();
    return (await objectsIn(after.ctx.stores.get("global"), "standby/")).length === 5;
  });
  expect(await releaseAt(await cutOff(after), key)).toBe(release);
  await after.settle();
});

test("a worker keeps its side of a canary without the database, and after it has been lost", async () => {
  const service = await newService({ direct: true });
  const { name, release: live } = await service.deployed({ weights: "the one" }, { canary: 50 });
  const { key } = await workerKey(service, name);
  const canary = await switchTo(service, name, { weights: "the other" });
  const workers = range(0, 8).map((number) => `worker-${number}`);
  const expected = workers.map((worker) => (isInCanary(worker, 50) ? canary : live));
  const plansAt = ({ url }, path = "/endpoints/-") =>
    Promise.all(workers.map(async (worker) => (await callApi(url, key, "POST", `${path}/resolve`, { worker })).body));
  const away = await cutOff(service);
  const plans = await plansAt(away);
  expect(plans).toMatchObject(expected.map((release) => ({ release, degraded: true })));
  expect(await plansAt(away, `/models/${name}`)).toMatchObject(
    plans.map(({ models }) => ({ release: models[0].version })),
  );

  const loss = await afterLoss(service);
  await loss.recover();
  const recovered = await loss.start();
  expect((await plansAt(recovered)).map(({ release }) => release)).toEqual(expected);
  expect((await recovered.client.promote(name)).endpoint.live.cause).toMatchObject({ action: "tag" });
});
