import { describe, expect, test } from "vitest";
import { folderWith, fresh } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService();
const served = async (endpoint) =>
  Object.fromEntries((await service.client.resolve({ endpoint })).models.map((each) => [each.subdir, each.version]));

/** Publishes new content, waits for the followers, and gives the version with its folder. */
async function ship(ref) {
  const folder = folderWith({ weights: fresh("weights") });
  const { version, rollouts } = await service.client.publish(folder, ref);
  for (const rollout of rollouts) await service.client.wait(rollout);
  return { version, folder };
}

/** An endpoint with a base and a LoRA, rolled back from a bad base. */
async function rolledBack() {
  const [name, base, lora] = [fresh("chat"), fresh("base"), fresh("lora")];
  const [good, adapter] = [await ship(base), await ship(lora)];
  const models = [`${base}=base`, `${lora}=lora`];
  await service.client.deploy(name, { models, regions: ["eu-1"] });
  const bad = await ship(base);
  const { from } = await service.client.rollback(name);
  return { name, base, lora, models, good, bad, adapter, badRelease: from };
}

const deploy = async (endpoint, models) =>
  service.client.wait({ endpoint, release: (await service.client.deploy(endpoint, { models })).release });

test("a second rollback changes nothing and names --to, which still goes anywhere", async () => {
  const { name, good, bad, badRelease } = await rolledBack();
  expect(await service.cli.fails(["rollback", name])).toMatch(/already been rolled back.*--to/s);
  expect([(await served(name)).base, (await service.client.status(name)).previous]).toEqual([good.version, undefined]);
  await service.client.rollback(name, { to: badRelease });
  expect((await served(name)).base).toBe(bad.version);
  await service.client.rollback(name);
  expect((await served(name)).base).toBe(good.version);
});

describe("a version that was rolled back from", () => {
  test("stays out when another mount's tag moves, until its own tag moves on", async () => {
    const { name, base, lora, good } = await rolledBack();
    const { version } = await ship(lora);
    expect(await served(name)).toEqual({ base: good.version, lora: version });
    expect((await service.client.status(name)).rolledBack).toBe(true);
    const fixed = await ship(base);
    expect(await served(name)).toEqual({ base: fixed.version, lora: version });
    expect((await service.client.status(name)).rolledBack).toBe(false);
  });

  test("stays out when a deploy changes another mount or moves this one, until a deploy names it", async () => {
    const { name, base, lora, good, bad } = await rolledBack();
    const { version } = await ship(`${lora}:next`);
    await deploy(name, [`${base}=moved`, `${lora}:next=lora`]);
    expect(await served(name)).toEqual({ moved: good.version, lora: version });
    await deploy(name, [`${base}@${bad.version}=moved`, `${lora}:next=lora`]);
    expect(await served(name)).toEqual({ moved: bad.version, lora: version });
  });

  test("stays out if it came as another model, whose predecessor goes on serving", async () => {
    const [name, old, next, lora] = ["chat", "old", "next", "lora"].map((each) => fresh(each));
    const [kept] = [await ship(old), await ship(next), await ship(lora)];
    await deploy(name, [`${old}=base`, `${lora}=lora`]);
    await deploy(name, [`${next}=base`, `${lora}=lora`]);
    await service.client.rollback(name);
    const { version } = await ship(lora);
    expect(await served(name)).toEqual({ base: kept.version, lora: version });
    const fixed = await ship(next);
    expect(await served(name)).toEqual({ base: fixed.version, lora: version });
  });

  test("fails every --wait for it, which says what to do, and no --wait for another", async () => {
    const { name, base, lora, models, good, bad, adapter } = await rolledBack();
    for (const call of [
      ["publish", bad.folder, base],
      ["model", "tag", `${base}@${bad.version}`, "main"],
      ["deploy", name, ...models.flatMap((model) => ["--model", model])],
    ])
      expect(await service.cli.fails([...call, "--wait"])).toMatch(/was rolled back from.*does not serve it.*--to/s);
    await service.cli.json(["publish", adapter.folder, lora, "--wait"]);
    await service.cli.json(["deploy", name, "--regions", "eu-1,us-1", "--wait"]);
    await service.cli.json(["model", "tag", `${base}@${good.version}`, "main", "--wait"]);
    expect(await service.client.status(name)).toMatchObject({ rolledBack: false });
    expect((await served(name)).base).toBe(good.version);
  });
});

test("--wait fails for a tag that was rolled back, although another mount serves the same version", async () => {
  const [name, model] = [fresh("chat"), fresh("model")];
  await ship(model);
  await ship(`${model}:canary`);
  await deploy(name, [`${model}=stable`, `${model}:canary=canary`]);
  const promote = ["model", "tag", `${model}:canary`, "main", "--wait"];
  await service.cli.json(promote);
  await service.client.rollback(name);
  expect(await service.cli.fails(promote)).toContain("was rolled back from");
});

test("a rollback or a new tag whose condition fails changes nothing, and the retry of one that held succeeds", async () => {
  const { client } = service;
  const { name, release: to } = await service.deployed({ weights: "conditional" });
  const [rollout] = (await client.publish(folderWith({ weights: "newer" }), name)).rollouts;
  await client.wait(rollout);
  for (const ifReleases of [[to], [to, rollout.release], [rollout.release, to]])
    await expect(client.rollback(name, { to, ifReleases })).rejects.toThrow(
      `has ${rollout.release} live and no rollout`,
    );
  for (const _ of ["first try", "retry"]) {
    expect(await client.rollback(name, { to, ifReleases: [rollout.release] })).toMatchObject({ release: to });
    await client.tag(name, "new", { ifAbsent: true });
  }
  const [{ version }] = (await client.status(name)).live.models;
  await expect(client.tag(`${name}@${version}`, "new", { ifAbsent: true })).rejects.toMatchObject({
    code: "tag_moved",
  });
});

test("the retry of an --if-version move that has succeeded is a success", async () => {
  const model = fresh("model");
  const [first, second] = [await ship(model), await ship(`${model}:next`), await ship(`${model}:other`)];
  const move = (tag) => ["model", "tag", `${model}:${tag}`, "main", "--if-version", first.version];
  for (const _ of ["first try", "retry"])
    expect(await service.cli.json(move("next"))).toMatchObject({ version: second.version });
  expect(await service.cli.fails(move("other"))).toContain("so it was not moved");
});
