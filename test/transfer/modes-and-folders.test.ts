// Executables and empty folders, from each kind of source to each kind of reader.

import { chmodSync, existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { digestOf, versionIdOf } from "../../protocol/checksums.ts";
import { folderWith, fresh, pathsIn, scratch } from "../support/files.ts";
import { PULLERS } from "../support/pullers.ts";
import { python, s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { stepThrough } from "../support/stepping.ts";

const STUB = "py/stub";
const FILES = { "ensemble/config.pbtxt": "name", [STUB]: "the same bytes", "py/twin": "the same bytes" };

function sourceWith({ files = FILES, executables = [STUB], folders = ["ensemble/1"] } = {}) {
  const source = folderWith(files);
  for (const path of executables) chmodSync(join(source, path), 0o755);
  for (const path of folders) mkdirSync(join(source, path), { recursive: true });
  return source;
}

const executablesIn = (dir) => pathsIn(dir).filter((path) => lstatSync(join(dir, path)).mode & 0o100);

describe.each(PULLERS)("a %s pull", (puller) => {
  const service = useService({ puller });

  test.each([
    ["plain files", () => ({})],
    ["links to a cache", () => ({ cache: scratch(), link: true })],
  ])("brings both, and follows a change of mode or of folders alone (%s)", async (_, way) => {
    const [model, dir, options] = [fresh("triton"), scratch(), way()];
    const pull = async (source) => {
      await service.client.publish(source, model);
      return service.client.pull(dir, { model, ...options });
    };
    expect(await pull(sourceWith({ folders: ["ensemble/1", "out", "logs/old"] }))).toMatchObject({ files: 3 });
    expect([executablesIn(dir), readdirSync(join(dir, "ensemble/1"))]).toEqual([[STUB], []]);

    folderWith({ "out/mine": "the worker's own" }, dir);
    expect(await pull(sourceWith({ executables: ["py/twin"] }))).toMatchObject({ bytesFetched: 0 });
    expect(executablesIn(dir)).toEqual(["py/twin"]);
    expect(["ensemble/1", "out/mine", "logs"].map((path) => existsSync(join(dir, path)))).toEqual([true, true, false]);
    if (options.cache) expect(executablesIn(join(options.cache, "blobs"))).toEqual([]);

    chmodSync(join(dir, "py/twin"), 0o644);
    rmSync(join(dir, "ensemble/1"), { recursive: true });
    await service.client.pull(dir, { model, ...options });
    expect([executablesIn(dir), readdirSync(join(dir, "ensemble/1"))]).toEqual([["py/twin"], []]);

    await pull(sourceWith({ files: { ...FILES, "ensemble/1": "" }, folders: [] }));
    expect(lstatSync(join(dir, "ensemble/1")).isFile()).toBe(true);
    await pull(sourceWith());
    expect(lstatSync(join(dir, "ensemble/1")).isDirectory()).toBe(true);
  });

  test("selects an empty folder as it does a file, and keeps one that is not selected", async () => {
    const [model, dir] = [fresh("triton"), scratch()];
    await service.client.publish(sourceWith({ folders: ["ensemble/1", "other"] }), model);
    await service.client.pull(dir, { model, include: ["ensemble"] });
    await service.client.pull(dir, { model, include: ["py"] });
    expect(["ensemble/1", "other"].map((path) => existsSync(join(dir, path)))).toEqual([true, false]);
  });

  test("finishes a change of mode that a kill cut short, with no service", async () => {
    const [model, dir] = [fresh("triton"), scratch()];
    const flags = ["--model", model, "--cache", scratch(), "--link"];
    await service.client.publish(sourceWith({ folders: [] }), model);
    await service.cli.json(["pull", dir, ...flags]);
    await service.client.publish(sourceWith({ executables: ["py/twin"] }), model);
    const status = () => JSON.parse(readFileSync(join(dir, ".warmstart/state.json"), "utf8")).status;
    await stepThrough(service.cli, dir, flags, () => (status() === "switching" ? "SIGKILL" : undefined));
    expect(status()).toBe("switching");
    const lock = join(dir, ".warmstart/lock");
    renameSync(join(lock, readdirSync(lock)[0], "staging"), join(dir, ".warmstart/staging"));
    rmSync(lock, { recursive: true });
    await service.cli.fails(["pull", dir, ...flags, "--key", "wrong"]);
    expect([status(), executablesIn(dir), readdirSync(join(dir, "ensemble/1"))]).toEqual(["current", ["py/twin"], []]);
  });
});

describe("a version", () => {
  const service = useService();

  /** Publishes, and gives the entries that are not plain files. */
  async function published(source, options, model = fresh("model")) {
    const result = await service.client.publish(source, model, options);
    const all = await service.client.listFiles(model);
    expect(result.version).toBe(versionIdOf(all));
    return { ...result, all, kinds: all.flatMap(({ kind, path }) => (kind === "file" ? [] : [`${kind} ${path}`])) };
  }

  test("lists both, but no folder whose files were left out", async () => {
    const files = { ...FILES, "src/__pycache__/a.pyc": "x", "onnx/m.onnx": "x", "secrets/.env": "A=1" };
    const { kinds, all, model } = await published(sourceWith({ files }), { exclude: ["*.onnx"] });
    expect(kinds).toEqual(["folder ensemble/1", `executable ${STUB}`]);
    expect(all[0]).toMatchObject({ size: 0, digest: digestOf(0, new Uint8Array()) });
    const plain = await published(folderWith(FILES));
    expect(await service.cli.json(["model", "diff", plain.model, model])).toMatchObject({
      files: { added: ["ensemble/1"], changed: [STUB] },
    });
    const onlyFolders = sourceWith({ files: {}, executables: [] });
    await expect(service.client.publish(onlyFolders, "none")).rejects.toThrow("has no files");
  });

  test("from a disk on which every file looks executable has only its programs as executables", async () => {
    const files = { "config.json": "{}", "w.bin": "weights", LICENSE: "MIT", "run.sh": "#!/bin/sh\n" };
    const { version } = await published(sourceWith({ files, executables: Object.keys(files), folders: [] }));
    expect((await published(sourceWith({ files, executables: ["run.sh"], folders: [] }))).version).toBe(version);
  });

  test("on top of another has a folder only while it is empty", async () => {
    const files = { ...FILES, "code/a.py": "pass" };
    const { model: from } = await published(sourceWith({ files }), { pack: ["code"] });
    const patch = { files: { "ensemble/1/model.py": "pass" }, executables: [], folders: ["py", "code", "new"] };
    expect((await published(sourceWith(patch), { from })).kinds).toEqual([
      "pack code",
      "folder new",
      `executable ${STUB}`,
    ]);
    expect((await published(sourceWith({ ...patch, files: {} }), { from })).kinds).toContain("folder ensemble/1");
  });

  test("from a volume has the folders that are marked and empty, and keeps the mode of what it replaces", async () => {
    const { s3 } = await s3Access(service);
    const objects = { "t/": "", "t/py/": "", "t/py/stub": "new", "t/a/": "", "t/a/1/": "", "t/.git/refs/": "" };
    for (const [Key, Body] of Object.entries(objects))
      await s3.putObject({ Bucket: "global", Key, Body: Buffer.from(Body) });
    expect(await published("vol://global/t")).toMatchObject({ files: 1, kinds: ["folder a/1"] });
    const { model: from } = await published(sourceWith());
    expect((await published("vol://global/t", { from })).kinds).toContain(`executable ${STUB}`);
  });

  test("can be mounted in another's empty folder", async () => {
    const [outer, inner] = [await published(sourceWith()), await published(folderWith({ a: "1" }))];
    await service.client.deploy("nested", { models: [outer.model, `${inner.model}=ensemble/1`] });
    const { files } = await service.client.resolve({ endpoint: "nested", folders: true });
    expect(files.map(({ path }) => path)).toEqual(["ensemble/1/a", ...Object.keys(FILES)]);
  });

  test("shows no folder as a file to a reader that knows of none, and marks it in the S3 API", async () => {
    const { model } = await published(sourceWith());
    const { s3, key } = await s3Access(service);
    const plan = await service.client.resolve({ model });
    expect(plan.files.map(({ path }) => path)).toEqual(Object.keys(FILES));
    const hub = (path) => fetch(`${service.url}/hub/${path}`, { headers: { authorization: `Bearer ${key}` } });
    const { siblings } = await (await hub(`api/models/${model}`)).json();
    expect(siblings.map(({ rfilename }) => rfilename)).toEqual(Object.keys(FILES));
    expect(await (await hub(`${model}/resolve/main/${STUB}`)).text()).toBe(FILES[STUB]);

    const top = `${model}/main/`;
    const { Contents } = await s3.listObjectsV2({ Bucket: "models", Prefix: top });
    expect(Contents.map(({ Key }) => Key.slice(top.length))).toEqual(["ensemble/1/", ...Object.keys(FILES)]);
    const { CommonPrefixes } = await s3.listObjectsV2({ Bucket: "models", Prefix: `${top}ensemble/`, Delimiter: "/" });
    expect(CommonPrefixes).toEqual([{ Prefix: `${top}ensemble/1/` }]);
    const get = (path) => s3.getObject({ Bucket: "models", Key: top + path });
    expect(await (await get("ensemble/1/")).Body.transformToString()).toBe("");

    const before = await get(STUB);
    expect(await before.Body.transformToString()).toBe(FILES[STUB]);
    await published(sourceWith({ files: { ...FILES, [STUB]: "other bytes" } }), {}, model);
    const after = await s3.headObject({ Bucket: "models", Key: top + STUB });
    expect(after.LastModified.getTime()).toBeGreaterThan(before.LastModified.getTime());
  });

  test("gives Python's fetch its modes", async () => {
    const [model, dir] = [fresh("model"), scratch()];
    for (const executables of [[STUB], ["py/twin"]]) {
      await published(sourceWith({ executables }), {}, model);
      const call = JSON.stringify([[STUB, "py/twin"], { model, dir, max_age: 0 }]);
      expect(await python("clients", "with_warmstart.py", ["fetch", call], service.cli.env)).toHaveLength(2);
      expect(executablesIn(join(dir, model))).toEqual(executables);
    }
  });
});
