import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { isInCanary } from "../../protocol/canaries.ts";
import { cliWith } from "../support/cli.ts";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService();

const WORKERS = range(1, 1001).map((number) => `worker-${number}`);
const INSIDE = WORKERS.find((worker) => isInCanary(worker, 10));
const OUTSIDE = WORKERS.find((worker) => !isInCanary(worker, 90));

const resolve = async (name, request) => (await service.call("POST", `/endpoints/${name}/resolve`, request)).body;
const sidesOf = (name) =>
  Promise.all([OUTSIDE, INSIDE].map(async (worker) => (await resolve(name, { worker })).release));

/** Publishes new content, and waits for the followers. */
async function ship(ref) {
  const weights = fresh("weights");
  const { version, rollouts } = await service.client.publish(folderWith({ weights }), ref);
  for (const rollout of rollouts) await service.client.wait(rollout);
  return { version, weights, release: rollouts[0]?.release };
}

/** An endpoint with a previous release, a live one and a canary for a tenth. */
async function withCanary(request = { regions: ["eu-1"] }) {
  const { name } = await service.deployed({ weights: fresh("first") }, request);
  const live = await ship(name);
  await service.client.deploy(name, { canary: 10 });
  return { name, live, canary: await ship(name) };
}

test("a share takes about that many ids, and a larger one takes those too", () => {
  for (const ids of [
    WORKERS,
    range(0, 1000).map(String),
    range(0, 1000).map((pod) => `chat-7d9f-${pod.toString(36)}`),
  ]) {
    const [none, tenth, half, all] = [0, 10, 50, 100].map((percent) => ids.filter((id) => isInCanary(id, percent)));
    expect(tenth.length).toBeGreaterThanOrEqual(70);
    expect(tenth.length).toBeLessThanOrEqual(130);
    expect(half).toEqual(expect.arrayContaining(tenth));
    expect([none, all]).toEqual([[], ids]);
  }
});

test("workers with different ids share one plan for each side, and follow a change of the share at once", async () => {
  const { name, live, canary } = await withCanary();
  const some = WORKERS.slice(0, 60);
  const kept = service.ctx.memory.plans.size;
  for (const percent of [10, 50, 10]) {
    await service.client.deploy(name, { canary: percent });
    const plans = await Promise.all(some.map((worker) => resolve(name, { worker })));
    const expected = some.map((worker) => (isInCanary(worker, percent) ? canary : live).release);
    expect(plans.map(({ release }) => release)).toEqual(expected);
  }
  expect(service.ctx.memory.plans.size - kept).toBe(2);
  await service.client.deploy(name, { canary: 100 });
  for (const worker of [undefined, null, ""]) expect((await resolve(name, { worker })).release).toBe(live.release);
  expect((await resolve(name, { worker: INSIDE, release: live.release, purpose: "renew" })).release).toBe(live.release);
  expect(await resolve(name, { worker: INSIDE, have: canary.release })).toMatchObject({ unchanged: true });
});

test.each(["TypeScript", "Python"])(
  "%s pulls its own side, by endpoint and by tag, and status compares them",
  async (puller) => {
    const { name, live, canary } = await withCanary();
    const { key } = await service.client.createKey({ name: "w", role: "worker", endpoint: name });
    const cli = cliWith({ WARMSTART_URL: service.url, WARMSTART_KEY: key }, puller);
    const pull = async (env, ...flags) => {
      const dir = scratch();
      await cli.json(["pull", dir, ...flags], { env });
      return readFileSync(`${dir}/weights`, "utf8");
    };
    expect(await pull({ RUNPOD_POD_ID: INSIDE })).toBe(canary.weights);
    expect(await pull({ WARMSTART_WORKER: OUTSIDE, RUNPOD_POD_ID: INSIDE }, "--model", name)).toBe(live.weights);
    expect(await pull({ WARMSTART_WORKER: INSIDE }, "--model", name)).toBe(canary.weights);

    const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
    const report = (release, more) =>
      fetch(`${service.url}/v1/endpoints/-/reports`, {
        method: "POST",
        headers,
        body: JSON.stringify({ release, seconds: 2, sources: {}, ...more }),
      });
    await Promise.all([report(canary.release, { failed: true }), report(live.release)]);
    const { comparison, next } = await service.client.status(name);
    expect(next).toMatchObject({ id: canary.release, state: "canary" });
    expect(comparison).toMatchObject({ span: "1h", live: { count: 1, failures: 0 }, canary: { failures: 1 } });
    const { stdout } = await cliWith(service.cli.env, puller, ["status"]).run(["status", name]);
    expect(stdout).toMatch(/canary takes 10% of the workers/);
  },
);

describe("promote", () => {
  test("switches to the canary, says who did, and may be repeated", async () => {
    const { name, live, canary } = await withCanary();
    const promoted = await service.cli.json(["promote", name, "--wait"]);
    expect(promoted).toMatchObject({ changed: true, release: canary.release, from: live.release });
    expect(promoted.endpoint.live).toMatchObject({
      cause: { action: "tag", tag: `${name}:main`, keyId: "operator" },
      switchedBy: { action: "promote", keyId: "operator" },
    });
    expect(await sidesOf(name)).toEqual([canary.release, canary.release]);
    expect(await service.client.promote(name)).toMatchObject({ changed: false });
    expect((await service.cli.run(["endpoint", "show", name])).stdout).toMatch(
      /:main moved by the key .*; promoted by/,
    );
    const { body } = await service.call("GET", `/audit?subject=${name}`);
    const entry = (action) => body.items.find((each) => each.action === action && each.subject === name);
    expect(entry("endpoint.promote").details).toMatchObject({ release: canary.release, from: live.release });
    for (const action of ["endpoint.switch", "endpoint.canary"])
      expect(entry(action).details.cause).toMatch(/:main moved/);
    expect(await service.client.rollback(name)).toMatchObject({ release: live.release });
  });

  test("of a named release never promotes the newer one that has taken its place", async () => {
    const { name, live, canary } = await withCanary();
    const newer = await ship(name);
    expect(await sidesOf(name)).toEqual([live.release, newer.release]);
    expect(await service.cli.fails(["promote", name, "--release", canary.release])).toMatch(/is not the canary/);
    await service.client.promote(name, { release: newer.release });
    const newest = await ship(name);
    expect(await service.client.promote(name, { release: newer.release })).toMatchObject({ changed: false });
    expect(await sidesOf(name)).toEqual([newer.release, newest.release]);
  });
});

test("a rollback ends the canary alone, keeps its version out, and does nothing more when repeated", async () => {
  const { name, live, canary } = await withCanary();
  expect(await service.client.rollback(name)).toMatchObject({ release: live.release, cancelled: canary.release });
  await expect(service.client.rollback(name)).rejects.toThrow(`already been rolled back from ${canary.release}`);
  await expect(service.client.promote(name)).rejects.toMatchObject({
    message: expect.stringMatching(/no canary/),
    hint: expect.stringMatching(/next release will be one/),
  });
  await service.client.deploy(name, { models: [name], canary: 0 });
  expect(await sidesOf(name)).toEqual([live.release, live.release]);
  expect((await resolve(name, { release: canary.release, purpose: "renew" })).release).toBe(canary.release);
  await ship(name);
  expect(await service.client.rollback(name)).toMatchObject({ release: live.release });
});

test("a region that is added during a canary gets both sides, and --canary 0 lets the canary go live", async () => {
  const { name, live, canary } = await withCanary();
  await service.cli.json(["deploy", name, "--regions", "eu-1,us-1", "--wait"]);
  const bothWarm = { live: { warm: true }, next: { warm: true } };
  expect((await service.client.status(name)).regions).toMatchObject([bothWarm, bothWarm]);
  expect(await sidesOf(name)).toEqual([live.release, canary.release]);
  expect((await service.client.deploy(name, { canary: 0 })).notes).toEqual([expect.stringMatching(/goes live/)]);
  expect(await sidesOf(name)).toEqual([canary.release, canary.release]);
});

test.each([{ now: true }, { lazy: true }])(
  "%o starts the canary at once, and a first deploy is live",
  async (flags) => {
    const { name, release: first } = await service.deployed({ weights: fresh("w") }, { canary: 10, regions: ["eu-1"] });
    await ship(`${name}:next`);
    const { release, endpoint } = await service.client.deploy(name, { models: [`${name}:next`], ...flags });
    expect(endpoint.next).toMatchObject({ id: release, state: "canary" });
    expect(await service.client.deploy(name, flags)).toMatchObject({ changed: false });
    expect(await sidesOf(name)).toEqual([first, release]);
  },
);

test("deploy --from takes the other's live versions in one release, and then follows no tag", async () => {
  const [staging, prod, base, lora] = ["staging", "prod", "base", "lora"].map((name) => fresh(name));
  for (const [endpoint, tag] of [
    [prod, "prod"],
    [staging, "staging"],
  ]) {
    for (const model of [base, lora]) await ship(`${model}:${tag}`);
    await service.client.deploy(endpoint, { models: [`${base}:${tag}`, `${lora}:${tag}=lora`], canary: 10 });
  }
  await ship(`${base}:staging`);
  const placed = ({ models }) => models.map(({ model, version, subdir }) => [model, version, subdir]);
  const tested = placed((await service.client.status(staging)).live);
  const { key } = await service.client.createKey({ name: "ci", role: "write", scope: { endpoints: [prod] } });
  const deployed = await service.cli.json(["deploy", prod, "--from", staging, "--wait", "--key", key]);
  expect(deployed.notes).toEqual([
    expect.stringMatching(/is only the canary/),
    expect.stringMatching(/stops following/),
  ]);
  expect(deployed.endpoint.next).toMatchObject({ state: "canary", cause: { from: staging, keyName: "ci" } });
  expect(await service.client.deploy(prod, { from: staging })).toMatchObject({ changed: false });
  await service.client.promote(prod);
  expect((await ship(`${base}:prod`)).release).toBeUndefined();
  expect(placed(await resolve(prod, {}))).toEqual(tested);
  expect(await service.client.listReleases(prod)).toHaveLength(2);

  const worker = service.clientWith(
    (await service.client.createKey({ name: "w", role: "worker", endpoint: prod })).key,
  );
  expect((await worker.resolve({ model: `${base}:prod` })).release).toBe(tested[0][1]);
  await expect(service.clientWith(key).deploy(staging, { from: prod })).rejects.toMatchObject({ code: "forbidden" });
  await expect(service.client.deploy(prod, { from: staging, models: [base] })).rejects.toThrow(
    /cannot go with --model/,
  );
  await expect(service.client.deploy(prod, { from: prod })).rejects.toThrow(/another endpoint/);
  await expect(service.client.deploy(prod, { from: "nowhere" })).rejects.toMatchObject({ code: "not_found" });
});

test("deploy --from after a rollback leaves out the mount that the rollback brought back", async () => {
  const [staging, prod, base, lora] = ["staging", "prod", "base", "lora"].map((name) => fresh(name));
  for (const model of [base, lora]) await ship(model);
  await service.client.deploy(prod, { models: [base, `${lora}=lora`] });
  const { version } = await ship(`${base}:staging`);
  await service.client.deploy(staging, { models: [`${base}:staging`] });
  await service.client.deploy(prod, { from: staging, now: true });
  await service.client.rollback(prod);
  const { endpoint } = await service.client.deploy(prod, { from: staging, now: true });
  expect(endpoint).toMatchObject({ rolledBack: false, live: { models: [{ model: base, version }] } });
});
