import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { KEY_CACHE_MS } from "../../protocol/keys.ts";
import { authenticate, authenticateAccessKey, hashOf } from "../../server/core/keys/authentication.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { MOST_CALLERS, RememberedKeys } from "../../server/core/memory/remembered-keys.ts";
import { checkHealth } from "../../server/core/reporting/health.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";

const service = useService({ jobs: false, regions: [], direct: true });
const hex = (bytes) => randomBytes(bytes).toString("hex");
const unknownKey = () => `hf_ws${hex(24)}`;
const newKey = () => service.client.createKey({ name: "reader", role: "read" });
const codeOf = (attempt) => attempt.then(() => "admitted").catch(({ code }) => code);
const lookUpsDuring = async (work) =>
  (await statementsDuring(service.ctx, work)).filter((text) => text.includes('from "keys"')).length;

/** A process that knows no key yet, with a clock that the test moves. */
function newProcess() {
  const ctx = { ...service.ctx, memory: new Memory(), time: Date.now(), now: () => ctx.time };
  return ctx;
}

test("2,000 unknown keys share a few statements, and new keys among them work", async () => {
  const [ctx, first, second] = [newProcess(), await newKey(), await newKey()];
  const lookUps = await lookUpsDuring(async () => {
    const refused = range(0, 1000).flatMap(() => [
      codeOf(authenticate(ctx, unknownKey())),
      codeOf(authenticateAccessKey(ctx, `WS${hex(9)}`)),
    ]);
    const [caller, pair] = await Promise.all([
      authenticate(ctx, first.key),
      authenticateAccessKey(ctx, second.accessKeyId),
    ]);
    expect([caller.keyId, pair.secret]).toEqual([first.accessKeyId, second.secretAccessKey]);
    expect(new Set(await Promise.all(refused))).toEqual(new Set(["unauthorized"]));
  });
  expect(lookUps).toBeLessThanOrEqual(6);
});

test("while look-ups of unknown keys hang, only so many wait, and a known key is read again beside them", async () => {
  const [ctx, { key }] = [newProcess(), await newKey()];
  await authenticate(ctx, key);
  let open;
  const gate = new Promise((resolve) => {
    open = resolve;
  });
  const hanging = range(0, 4000).map((nth) => ctx.memory.newKeys.run(`${nth}`, () => gate));
  ctx.time += KEY_CACHE_MS;
  expect(await lookUpsDuring(() => authenticate(ctx, key))).toBe(1);
  expect(await codeOf(authenticate(ctx, unknownKey()))).toBe("unavailable");
  open(new Map());
  await Promise.all(hanging);
  expect(ctx.memory.newKeys.waiting).toBe(0);
});

test("a revoked key costs a statement every few seconds, and waits with the strangers", async () => {
  const [ctx, { key, id }] = [newProcess(), await newKey()];
  await authenticate(ctx, key);
  await service.client.revokeKey(id);
  ctx.time += KEY_CACHE_MS;
  const lookUps = await lookUpsDuring(async () => {
    for (const _ of range(0, 50)) await expect(authenticate(ctx, key)).rejects.toThrow("was revoked");
  });
  expect([lookUps, ctx.memory.keys.isProven(hashOf(key))]).toEqual([1, false]);
});

test("keys that nobody has proven do not push out one that works", () => {
  const [keys, found] = [new RememberedKeys(), { caller: {} }];
  keys.set("worker", found, 0);
  keys.prove("worker");
  for (const nth of range(0, MOST_CALLERS + 1)) keys.set(`other-${nth}`, found, 0);
  expect([keys.get("worker"), keys.get("other-0")]).toEqual([found, undefined]);
});

test("a flood of health checks asks the database only a few times", async () => {
  const ctx = newProcess();
  const statements = await statementsDuring(ctx, async () => {
    for (const _ of range(0, 200)) expect(await checkHealth(ctx)).toBe("ok");
  });
  expect(statements.length).toBeLessThanOrEqual(12);
});

test("a link that has been ended is refused from memory", async () => {
  const { s3 } = await s3Access(service);
  await s3.putObject({ Bucket: "global", Key: "posted", Body: "x" });
  const { url } = (await service.call("POST", "/volumes/global/links", { path: "posted" })).body;
  await s3.deleteObject({ Bucket: "global", Key: "posted" });
  expect((await fetch(url)).status).toBe(404);
  expect(await lookUpsDuring(async () => expect((await fetch(url)).status).toBe(404))).toBe(0);
});

test("in a flood every surface refuses as it always does, the log stays short, and a new key works", async () => {
  const time = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  const scope = `${time.slice(0, 8)}/eu-1/s3/aws4_request`;
  const bearer = () => ({ authorization: `Bearer ${unknownKey()}` });
  const signed = () => ({
    "x-amz-date": time,
    authorization: `AWS4-HMAC-SHA256 Credential=WS${hex(9)}/${scope}, SignedHeaders=host;x-amz-date, Signature=00`,
  });
  const surfaces = {
    "/v1/models": bearer,
    "/v2/network-volumes": bearer,
    "/hub/api/models/a": bearer,
    "/global/a": signed,
  };
  const refusals = () =>
    Promise.all(
      Object.entries(surfaces).map(async ([path, key]) => {
        const reply = await fetch(service.url + path, { headers: { ...key(), "x-request-id": "same" } });
        const headers = { ...Object.fromEntries(reply.headers), date: undefined };
        return { status: reply.status, headers, body: await reply.text() };
      }),
    );
  const usual = await refusals();
  expect(usual.map(({ status }) => status)).toEqual([401, 401, 401, 403]);
  service.logs.length = 0;
  for (const _ of range(0, 8)) expect(await Promise.all(range(0, 20).map(refusals))).toEqual(Array(20).fill(usual));
  expect(service.logs.length).toBeLessThan(600);
  expect(service.ctx.memory.traffic.requests.get("hub").get(401)).toBe(161);

  const { key, id } = await newKey();
  expect((await service.call("GET", "/models", undefined, key)).status).toBe(200);
  expect(service.logs.at(-1)).toMatchObject({ keyId: id, status: 200 });
  for (const path of ["/healthz", "/console", "/v1/openapi.json"])
    expect((await fetch(service.url + path, { headers: bearer() })).status).toBe(200);
});
