import { describe, expect, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { copiesOf, skipTheWait } from "../support/copies.ts";
import { folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService, useService } from "../support/service.ts";

// With no jobs running, a rollout stands still for as long as a test needs.
const service = useService({ jobs: false });
const status = (name) => service.client.status(name);
const served = async (name) => (await service.client.resolve({ endpoint: name })).models[0].version;
const finish = (rollout) => service.withJobs(() => service.client.wait(rollout));

/** A model with the versions `v1`, `v2` and `v3`, and an endpoint that follows `main`, warm at the first. */
function prepared() {
  return service.withJobs(async () => {
    const model = await service.deployed({ a: fresh("first") }, { regions: ["eu-1", "us-1"] });
    const versions = { v1: (await service.client.tag(model.name, "v1")).version };
    for (const tag of ["v2", "v3"])
      versions[tag] = (await service.client.publish(folderWith({ a: fresh(tag) }), `${model.name}:${tag}`)).version;
    const move = async (tag) => (await service.client.tag(`${model.name}:${tag}`, "main")).rollouts[0];
    return { ...model, ...versions, move };
  });
}

describe("a rollout", () => {
  test("keeps the old release serving until every region is warm, for a worker key's tag too", async () => {
    const { name, v1, v2, move } = await prepared();
    const worker = service.clientWith(
      (await service.client.createKey({ name: "w", role: "worker", endpoint: name })).key,
    );
    const rollout = await move("v2");
    expect([await served(name), (await worker.resolve({ model: name })).release]).toEqual([v1, v1]);
    expect((await service.cli.run(["status", name])).stdout).toMatch(/eu-1 +warm 100% +warming 0%/);
    await finish(rollout);
    for (const region of ["eu-1", "us-1"]) {
      expect(await worker.resolve({ region })).toMatchObject({
        models: [{ version: v2 }],
        files: [{ sources: [{ region }, {}] }],
      });
    }
  });

  test("is not needed for a first deploy, which serves at once", async () => {
    const { name, v2 } = await prepared();
    await service.client.deploy(`${name}-new`, { models: [`${name}:v2`], regions: ["eu-1"] });
    expect(await served(`${name}-new`)).toBe(v2);
  });

  test("is superseded by a newer one, and the fills that it had queued are dropped", async () => {
    const { name, v3, move } = await prepared();
    const [older, newer] = [await move("v2"), await move("v3")];
    await expect(service.client.wait(older)).rejects.toThrow(`was superseded: ${newer.release} is warming`);
    await finish(newer);
    expect(await served(name)).toBe(v3);
    expect(await copiesOf(service, name, "eu-1")).toHaveLength(2);
  });

  test("tells a script whose wait fails whether it goes on", async () => {
    const { name, move } = await prepared();
    const stateOf = (rollout) => service.client.wait(rollout, { timeoutMs: 0 }).catch(({ done }) => done.state);
    const [older, newer] = [await move("v2"), await move("v3")];
    expect([await stateOf(older), await stateOf(newer)]).toEqual(["superseded", "warming"]);
    await service.client.promote(name).then(expect.unreachable, ({ hint }) => expect(hint).toMatch(/by themselves/));
    await service.client.rollback(name);
    expect(await stateOf(newer)).toBe("rolled_back");
  });

  test.each(["TypeScript", "Python"])("of a canary is waited for in %s until both sides are warm", async (language) => {
    const { name, v2, move } = await prepared();
    // The canary's files are in the new region already, and the live release's are not.
    const { release } = await service.withJobs(async () => {
      await service.client.publish(folderWith({ a: fresh("cold") }), `${name}:cold`);
      await service.client.wait(await move("v2"));
      await service.client.deploy(`${name}-2`, { models: [`${name}:cold`], canary: 10 });
      return service.client.deploy(`${name}-2`, { models: [`${name}@${v2}`], now: true });
    });
    const cli = cliWith(service.cli.env, language, ["deploy"]);
    const waiting = cli.json(["deploy", `${name}-2`, "--regions", "eu-1", "--wait"]);
    await until("it has a region", async () => (await status(`${name}-2`)).regions.length > 0);
    const { endpoint } = await service.withJobs(() => waiting);
    expect(endpoint).toMatchObject({ next: { id: release }, regions: [{ live: { warm: true } }] });
  });

  test("switches first with --now, and fills afterwards", async () => {
    const { name, v2 } = await prepared();
    const { stdout } = await service.cli.run(["deploy", name, "--model", `${name}:v2`, "--now"]);
    expect([await served(name), stdout]).toEqual([
      v2,
      expect.stringMatching(/is live, and warming in eu-1, us-1.*next resolve/),
    ]);
    await finish({ endpoint: name, release: (await status(name)).live.id });
  });

  test("makes --wait fail at its --timeout, and goes on", async () => {
    const { name } = await prepared();
    expect(await service.cli.fails(["model", "tag", `${name}:v2`, "main", "--wait", "--timeout", "200ms"])).toMatch(
      /Timed out.*not yet warm in eu-1, us-1/,
    );
    expect((await status(name)).next).toBeDefined();
  });

  test("lets a release be renewed until delete_after has passed, and then answers 410", async () => {
    const { name, release, move } = await prepared();
    for (const tag of ["v2", "v3"]) await finish(await move(tag));
    expect((await service.client.resolve({ endpoint: name, release, purpose: "renew" })).release).toBe(release);
    await skipTheWait(service);
    await expect(service.client.resolve({ endpoint: name, release })).rejects.toMatchObject({ code: "gone" });
  });

  test("shows in the pulls that `status` counts by release, which renewals do not add to", async () => {
    const { name, release, move } = await prepared();
    for (const purpose of ["read", "read", "renew"]) await service.client.resolve({ endpoint: name, purpose });
    const next = await move("v2");
    await finish(next);
    await served(name);
    expect((await status(name)).recentPulls).toEqual({ [release]: 2, [next.release]: 1 });
  });
});

describe("a rollback", () => {
  test("is immediate and warm, cancels the rollout, and holds until something really changes", async () => {
    const { name, release, v1, v2, move } = await prepared();
    await finish(await move("v2"));
    const { release: cancelled } = await move("v3");
    expect(await service.client.rollback(name)).toMatchObject({
      release,
      cancelled,
      endpoint: { rolledBack: true, regions: [{ live: { warm: true } }, {}] },
    });

    expect(await move("v3")).toMatchObject({ release, rolledBackFrom: expect.stringContaining(name) });
    await service.client.deploy(name, { models: [name], regions: ["eu-1", "us-1"], now: true });
    await service.client.deploy(name, { volumeSize: 50e9 });
    await service.settle();
    expect(await served(name)).toBe(v1);

    await finish(await move("v2"));
    expect([await served(name), (await status(name)).rolledBack]).toEqual([v2, false]);
  });

  test("only cancels when there is nothing earlier, and fails when there is nothing to do", async () => {
    const { name, release, move } = await prepared();
    await move("v2");
    expect(await service.client.rollback(name)).toMatchObject({ release, from: release });
    await expect(service.client.rollback(name)).rejects.toThrow("no earlier release");
  });

  test("goes to any past release whose versions still exist", async () => {
    const { name, release, v1, move } = await prepared();
    for (const tag of ["v2", "v3"]) await finish(await move(tag));
    await skipTheWait(service);
    await service.withJobs(() => service.client.collect());
    await expect(service.client.rollback(name, { to: "rel-typo" })).rejects.toMatchObject({
      hint: expect.stringContaining(release),
    });
    await service.cli.json(["rollback", name, "--to", release]);
    expect(await service.client.pull(scratch(), { endpoint: name })).toMatchObject({
      release,
      files: 1,
      models: [{ version: v1 }],
    });
  });
});

test("a release that cannot fit beside the live one says at once what size it needs, as --dry-run does before", async () => {
  const service = await ownService();
  const { name, release } = await service.deployed(
    { a: seeded("old", 2 * MIB) },
    { regions: ["eu-1"], volumeSize: 3 * MIB },
  );
  await service.client.publish(folderWith({ a: seeded("new", 2 * MIB) }), `${name}:new`);
  const deploy = ["deploy", name, "--model", `${name}:new`];
  expect(await service.cli.fails([...deploy, "--dry-run"])).toMatch(/does not fit in eu-1.*--volume-size 4.2MB/);
  expect(await service.cli.json([...deploy, "--dry-run", "--volume-size", "4.2MB"])).toMatchObject({ changed: true });
  expect(await service.client.status(name)).toMatchObject({ models: [`${name}:main`], regions: [{ size: 3 * MIB }] });

  expect(await service.cli.fails(deploy)).toContain(`${release} keeps serving`);
  expect((await service.cli.run(["status", name])).stdout).toMatch(/eu-1 is held: .*needs 4.2 MB/);
  // It does not hold up another endpoint on the same volume.
  await service.deployed({ a: "small" }, { regions: ["eu-1"] });
  await service.cli.json(["deploy", name, "--volume-size", "4.3MB", "--wait"]);
  await until("it has switched", async () => (await service.client.status(name)).previous.id === release);
});
