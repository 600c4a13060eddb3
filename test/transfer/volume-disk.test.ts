import { chmodSync, lstatSync, readFileSync, readlinkSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sum } from "../../protocol/quantities.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { PULLERS } from "../support/pullers.ts";
import { ownService, useService } from "../support/service.ts";

const mounted = join(inject("shared").root, "mounted");

describe.each(PULLERS)("the volume disk of a %s worker", (puller) => {
  const service = useService({ puller });
  const pull = ({ name }, dir, options) => service.client.pull(dir, { endpoint: name, ...options });
  const weights = (mib) => ({
    "w.bin": seeded(fresh("weights"), mib * MIB),
    "config.json": fresh("config"),
    empty: "",
  });

  test("8 workers with one cache fetch the model once, whichever client they have", async () => {
    const [model, cache] = [await service.deployed(weights(20)), scratch()];
    const dirs = range(0, 8).map(() => scratch());
    const other = service.clientWith(OPERATOR_KEY);
    const results = await Promise.all(
      dirs.map((dir, at) => (at % 2 ? other.pull(dir, { endpoint: model.name, cache }) : pull(model, dir, { cache }))),
    );
    expect(sum(results, ({ bytesFetched }) => bytesFetched)).toBe(results[0].bytes);
    for (const dir of dirs) expect(await contentsOf(dir)).toEqual(await contentsOf(model.source));
    // Each client takes the other's folder for current.
    service.proxies.global.reset();
    const written = statSync(join(dirs[0], ".warmstart/state.json")).mtimeMs;
    await other.pull(dirs[0], { endpoint: model.name });
    expect(statSync(join(dirs[0], ".warmstart/state.json")).mtimeMs).toBe(written);
  });

  test.each([false, true])("a worker that changes its file cannot poison the next (link: %s)", async (link) => {
    const [model, cache, first, second] = [await service.deployed(weights(2)), scratch(), scratch(), scratch()];
    await pull(model, first, { cache, link: link || undefined });
    expect(statSync(join(first, "w.bin")).nlink).toBe(link ? 2 : 1);
    chmodSync(join(first, "w.bin"), 0o644);
    writeFileSync(join(first, "w.bin"), "poison", { flag: "r+" });
    expect((await pull(model, second, { cache })).bytesFetched).toBe(link ? 2 * MIB : 0);
    expect(await contentsOf(second)).toEqual(await contentsOf(model.source));
  });

  test("a new version fetches only the chunks that the folder or the cache lacks", async () => {
    const old = seeded(fresh("old"), 24 * MIB + 5);
    const [model, cache] = [await service.deployed({ "w.bin": old }), scratch()];
    await pull(model, model.dir);
    await pull(model, scratch(), { cache });
    const tuned = folderWith({ "w.bin": Buffer.from(old).fill(7, 9 * MIB, 9 * MIB + 10) });
    await service.client.wait((await service.client.publish(tuned, model.name)).rollouts[0]);
    for (const [dir, options] of [[model.dir], [scratch(), { cache }]]) {
      expect((await pull(model, dir, options)).sources).toMatchObject({ global: 8 * MIB, disk: 16 * MIB + 5 });
      expect(await contentsOf(dir)).toEqual(await contentsOf(tuned));
    }
  });

  test("the cache keeps to its cap, least recently used first, and can be listed and pruned", async () => {
    const cache = scratch();
    const models = [];
    for (const name of ["a", "b", "c"]) models.push(await service.deployed({ [name]: seeded(fresh(name), MIB) }));
    for (const at of [0, 1, 0, 2]) await pull(models[at], scratch(), { cache, cacheSize: 2 * MIB });
    const listed = async () =>
      (await service.cli.json(["cache", "ls"], { env: { WARMSTART_CACHE: cache } })).map(({ path }) => path);
    expect(await listed()).toEqual(["a", "c"]);
    expect(await service.cli.json(["cache", "prune", "--cache", cache])).toEqual({ files: 2, bytes: 2 * MIB });
    expect(await listed()).toEqual([]);
    writeFileSync(join(cache, "format"), "2\n");
    await expect(pull(models[0], scratch(), { cache })).rejects.toThrow("newer Warmstart");
  });

  test("a pull with --link that is larger than the cap does not evict what it has just linked to", async () => {
    const [model, cache] = [await service.deployed({ "w.bin": seeded(fresh("weights"), 2 * MIB) }), scratch()];
    await pull(model, model.dir, { cache, cacheSize: MIB, link: true });
    // Across filesystems the link would be a symbolic one, and would now lead nowhere.
    expect(statSync(join(model.dir, "w.bin")).nlink).toBe(2);
  });

  test("--link to a mounted store moves no bytes, and a later pull without it makes real files", async () => {
    const url = pathToFileURL(join(mounted, puller)).href;
    const own = await ownService({
      puller,
      regions: [],
      directories: true,
      extraStores: { eu: { region: "eu-1", url, public_url: undefined, mount_path: join(mounted, puller) } },
    });
    const { name, dir, source } = await own.deployed(weights(2), { regions: ["eu-1"] });
    const options = { endpoint: name, region: "eu-1" };
    for (const _ of ["first", "again"])
      expect(await own.client.pull(dir, { ...options, link: true })).toMatchObject({ bytesFetched: 0 });
    expect([readlinkSync(join(dir, "w.bin")).startsWith(mounted), await contentsOf(dir)]).toEqual([
      true,
      await contentsOf(source),
    ]);
    await own.client.pull(dir, options);
    expect([lstatSync(join(dir, "w.bin")).isFile(), await contentsOf(dir)]).toEqual([true, await contentsOf(source)]);
  });

  test("--layout hf writes the Hub's cache layout, and moves it to the next version", async () => {
    const [name, dir] = [`acme/${fresh("model")}`, scratch()];
    const top = `models--${name.replace("/", "--")}`;
    for (const text of ["1", "2"]) {
      const { version } = await service.client.publish(
        folderWith({ "sub/a.json": text, "other/b": "b" }),
        `${name}:prod`,
      );
      await service.client.pull(dir, { model: `${name}:prod`, layout: "hf", include: ["sub/*"] });
      expect(pathsIn(dir)).toEqual([`${top}/refs/main`, `${top}/refs/prod`, `${top}/snapshots/${version}/sub/a.json`]);
      expect(readFileSync(join(dir, top, "refs/main"), "utf8")).toBe(version);
    }
  });

  test("with the service unreachable a worker starts from its disk, but not with a refused key", async () => {
    const [model, cache, proxy] = [await service.deployed(weights(1)), scratch(), await FaultProxy.start(service.url)];
    onTestFinished(() => proxy.stop());
    const run = (dir, ...flags) =>
      service.cli.run(["pull", dir, "--endpoint", model.name, "--url", proxy.url, "--json", ...flags]);
    await run(model.dir, "--cache", cache);
    proxy.rule = () => ({ reset: true });
    const another = scratch();
    for (const { stdout, stderr } of [await run(model.dir), await run(another, "--cache", cache)]) {
      expect([JSON.parse(stdout), stderr]).toMatchObject([
        { release: model.release, offline: true },
        expect.stringContaining("unreachable"),
      ]);
    }
    expect(await contentsOf(another)).toEqual(await contentsOf(model.source));
    expect([(await run(scratch())).code, (await run(model.dir, "--release", "rel-other")).code]).toEqual([1, 1]);
    proxy.reset();
    expect((await run(model.dir, "--cache", cache, "--key", "refused")).code).toBe(1);
  });
});
