import { describe, expect, test } from "vitest";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { ownService, useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const shard = (name, size = 20_000) => safetensors({ [name]: ["U8", [size], seeded(name, size)] });
/** The shard model-1 holds the tensor a, model-2 holds b, and so on. */
const indexOf = (...shards) =>
  JSON.stringify({ weight_map: Object.fromEntries(shards.map((name) => ["abc"[name[6] - 1], name])) });
const MODEL = {
  "model-1.safetensors": shard("a"),
  "model-2.safetensors": shard("b"),
  "model.safetensors.index.json": indexOf("model-1.safetensors", "model-2.safetensors"),
  "tokenizer.json": "broken",
};
const FIX = { "tokenizer.json": "fixed", "training_args.bin": "not weights" };

async function expectFiles({ client }, model, files) {
  const dir = scratch();
  await client.pull(dir, { model });
  expect(await contentsOf(dir)).toEqual(await contentsOf(folderWith(files)));
}

describe("a version that drops every weight file", () => {
  const service = useService();

  test("is refused on a followed tag, from a folder, from a volume and by `model tag`, unless forced", async () => {
    const { client, cli } = service;
    const { name, version, release } = await service.deployed(MODEL);
    const fix = folderWith(FIX);
    expect(await cli.fails(["publish", fix, name])).toMatch(/model-1.safetensors.*--from.*--force/s);
    await client.copy(fix, "vol://global/fix", { recursive: true });
    await expect(client.publish("vol://global/fix", name)).rejects.toThrow("drops all the weights");
    const bare = await client.publish(fix, `${name}:unfollowed`);
    await expect(client.tag(`${name}:unfollowed`, "main")).rejects.toThrow("drops all the weights");
    expect((await client.showVersion(name)).version).toBe(version);

    expect((await cli.json(["model", "tag", `${name}:unfollowed`, "main", "--force"])).version).toBe(bare.version);
    await client.tag(`${name}@${version}`, "main");
    expect((await client.publish(fix, name, { force: true })).version).toBe(bare.version);

    await client.rollback(name, { to: release });
    await expect(client.publish(folderWith({ "tokenizer.json": "again" }), name)).rejects.toThrow("drops all");
  });

  test("is told from one whose weights have other names, or are in a pack", async () => {
    const { client } = service;
    const { name } = await service.deployed(MODEL);
    const large = folderWith({ "model.safetensors": shard("c", 2 * MIB), "code/run.py": "pass" });
    await client.publish(large, name);
    await expect(client.publish(large, name, { pack: ["code"], include: ["code"] })).rejects.toThrow("drops all");
    await client.publish(large, name, { pack: ["."] });
    await expect(client.publish(folderWith(FIX), name)).rejects.toThrow("drops all");
    await expect(client.publish(folderWith(FIX), name, { from: name })).rejects.toThrow("beside a pack");
  });
});

describe("publish --from", () => {
  const service = useService();

  async function published(files = MODEL, options = {}) {
    const name = fresh("base");
    await service.client.publish(folderWith(files), name, options);
    return name;
  }

  test("adds and replaces files, sends only those, and makes the version that the whole folder would", async () => {
    const { name } = await service.deployed(MODEL);
    const fixed = await service.cli.json(["publish", folderWith(FIX), name, "--from", name, "--wait"]);
    expect(fixed).toMatchObject({ files: 5, bytesUploaded: 16 });
    await expectFiles(service, name, { ...MODEL, ...FIX });
    expect((await service.client.publish(folderWith({ ...MODEL, ...FIX }), name)).version).toBe(fixed.version);
  });

  test("takes another model's files from another home, which may then go", async () => {
    const { client } = service;
    await client.createVolume({ name: "elsewhere", kind: "global" });
    const files = { ...MODEL, "model-2.safetensors": shard("b", 30_000) };
    const base = await published(files, { volume: "elsewhere" });
    expect((await client.publish(folderWith(FIX), "derived", { from: base })).bytesUploaded).toBeLessThan(20);
    await client.copy(folderWith(FIX), "vol://global/patch", { recursive: true });
    await client.publish("vol://global/patch", base, { from: "derived" });
    await expectFiles(service, base, { ...files, ...FIX });
    await client.deleteModel(base);
    await client.deleteVolume("elsewhere");
    await expectFiles(service, "derived", { ...files, ...FIX });
  });

  test("checks the merged list", async () => {
    const from = await published();
    const publish = (files) => service.client.publish(folderWith(files), from, { from });
    await publish({ "model.safetensors.index.json": indexOf("model-2.safetensors") });
    await expect(publish({ "model.safetensors.index.json": indexOf("model-3.safetensors") })).rejects.toThrow(
      "model-3.safetensors, which is missing",
    );
    await expect(publish({ "tokenizer.json/inside": "x" })).rejects.toThrow("both a file and a folder");
    await expect(service.client.publish(folderWith(FIX), from, { from: `${from}:nope` })).rejects.toThrow("no tag");
  });

  test("does not undo a publish that moved the tag meanwhile", async () => {
    const model = await published();
    const first = await service.client.showVersion(model);
    const { body } = await service.call("POST", "/publishes", { model, from: model });
    expect(body.from).toBe(`${model}@${first.version}`);
    const other = await service.client.publish(folderWith(FIX), model, { from: model });
    const late = await service.call("POST", `/publishes/${body.id}/commit`, {});
    expect(late.body).toMatchObject({ code: "tag_moved", hint: expect.stringContaining("--from") });
    expect((await service.client.showVersion(model)).version).toBe(other.version);
  });
});

test("an import with no weights is refused on a followed tag, and can go on top of a version", async () => {
  const fix = { ...FIX, "model.safetensors.index.json": indexOf("model-2.safetensors") };
  const hub = await startHub(fix);
  const service = await ownService({ policy: { hub_url: hub.url, allow_private_buckets: true } });
  const { name } = await service.deployed(MODEL);
  await expect(service.client.publish("hf://acme/repo", name, { exclude: ["*.index.json"] })).rejects.toThrow(
    "drops all",
  );
  await service.client.createVolume({ name: "elsewhere", kind: "global" });
  await service.client.publish("hf://acme/repo", "derived", { from: name, volume: "elsewhere" });
  await expectFiles(service, "derived", { ...MODEL, ...fix });
});
