import { describe, expect, onTestFinished, test } from "vitest";
import { inParallel, range } from "../../protocol/batches.ts";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, scratch } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";
import { ownService, useService } from "../support/service.ts";

const service = useService({ policy: { rate_burst: "2s" } });

/** Stops the service's clock, so that no allowance comes back until the test says so. */
function stopClock({ ctx }) {
  const { now } = ctx;
  const clock = { at: now(), resume: () => Object.assign(ctx, { now }) };
  ctx.now = () => clock.at;
  onTestFinished(clock.resume);
  return clock;
}

test("a key over its limit gets 429 and Retry-After in each surface's form, and other keys go on", async () => {
  const { key, s3, s3With, accessKeyId } = await s3Access(service, { role: "read", rateLimit: 1 });
  const clock = stopClock(service);
  const get = (path) => fetch(service.url + path, { headers: { authorization: `Bearer ${key}` } });
  const forger = s3With({ credentials: { accessKeyId, secretAccessKey: "wrong" } });
  for (const _ of range(0, 3))
    await expect(forger.listBuckets({})).rejects.toMatchObject({ name: "SignatureDoesNotMatch" });
  await s3.listBuckets({});
  expect((await get("/v1/whoami")).status).toBe(200);

  const problem = { code: "rate_limited", detail: 'The key "s3" is over its limit of 1 request a second.' };
  const forms = {
    "/v1/whoami": problem,
    "/v2/global-volumes": problem,
    "/hub/api/whoami-v2": { error: expect.stringContaining(problem.detail) },
  };
  for (const [path, body] of Object.entries(forms)) {
    const response = await get(path);
    expect([response.status, response.headers.get("retry-after"), await response.json()]).toMatchObject([
      429,
      "1",
      body,
    ]);
  }
  const refusal = await s3.listBuckets({}).catch((error) => error);
  expect([refusal.name, refusal.$response.statusCode, refusal.$response.headers["retry-after"]]).toEqual([
    "SlowDown",
    429,
    "1",
  ]);
  expect((await service.call("GET", "/whoami")).status).toBe(200);

  clock.at += 1000;
  expect([(await get("/v1/whoami")).status, (await get("/v1/whoami")).status]).toEqual([200, 429]);
});

test("the operator changes a key's limit, and the keys that it makes inherit it", async () => {
  const { key, rateLimit } = await service.cli.json(["key", "create", "slow", "--role", "write", "--rate-limit", "7"]);
  expect((await service.clientWith(key).createKey({ name: "heir", role: "read" })).rateLimit).toBe(rateLimit);
  expect((await service.cli.json(["key", "limit", "heir", "default"])).rateLimit).toBeUndefined();
  await service.cli.json(["key", "limit", "slow", "1"]);
  const isHeld = async () =>
    (await service.call("GET", "/whoami", undefined, key)).body.detail?.includes("of 1 request");
  await until("the new limit holds", isHeld);
});

describe.each(["TypeScript", "Python"])("the %s client", (puller) => {
  test("waits as long as it is told, and goes on", async () => {
    const { name, source } = await service.deployed({ a: "weights" });
    const { key } = await service.client.createKey({ name: "gpu", role: "worker", endpoint: name, rateLimit: 1 });
    const proxy = await FaultProxy.start(service.url);
    onTestFinished(() => proxy.stop());
    const clock = stopClock(service);
    for (const _ of range(0, 2)) await service.call("GET", "/whoami", undefined, key);
    const times = [];
    proxy.rule = ({ path }) => {
      if (path.endsWith("/resolve") && times.push(performance.now()) === 3) clock.resume();
    };
    const dir = scratch();
    await cliWith({ WARMSTART_URL: proxy.url, WARMSTART_KEY: key }, puller).json(["pull", dir]);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    expect(times).toHaveLength(3);
    expect(Math.min(times[1] - times[0], times[2] - times[1])).toBeGreaterThan(990);
  });
});

test("by default, 1,000 workers with one key resolve in the same instant", async () => {
  const own = await ownService();
  const { name } = await own.deployed({ a: "weights" });
  const { key } = await own.client.createKey({ name: "fleet", role: "worker", endpoint: name });
  const clock = stopClock(own);
  const statuses = new Set();
  await inParallel(range(0, 1000), 50, async () =>
    statuses.add((await own.call("POST", "/endpoints/-/resolve", {}, key)).status),
  );
  clock.resume();
  expect(statuses).toEqual(new Set([200]));
  const { paths } = await (await fetch(`${own.url}/v1/openapi.json`)).json();
  for (const { responses } of Object.values(paths).flatMap(Object.values))
    expect(responses[429].headers).toHaveProperty("Retry-After");
});
