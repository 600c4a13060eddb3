import { appendFileSync, mkdirSync, readFileSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import { digestOf, versionIdOf } from "../../protocol/checksums.ts";
import { contentsOf, folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { publishByBoth } from "../support/publishers.ts";
import { useService } from "../support/service.ts";

const service = useService();
const GGUF = readFileSync("test/fixtures/tiny.gguf");

/** The Python client's, in an account that lacks what the TypeScript client has sent. */
let key;
beforeAll(async () => {
  await service.client.createAccount("python");
  ({ key } = await service.client.createKey({ account: "python", name: "ci", role: "write" }));
});

/** Publishes and pulls again. Gives the pulled folder, and what the publish said. */
async function roundTrip(source, options) {
  const [model, dir] = [fresh("model"), scratch()];
  const { notes } = await publishByBoth(service, source, model, { ...options, key });
  await service.client.pull(dir, { model });
  return { dir, said: notes.join("\n") };
}

async function refusal(source, options) {
  const model = fresh("model");
  const error = await publishByBoth(service, source, model, options).catch((error) => error);
  await expect(service.client.showVersion(model)).rejects.toMatchObject({ code: "not_found" });
  return `${error.message} ${error.hint}`;
}

async function sampleModel() {
  const folder = scratch();
  await writeSampleModel(folder, { mib: 8, shards: 2 });
  return folder;
}

describe("is published and pulled unchanged", () => {
  test("with odd names, which are never normalised", async () => {
    const names = [
      "a b",
      " lead",
      "q?x=1&y=2",
      "a+b",
      "#hash",
      "100%",
      "%2F",
      "caf\u00e9",
      "cafe\u0301",
      "模型/重み",
      "😀",
      "\uff5e",
      "it's",
      'say "x"',
      "back\\slash",
      "-dash",
      "[1].txt",
      "line\nbreak",
      "{a,b}",
      "__proto__",
    ];
    const source = folderWith(Object.fromEntries(names.map((name) => [name, `content of ${name}`])));
    const { dir } = await roundTrip(source);
    expect(pathsIn(dir)).toEqual(names.toSorted());
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  });

  test("with an empty file, and sizes one byte around a block, a chunk and a part", async () => {
    const sizes = [0, 1, ...[MIB, 8 * MIB, 16 * MIB].flatMap((size) => [size - 1, size, size + 1])];
    const source = folderWith(Object.fromEntries(sizes.map((size) => [`${size}.bin`, seeded(size, size)])));
    expect(await contentsOf((await roundTrip(source)).dir)).toEqual(await contentsOf(source));
  });

  test("when it is a single file", async () => {
    expect(pathsIn((await roundTrip(join(folderWith({ "tiny.gguf": GGUF }), "tiny.gguf"))).dir)).toEqual(["tiny.gguf"]);
  });
});

describe("links", () => {
  function snapshot() {
    const root = folderWith(
      { "blobs/abc123": "weights", "common/vocab.txt": "words" },
      join(scratch(), ".cache/hub/models--x"),
    );
    const folder = join(root, "snapshots/commit");
    mkdirSync(folder, { recursive: true });
    symlinkSync("../../blobs/abc123", join(folder, "model.bin"));
    symlinkSync("../../common", join(folder, "tokenizer"));
    return folder;
  }

  test("in a Hugging Face cache snapshot give their targets' contents", async () => {
    const { dir } = await roundTrip(snapshot());
    expect(await contentsOf(dir)).toEqual(
      await contentsOf(folderWith({ "model.bin": "weights", "tokenizer/vocab.txt": "words" })),
    );
  });

  test.each([
    ["dangles", "../../blobs/never-downloaded", "is dangling"],
    ["leads to itself", "bad-link", "makes a loop"],
    ["leads to its own folder", ".", "makes a loop"],
  ])("one that %s is an error that names it, unless it is excluded", async (_, target, reason) => {
    const source = snapshot();
    symlinkSync(target, join(source, "bad-link"));
    expect(await refusal(source)).toContain(`bad-link ${reason}`);
    expect(pathsIn((await roundTrip(source, { exclude: ["bad-link"] })).dir)).toHaveLength(2);
  });
});

describe("is refused, naming the file", () => {
  test("for a Git LFS pointer", async () => {
    const pointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${"a".repeat(64)}\nsize 90868376\n`;
    expect(await refusal(folderWith({ "model.safetensors": pointer }))).toMatch(
      /model.safetensors is a Git LFS pointer.*git lfs pull/,
    );
  });

  test.each([0, 5, 100, 4 * MIB])("for a safetensors file cut at %i bytes, unless forced", async (size) => {
    const source = await sampleModel();
    truncateSync(join(source, "model-00002-of-00002.safetensors"), size);
    expect(await refusal(source)).toMatch(/model-00002-of-00002.safetensors is damaged: it is cut short.*--force/);
    await service.cli.json(["publish", source, fresh("model"), "--force"]);
  });

  test.each([3, 60, GGUF.length - 40])("for a GGUF file cut at %i bytes", async (size) => {
    expect(await refusal(folderWith({ "tiny.gguf": GGUF.subarray(0, size) }))).toContain(
      "tiny.gguf is damaged: it is cut short",
    );
  });

  test("for an index that names a shard which is missing, or which the globs split off", async () => {
    const source = await sampleModel();
    expect(await refusal(source, { exclude: ["*00002-of*"] })).toContain(
      "model-00002-of-00002.safetensors, which the globs leave out",
    );
    expect((await roundTrip(source, { include: ["*.json"] })).said).toContain("published without the shards");
    writeFileSync(
      join(source, "model.safetensors.index.json"),
      JSON.stringify({ weight_map: { w: "lost.safetensors" } }),
    );
    expect(await refusal(source)).toContain("index.json names the shard lost.safetensors, which is missing");
  });

  test.each([
    ["hashing", (file) => appendFileSync(file, "more")],
    ["hashing", (file) => truncateSync(file, 100)],
    ["uploading", (file) => writeFileSync(file, "x", { flag: "r+" })],
    ["uploading", (file) => truncateSync(file, 100)],
  ])("for a file that changes during the %s", async (when, change) => {
    const source = folderWith({ "growing.bin": seeded(fresh("weights"), 9 * MIB) });
    const onProgress = ({ task }) => task === when && change(join(source, "growing.bin"));
    expect(await refusal(source, { onProgress })).toContain("growing.bin changed while it was being read");
  });

  test("for a name that is not UTF-8", async () => {
    const source = folderWith({ fine: "1" });
    writeFileSync(Buffer.concat([Buffer.from(`${source}/caf`), Buffer.from([0xe9])]), "Latin-1");
    expect(await refusal(source)).toMatch(/caf.* is not UTF-8/);
  });
});

test("nothing to publish is an error, never an empty success", async () => {
  expect(await refusal(join(scratch(), "typo"))).toMatch(/There is no file or folder .*typo/);
  expect(await refusal(scratch())).toContain("has no files");
  expect(await refusal(folderWith({ ".git/HEAD": "x" }))).toContain("has no files, apart from clutter such as .git");
  expect(await refusal(folderWith({ a: "1" }), { include: ["*.gguf"] })).toContain("matches --include '*.gguf'");
  expect(await refusal(folderWith({ a: "1" }), { exclude: ["*"] })).toContain("matches --exclude '*'");
});

describe("is published with a word", () => {
  test("on the clutter that was left out", async () => {
    const clutter = [".git/HEAD", ".cache/x", "src/__pycache__/a.pyc", "src/.DS_Store", ".warmstart/state.json"];
    const { dir, said } = await roundTrip(
      folderWith(Object.fromEntries([...clutter, ".gitattributes", "src/a.py"].map((path) => [path, "x"]))),
    );
    expect(pathsIn(dir)).toEqual([".gitattributes", "src/a.py"]);
    for (const name of [".git", ".cache", "__pycache__", ".DS_Store", ".warmstart"]) expect(said).toContain(name);
  });

  test.each([
    [["pytorch_model.bin"]],
    [["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"]],
    [["consolidated.safetensors"]],
    [["original/consolidated.00.pth"]],
  ])("on weights that are there again as %j, whose --exclude leaves out just those", async (doubles) => {
    const source = await sampleModel();
    folderWith({ "training_args.bin": "not weights" }, source);
    const wanted = pathsIn(source);
    const weights = readFileSync(join(source, "model-00001-of-00002.safetensors"));
    const { said } = await roundTrip(folderWith(Object.fromEntries(doubles.map((path) => [path, weights])), source));
    expect(said).toContain(doubles.length === 1 ? "4.19 MB" : "8.39 MB");
    const exclude = [...said.matchAll(/--exclude '([^']+)'/g)].map(([, glob]) => glob);
    const slimmed = await roundTrip(source, { exclude });
    expect([pathsIn(slimmed.dir), slimmed.said]).toEqual([wanted, ""]);
  });

  test("on a virtual environment or node_modules", async () => {
    expect((await roundTrip(folderWith({ "venv/pyvenv.cfg": "", "venv/lib/a.py": "" }))).said).toMatch(
      /^venv has 2 files.*Pack it with --pack/,
    );
    expect((await roundTrip(folderWith({ "node_modules/a/index.js": "" }))).said).toMatch(/^node_modules has 1 file/);
  });

  test("on thousands of tiny files, whose manifest and plan travel in pages", async () => {
    const source = folderWith(
      Object.fromEntries(Array.from({ length: 2100 }, (_, at) => [`data/${at}.txt`, String(at % 40)])),
    );
    const { dir, said } = await roundTrip(source);
    expect(said).toMatch(/^data has 2,100 files/);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  });
});

describe("the service refuses a manifest", () => {
  const digest = digestOf(0, Buffer.alloc(0));
  const empty = (path) => ({ path, kind: "file", size: 0, digest, chunks: "" });
  const open = async () =>
    `/publishes/${(await service.call("POST", "/publishes", { model: fresh("model") })).body.id}`;

  test.each([
    [["../x"]],
    [["a/../../x"]],
    [["/etc/x"]],
    [["a\0b"]],
    [["a//b"]],
    [["./a"]],
    [[""]],
    [["\ud800"]],
    [[".warmstart/lock"]],
    [["x".repeat(256)]],
    [["a", "a/b"]],
    [["a", "a"]],
  ])("with the paths %j", async (paths) => {
    expect((await service.call("POST", `${await open()}/files`, { files: paths.map(empty) })).body).toMatchObject({
      status: 400,
      code: "invalid",
    });
  });

  test("whose pages together make a path both file and folder", async () => {
    const [route, files] = [await open(), ["a", "a/b"].map(empty)];
    for (const file of files) await service.call("POST", `${route}/files`, { files: [file] });
    expect((await service.call("POST", `${route}/commit`, { version: versionIdOf(files) })).body.detail).toContain(
      "both a file and a folder",
    );
  });

  test("that lacks a page, is empty, or has a digest that its chunks do not make", async () => {
    const route = await open();
    expect((await service.call("POST", `${route}/commit`, { version: versionIdOf([]) })).body.detail).toContain(
      "no files",
    );
    expect((await service.call("POST", `${route}/files`, { files: [{ ...empty("a"), size: 1 }] })).status).toBe(400);
    await service.call("POST", `${route}/files`, { files: [empty("a")] });
    expect(
      (await service.call("POST", `${route}/commit`, { version: versionIdOf(["a", "b"].map(empty)) })).status,
    ).toBe(409);
  });
});
