import { existsSync, readFileSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { objectsIn, skipTheWait } from "../support/copies.ts";
import { contentsOf, folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService();

/** A new volume's address. */
async function volume(request = {}) {
  const { name } = await service.client.createVolume({ kind: "global", name: fresh("volume"), ...request });
  return `vol://${name}`;
}

const pathsOn = async (place) => (await service.client.list(place, { recursive: true })).map(({ path }) => path);
const put = (place, content, options) => service.client.copy(join(folderWith({ f: content }), "f"), place, options);

async function read(place, client = service.client) {
  const file = join(scratch(), "f");
  await client.copy(place, file);
  return readFileSync(file, "utf8");
}

const ODD = {
  "a b?#%&=+é模型.txt": "odd",
  empty: "",
  "deep/er/big.bin": seeded("big", 8 * MIB + 1),
  ".git/HEAD": "kept",
  __proto__x: "p",
};

test.each([{}, { kind: "network", region: "EU-1", size: 1e9 }])(
  "a folder goes to a volume and back, and is not sent twice: %o",
  async (request) => {
    const [vol, source, back] = [await volume(request), folderWith(ODD), scratch()];
    const bytes = 8 * MIB + 9;
    expect(await service.cli.json(["cp", "-r", source, `${vol}/data`])).toEqual({
      files: 5,
      bytes,
      bytesTransferred: bytes,
      unchanged: 0,
    });
    const listed = await service.cli.json(["ls", `${vol}/data/`]);
    expect(listed.map(({ path }) => path)).toEqual(
      [".git/", "__proto__x", "a b?#%&=+é模型.txt", "deep/", "empty"].map((name) => `data/${name}`),
    );
    expect(await service.cli.json(["cp", "-r", source, `${vol}/data/`])).toMatchObject({
      bytesTransferred: 0,
      unchanged: 5,
    });
    expect(await service.client.list(`${vol}/data`)).toEqual(listed);

    expect(await service.cli.json(["cp", "-r", `${vol}/data`, back])).toMatchObject({ bytesTransferred: bytes });
    expect(await contentsOf(back)).toEqual(await contentsOf(source));
    writeFileSync(join(back, "__proto__x"), "q");
    expect(await service.cli.json(["cp", "-r", `${vol}/data`, back])).toMatchObject({
      bytesTransferred: 1,
      unchanged: 4,
    });
  },
);

test("a file goes into a folder, or takes the name that is given", async () => {
  const vol = await volume();
  const file = join(folderWith({ "a.txt": "a" }), "a.txt");
  for (const to of [vol, `${vol}/new/`, `${vol}/b.txt`]) await service.client.copy(file, to);
  await service.client.copy(`${vol}/b.txt`, `${vol}/new`);
  expect(await pathsOn(vol)).toEqual(["a.txt", "b.txt", "new/a.txt", "new/b.txt"]);
  expect(await service.cli.fails(["cp", `${vol}/new`, scratch()])).toContain("Pass -r");
  expect(await service.cli.fails(["cp", `${vol}/nope`, scratch()])).toContain(`no file or folder ${vol}/nope`);
  expect(await service.cli.fails(["cp", file, `${vol}/a.txt/x`])).toContain("both a file and a folder");
  expect(await service.cli.fails(["cp", file, `${vol}/../x`], { code: 2 })).toContain('".."');
  expect(await service.cli.fails(["ls", "vol://glboal"])).toContain('Did you mean "global"');
});

test("a rename and a copy inside a volume move no bytes, and a folder is not its longer-named sibling", async () => {
  const vol = await volume();
  await service.client.copy(folderWith({ "run/a": "1", "run/run/a": "2", "run-2/a": "3", "old/a": "4" }), vol, {
    recursive: true,
  });
  for (const proxy of Object.values(service.proxies)) proxy.reset();
  expect(await service.cli.json(["mv", `${vol}/run`, `${vol}/old`])).toMatchObject({ files: 2, bytes: 2 });
  await service.cli.json(["mv", `${vol}/old/run`, vol]);
  await service.cli.json(["cp", "-r", `${vol}/run-2`, `${vol}/twin`]);
  expect(service.proxies.global.bytesRead + service.proxies.global.bytesWritten).toBe(0);
  expect(await pathsOn(vol)).toEqual(["a", "old/a", "run-2/a", "twin/a"]);
  expect([await read(`${vol}/a`), await read(`${vol}/old/a`)]).toEqual(["2", "1"]);
  expect(await service.cli.fails(["mv", `${vol}/old`, `${vol}/old/inner`])).toContain("into itself");
  // It fails as a whole, although its first file could have gone.
  await put(`${vol}/twin/z/a`, "5");
  await put(`${vol}/old/z`, "6");
  await expect(service.client.move(`${vol}/twin`, `${vol}/old`)).rejects.toThrow("both a file and a folder");
  expect([await read(`${vol}/old/a`), await read(`${vol}/twin/a`)]).toEqual(["1", "3"]);
});

test("files move between this machine and volumes, and between volumes by a job", async () => {
  const [one, two] = [await volume(), await volume({ kind: "network", region: "us-1", size: 1e9 })];
  const [source, outside, back] = [folderWith(ODD), folderWith({ x: "not moved" }), join(scratch(), "back")];
  symlinkSync(outside, join(source, "link"));
  const expected = { ...(await contentsOf(source)), "link/x": (await contentsOf(outside)).x };
  await service.client.move(source, `${one}/in`);
  expect([existsSync(source), pathsIn(outside)]).toEqual([false, ["x"]]);
  expect(await service.client.move(`${one}/in`, `${two}/in`)).toMatchObject({ files: 6, bytesTransferred: 0 });
  expect(await pathsOn(one)).toEqual([]);
  await service.client.move(`${two}/in`, back);
  expect([await contentsOf(back), await pathsOn(two)]).toEqual([expected, []]);

  const again = join(scratch(), "again");
  await service.client.copy(back, again, { recursive: true });
  expect(await service.client.copy(back, again, { recursive: true })).toMatchObject({
    unchanged: 6,
    bytesTransferred: 0,
  });
  expect(await service.client.list(again, { recursive: true })).toHaveLength(6);
  const linked = scratch();
  symlinkSync(join(again, "empty"), join(linked, "empty"));
  await expect(service.client.move(join(again, "empty"), linked)).rejects.toThrow("the same file");
  await service.cli.json(["rm", "-r", again]);
  expect(existsSync(again)).toBe(false);
});

test("a write can demand that the file be absent, or unchanged", async () => {
  const place = `${await volume()}/latest`;
  await put(place, "1", { ifAbsent: true });
  await expect(put(place, "2", { ifAbsent: true })).rejects.toMatchObject({ code: "precondition_failed" });
  const [{ etag }] = await service.client.list(place);
  const racers = await Promise.allSettled(
    ["a", "b", "c", "d"].map((text) => put(place, text, { ifEtag: etag }).then(() => text)),
  );
  const winners = racers.flatMap(({ value }) => value ?? []);
  expect(winners).toEqual([await read(place)]);
  expect(await service.cli.fails(["rm", place, "--if-match", etag])).toContain("has changed");
});

test("rm takes a folder only with -r, and collection then deletes the objects", async () => {
  const vol = await volume();
  const before = await objectsIn(service.ctx.stores.get("global"));
  await service.client.copy(folderWith({ "d/a": "rm-a", "d/b": "rm-b" }), vol, { recursive: true });
  const added = (await objectsIn(service.ctx.stores.get("global"))).filter((key) => !before.includes(key));
  expect(await service.cli.fails(["rm", `${vol}/d`])).toContain("-r");
  expect(await service.cli.json(["rm", "-r", `${vol}/d`])).toEqual({ files: 2, bytes: 8 });
  await service.client.collect();
  await skipTheWait(service);
  await service.client.collect();
  expect(added).toHaveLength(2);
  expect(await objectsIn(service.ctx.stores.get("global"))).toEqual(expect.not.arrayContaining(added));
});

test("a list comes in pages, in byte order, with each folder once", async () => {
  const vol = await volume();
  const names = ["a", "a-b/x", "a.b", "b/1", "b/2/3", "b0", "é/x", "\uff5e", "😀/x"];
  await service.client.copy(folderWith(Object.fromEntries(names.map((name) => [name, ""]))), vol, { recursive: true });
  const seen = [];
  for (let cursor = ""; cursor !== undefined; ) {
    const { body } = await service.call(
      "GET",
      `/volumes/${vol.slice(6)}/files?limit=2&cursor=${encodeURIComponent(cursor)}`,
    );
    seen.push(...body.items.map(({ path }) => path));
    cursor = body.cursor;
  }
  expect(seen).toEqual(["a", "a-b/", "a.b", "b/", "b0", "é/", "\uff5e", "😀/"]);
});

describe("a worker key", () => {
  async function worker(vol) {
    const { name } = await service.deployed({ "w.bin": fresh("weights") });
    const flags = ["--role", "worker", "--endpoint", name, "--read", `${vol}/data/`, "--write", `${vol}/out`];
    return service.clientWith((await service.cli.json(["key", "create", "gpu", ...flags])).key);
  }

  test("has the places that it was granted, and no others", async () => {
    const vol = await volume();
    for (const path of ["data/a", "data-2/a", "secret"]) await put(`${vol}/${path}`, path);
    const client = await worker(vol);
    const file = join(folderWith({ f: "checkpoint" }), "f");
    expect(await read(`${vol}/data/a`, client)).toBe("data/a");
    await client.copy(file, `${vol}/out/tmp`);
    await client.move(`${vol}/out/tmp`, `${vol}/out/done`);
    expect(await read(`${vol}/out/done`, client)).toBe("checkpoint");
    for (const attempt of [
      () => read(`${vol}/data-2/a`, client),
      () => client.list(vol),
      () => client.list("vol://global"),
      () => client.link(`${vol}/secret`),
      () => client.copy(file, `${vol}/data/b`),
      () => client.copy(file, `${vol}/output`),
      () => client.remove(`${vol}/data/a`),
      () => client.move(`${vol}/out/done`, `${vol}/data/a`),
      () => client.copy(`${vol}/secret`, `${vol}/out/stolen`),
      () => client.listVolumes(),
    ]) {
      await expect(attempt()).rejects.toMatchObject({ code: "not_found" });
    }
  });

  test("must send a blob that it cannot read, which is then merged", async () => {
    const vol = await volume();
    const secret = seeded("secret", 9 * MIB);
    await put(`${vol}/secret`, secret);
    await put(`${vol}/data/a`, "readable");
    const client = await worker(vol);
    const source = folderWith({ guess: secret, known: "readable" });
    expect(await client.copy(source, `${vol}/out`, { recursive: true })).toMatchObject({ bytesTransferred: 9 * MIB });
    expect(await client.copy(source, `${vol}/out`, { recursive: true })).toMatchObject({
      bytesTransferred: 0,
      unchanged: 2,
    });
    expect((await service.client.showVolume(vol.slice(6))).usedBytes).toBe(9 * MIB + 8);
  });
});

test("a read key cannot write", async () => {
  const client = service.clientWith((await service.client.createKey({ name: "reader", role: "read" })).key);
  await expect(client.copy(folderWith({ a: "a" }), "vol://global/x", { recursive: true })).rejects.toMatchObject({
    code: "forbidden",
  });
});

test("a folder is published with no copy, and the version outlives the files", async () => {
  const [vol, name, dir] = [await volume(), fresh("model"), scratch()];
  const source = folderWith({ "w.bin": seeded("snapshot", MIB), empty: "", "notes.md": "n", ".git/HEAD": "x" });
  await service.client.copy(source, `${vol}/run`, { recursive: true });
  service.proxies.global.reset();
  const published = await service.cli.json(["publish", `${vol}/run`, name, "--exclude", "*.md"]);
  // It looks only at how the files start.
  expect(service.proxies.global.bytesRead + service.proxies.global.bytesWritten).toBeLessThan(1000);
  expect((await service.client.publish(source, fresh("model"), { exclude: ["*.md"] })).version).toBe(published.version);
  const elsewhere = await service.client.createVolume({
    kind: "network",
    name: fresh("home"),
    region: "eu-1",
    size: 1e9,
  });
  const copied = await service.cli.json(["publish", `${vol}/run`, `${name}-2`, "--volume", elsewhere.name]);
  expect(copied.bytesUploaded).toBe(0);

  await service.client.remove(vol, { recursive: true });
  await service.client.collect();
  await skipTheWait(service);
  await service.client.collect();
  await service.client.pull(dir, { model: name });
  expect(pathsIn(dir)).toEqual(["empty", "w.bin"]);
  expect((await service.client.pull(scratch(), { model: `${name}-2`, region: "eu-1" })).sources).toMatchObject({
    network: MIB + 1,
  });
});

test("damaged weights on a volume are refused as they are on a disk", async () => {
  const [vol, source] = [await volume(), scratch()];
  await writeSampleModel(source, { mib: 4, shards: 1 });
  truncateSync(join(source, "model-00001-of-00001.safetensors"), MIB);
  await service.client.copy(source, vol, { recursive: true });
  expect(await service.cli.fails(["publish", vol, fresh("model")])).toMatch(
    /00001.safetensors is damaged: it is cut short/,
  );
});
