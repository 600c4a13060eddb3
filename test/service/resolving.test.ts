import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { withRollback } from "../../server/core/database.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { Memory } from "../../server/core/memory/memory.ts";
import { resolveEndpoint } from "../../server/core/plans/resolve.ts";
import { folderWith, fresh } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";

const manyFiles = (count, content) =>
  Object.fromEntries(Array.from({ length: count }, (_, at) => [`f/${1000 + at}.txt`, content]));

describe("a resolve", () => {
  const service = useService();
  const resolve = async (name, request) => (await service.call("POST", `/endpoints/${name}/resolve`, request)).body;

  test("gives 1,000 files a page, and its cursor stays with its release across a switch", async () => {
    const { name, release } = await service.deployed(manyFiles(1005, "old"));
    const first = await resolve(name, {});
    await service.client.wait((await service.client.publish(folderWith({ "f/9999.txt": "new" }), name)).rollouts[0]);
    const second = await resolve(name, { cursor: first.cursor });
    expect([first.files.length, second.files.length, second.release, second.cursor]).toEqual([
      1000,
      5,
      release,
      undefined,
    ]);
    expect((await resolve(name, { cursor: "nonsense" })).status).toBe(400);
  });

  test("finds what its globs and paths name, however far down the list", async () => {
    const { name } = await service.deployed({ ...manyFiles(1005, "x"), "z/last.json": "1", "z/other.json": "2" });
    const pathsFor = async (request) => (await resolve(name, request)).files.map(({ path }) => path);
    expect(await pathsFor({ include: ["*.json"], exclude: ["other*"] })).toEqual(["z/last.json"]);
    expect(await pathsFor({ paths: ["z/other.json", "f/1000.txt"] })).toEqual(["f/1000.txt", "z/other.json"]);
    expect(await resolve(name, { paths: ['z/"typo\\'] })).toMatchObject({
      status: 404,
      detail: expect.stringContaining("typo"),
    });
  });

  test("is never older than the request, even in a burst", async () => {
    const { name } = await service.deployed({ a: "0" }, { lazy: true });
    let isBursting = true;
    const burst = Array.from({ length: 8 }, async () => {
      while (isBursting) await resolve(name, {});
    });
    for (const content of ["1", "2", "3", "4", "5"]) {
      const { rollouts } = await service.client.publish(folderWith({ a: content }), name);
      expect((await resolve(name, {})).release).toBe(rollouts[0].release);
    }
    isBursting = false;
    await Promise.all(burst);
  });

  test("is repeated from memory only until something that it was made from changes", async () => {
    const { name, release } = await service.deployed({ a: fresh("a"), b: fresh("b") }, { regions: ["eu-1"] });
    const caller = await authenticate(service.ctx, OPERATOR_KEY);
    const ofA = sql`blob_id = (select blob_id from release_files where release_id = ${release} and path = 'a')`;
    const store = sql`(select store_name from copies where ${ofA} and role = 'replica')`;
    const start = Date.now();
    const changes = [
      { change: sql`update copies set state = 'damaged' where ${ofA} and role = 'home'` },
      { change: sql`update copies set state = 'deleting' where ${ofA} and role = 'replica'` },
      { change: sql`update copies set id = gen_random_uuid() where ${ofA} and role = 'replica'` },
      { change: sql`update stores set problem = 'no answer' where name = ${store}` },
      { change: sql`select`, laterMs: service.ctx.configuration.policy.urlLifetimeMs / 10 },
    ];
    for (const { change, laterMs = 0 } of changes) {
      // The jobs and probes do not see these changes, so they cannot mend them meanwhile.
      await withRollback(service.ctx, async (db) => {
        const planWith = (memory, at) =>
          resolveEndpoint({ ...service.ctx, db, memory, now: () => at }, caller, name, { region: "eu-1" }, service.url);
        const memory = new Memory();
        const before = await planWith(memory, start);
        expect(await planWith(memory, start)).toBe(before);
        await db.execute(change);
        const after = await planWith(memory, start + laterMs);
        expect(after).not.toEqual(before);
        expect(after).toEqual(await planWith(new Memory(), start + laterMs));
        return after;
      });
    }
  });

  test("shares a statement with those that come with it, and each gets its own answer", async () => {
    const [a, b] = [await service.deployed({ a: "1" }), await service.deployed({ b: "2" })];
    const caller = await authenticate(service.ctx, OPERATOR_KEY);
    const cases = [
      [a.name, {}, a.release],
      [b.name, { release: a.release }, "gone"],
      ["no-such-endpoint", {}, "not_found"],
      [b.name, { release: b.release }, b.release],
    ];
    const asked = Array.from({ length: 10 }, () => cases).flat();
    const answer = ([name, request], at) =>
      resolveEndpoint(service.ctx, caller, name, { ...request, have: `rel-${at}` }, service.url).then(
        ({ release }) => release,
        ({ code }) => code,
      );
    const statements = await statementsDuring(service.ctx, async () => {
      expect(await Promise.all(asked.map(answer))).toEqual(asked.map(([, , expected]) => expected));
    });
    expect(statements.filter((text) => text.includes('asked."accountId"'))).toHaveLength(2);
  });
});

test("a resolve takes as many SQL statements for 1,000 files as for 20: a miss, a hit that is repeated, and a first hit", async () => {
  const service = await ownService({ jobs: false });
  const counts = [];
  for (const files of [20, 1000]) {
    const name = fresh("model");
    await service.withJobs(() => service.client.publish(folderWith(manyFiles(files, name)), name));
    await service.client.deploy(name, { models: [name], regions: ["eu-1"], lazy: true });
    const resolve = () => service.client.resolve({ endpoint: name, region: "eu-1" });
    counts.push((await statementsDuring(service.ctx, resolve)).length);
    const isFilled = async () => (await resolve()).files.every(({ sources }) => sources.length === 2);
    await service.withJobs(() => until("it is filled", isFilled, 80_000));
    // A flush of the reads, or the end of a signing window, makes one plan anew.
    const repeats = [];
    for (const _ of range(0, 6)) repeats.push((await statementsDuring(service.ctx, resolve)).length);
    counts.push(Math.min(...repeats));
    service.ctx.memory.plans.clear();
    counts.push((await statementsDuring(service.ctx, resolve)).length);
  }
  expect(counts).toEqual([3, 1, 2, 3, 1, 2]);
});

describe("a deploy", () => {
  const service = useService();

  test("keeps what it leaves out, replaces the lists that it gives, and does nothing if unchanged", async () => {
    const { name, release } = await service.deployed({ a: "1" }, { regions: ["eu-1"], lazy: true });
    expect(await service.client.deploy(name, { models: [name], regions: ["EU-1"] })).toMatchObject({
      changed: false,
      release,
    });
    expect(await service.client.deploy(name, { regions: ["us-1"] })).toMatchObject({
      changed: true,
      release,
      endpoint: { lazy: true, models: [`${name}:main`], regions: [{ region: "us-1", size: 10e9 }] },
    });
  });

  test("grows a volume, and never shrinks one", async () => {
    const { name } = await service.deployed({ a: "1" }, { regions: ["eu-1"] });
    expect((await service.client.deploy(name, { volumeSize: 20e9 })).endpoint.regions[0].size).toBe(20e9);
    expect(await service.client.deploy(name, { volumeSize: 1e9 })).toMatchObject({
      changed: false,
      notes: [expect.stringContaining("stays at 20 GB")],
    });
  });

  test("refuses mounts whose paths collide, and so does a tag that would make them", async () => {
    const [a, b] = [await service.deployed({ "config.json": "a" }), await service.deployed({ "config.json": "b" })];
    for (const models of [
      [a.name, b.name],
      [`${a.name}=x`, `${b.name}=x/`],
      [a.name, `${b.name}=config.json`],
    ]) {
      await expect(service.client.deploy("both", { models })).rejects.toThrow(/collide/);
    }
    await expect(service.client.status("both")).rejects.toMatchObject({ code: "not_found" });
    await service.client.deploy("both", { models: [a.name, `${b.name}=lora`] });
    await expect(service.client.publish(folderWith({ lora: "a file" }), a.name)).rejects.toThrow(
      /the endpoint "both" follows it/,
    );
    expect((await service.client.showVersion(a.name)).version).toBe(a.version);
  });

  test("of a version does not follow the tag", async () => {
    const { name, version } = await service.deployed({ a: "1" });
    await service.client.deploy(name, { models: [`${name}@${version.slice(0, 8)}`] });
    expect((await service.client.publish(folderWith({ a: "2" }), name)).rollouts).toEqual([]);
  });
});
