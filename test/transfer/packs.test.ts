import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { Header } from "tar/header";
import { describe, expect, inject, test } from "vitest";
import { Api } from "../../client/library/api.ts";
import { scan } from "../../client/library/local/scan.ts";
import { deliver, hashFiles, toManifest } from "../../client/library/upload/deliver.ts";
import { range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { isClutter } from "../../protocol/left-out.ts";
import { tarMember } from "../fuzz/typed.ts";
import { folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { succeed } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

describe.each(PULLERS)("with the %s client", (puller) => {
  const service = useService({ puller });
  const LONG = `${"long-é".repeat(30)}/${"n".repeat(200)}`;

  function project(more = {}) {
    const files = {
      "code/run.sh": "#!/bin/sh",
      "code/lib/a b?模型.py": "a",
      "code/empty": "",
      [`code/${LONG}`]: "long",
      "code/big": seeded("big", 2 * MIB + 1),
    };
    const source = folderWith({
      ...files,
      "code/__pycache__/a.pyc": "x",
      "code/.git/HEAD": "x",
      "w.bin": "weights",
      ...more,
    });
    chmodSync(join(source, "code/run.sh"), 0o4755);
    mkdirSync(join(source, "code/outputs"));
    symlinkSync("lib", join(source, "code/link"));
    symlinkSync("/nowhere/python", join(source, "code/python"));
    return source;
  }

  /** Each path with its mode and its content or target. */
  function tree(dir, folder = "") {
    return readdirSync(join(dir, folder))
      .filter((name) => !isClutter(name))
      .flatMap((name) => {
        const path = join(folder, name);
        const stats = lstatSync(join(dir, path));
        if (stats.isDirectory()) return [[path, stats.mode & 0o777], ...tree(dir, path)];
        return [
          [
            path,
            stats.mode & 0o777,
            stats.isFile() ? sha256Hex(readFileSync(join(dir, path))) : readlinkSync(join(dir, path)),
          ],
        ];
      });
  }

  test.each(["./code/", "."])(
    "--pack %s makes one reproducible file, which a pull unpacks with its modes and links",
    async (pack) => {
      const [source, name, dir] = [project(), fresh("model"), scratch()];
      const { stdout, stderr } = await service.cli.run(["publish", source, name, "--pack", pack, "--json"]);
      const { version, files } = JSON.parse(stdout);
      expect([files, stderr]).toEqual([
        pack === "." ? 1 : 2,
        expect.stringMatching(/Left out: code\/.git, code\/__pycache__/),
      ]);
      const later = project();
      utimesSync(join(later, "code/run.sh"), 1, 1);
      expect(await service.client.publish(later, name, { pack: [pack] })).toMatchObject({ version, bytesUploaded: 0 });

      await service.cli.json(["pull", dir, "--model", name, "--verify", "sha256"]);
      expect(tree(dir)).toEqual(tree(source));
      expect([lstatSync(join(dir, "code/run.sh")).mode & 0o7777, existsSync(join(dir, "code/.git"))]).toEqual([
        0o755,
        false,
      ]);
      expect((await service.client.pull(dir, { model: name })).bytesFetched).toBe(0);
      writeFileSync(join(dir, "code/run.sh"), "changed");
      await service.client.pull(dir, { model: name });
      expect(tree(dir)).toEqual(tree(source));

      const [{ sources }] = (await service.client.resolve({ model: name })).files;
      const [tar, byTar] = [join(scratch(), "pack.tar"), scratch()];
      writeFileSync(tar, Buffer.from(await (await fetch(sources[0].url)).arrayBuffer()));
      await succeed("tar", ["-xpf", tar, "-C", byTar]);
      expect(tree(byTar)).toEqual(tree(join(source, pack)));
    },
  );

  test("an update removes what the pack no longer has, and keeps what the worker made there", async () => {
    const [name, dir] = [fresh("model"), scratch()];
    const update = async (source, pack) => {
      await service.client.publish(source, name, { pack });
      await service.client.pull(dir, { model: name });
    };
    await update(project({ "code/old/gone.py": "1" }), ["code"]);
    folderWith({ "code/lib/mine.log": "mine" }, dir);
    await update(folderWith({ "code/link/now-a-folder": "2", "code/run.sh": "3" }), ["code"]);
    expect(tree(dir).map(([path]) => path)).toEqual([
      "code",
      "code/lib",
      "code/lib/mine.log",
      "code/link",
      "code/link/now-a-folder",
      "code/run.sh",
    ]);
    await update(folderWith({ "code/run.sh": "3" }), []);
    expect(pathsIn(dir)).toEqual(["code/lib/mine.log", "code/run.sh"]);
  });

  test("files behind a pack's link do not count as held once the link is gone", async () => {
    const [source, name, dir] = [folderWith({ "lib/a": "a" }), fresh("model"), scratch()];
    symlinkSync("lib", join(source, "lib64"));
    for (const pack of [["."], []]) {
      await service.client.publish(source, name, { pack });
      await service.client.pull(dir, { model: name });
    }
    expect(pathsIn(dir)).toEqual(["lib/a", "lib64/a"]);
  });

  test("a pack of a whole source can be mounted beside another model, unless their paths collide", async () => {
    const [app, { name: weights }, dir] = [fresh("app"), await service.deployed({ "w.bin": "w" }), scratch()];
    await service.client.publish(folderWith({ "main.py": "m", "sub/w.bin": "other" }), app, { pack: ["."] });
    await service.client.deploy(app, { models: [app, `${app}=copy`, `${weights}=weights`] });
    await service.client.pull(dir, { endpoint: app });
    const before = pathsIn(dir);
    expect(before).toEqual(["copy/main.py", "copy/sub/w.bin", "main.py", "sub/w.bin", "weights/w.bin"]);
    await service.client.deploy(app, { models: [app, `${weights}=sub`], now: true });
    await expect(service.client.pull(dir, { endpoint: app })).rejects.toThrow('"sub/w.bin" appears twice');
    expect(pathsIn(dir)).toEqual(before);
  });

  describe("a pack that someone has made by hand", () => {
    const entry = (fields) => {
      const block = Buffer.alloc(512);
      new Header({ type: "File", size: 0, mode: 0o644, ...fields }).encode(block);
      return block;
    };
    const END = Buffer.alloc(1024);
    const outside = () => join(inject("shared").root, "outside");

    test.each([
      ["climbs out", () => [entry({ path: "../../outside" }), END], '".."'],
      ["is absolute", () => [entry({ path: outside() }), END], "segment"],
      [
        "writes through its own link",
        () => [
          entry({ path: "l", type: "SymbolicLink", linkpath: dirname(outside()) }),
          entry({ path: "l/outside" }),
          END,
        ],
        "both a file and a folder",
      ],
      ["has a hard link", () => [entry({ path: "l", type: "Link", linkpath: "x" }), END], "neither a file"],
      ["promises more than it has", () => [entry({ path: "a", size: 2 ** 32 })], "cut short"],
      ["has a link to nothing", () => [entry({ path: "l", type: "SymbolicLink" }), END], "no target"],
      [
        "would make half a million folders from a thousand entries",
        () => [
          ...range(0, 1001).map((top) => tarMember({ path: "f", pax: { path: `${top}/${"a/".repeat(499)}f` } })),
          END,
        ],
        "more than 500,000 entries",
      ],
      ["is no tar", () => [seeded("noise", 1024)], "not a tar"],
    ])("is refused if it %s", async (_, blocks, text) => {
      const [name, dir] = [fresh("model"), scratch()];
      const source = folderWith({ code: Buffer.concat(blocks()) });
      const [file] = await hashFiles((await scan(source, {})).files, {});
      const api = new Api(service.url, OPERATOR_KEY);
      const route = `/publishes/${(await api.call("POST", "/publishes", { body: { model: name } })).id}`;
      const { missing } = await api.call("POST", `${route}/files`, {
        body: { files: [toManifest({ ...file, kind: "pack" })] },
      });
      await deliver(api, { route, files: [file], missing }, {});
      await expect(service.client.pull(dir, { model: name })).rejects.toThrow(text);
      expect([pathsIn(dir), existsSync(outside())]).toEqual([[], false]);
    });
  });

  test("an update deletes none of the worker's files behind a link that has taken a folder's place", async () => {
    const [name, dir, elsewhere] = [fresh("model"), scratch(), folderWith({ "a.py": "the worker's" })];
    await service.client.publish(folderWith({ "code/lib/a.py": "a" }), name, { pack: ["code"] });
    await service.client.pull(dir, { model: name });
    rmSync(join(dir, "code/lib"), { recursive: true });
    symlinkSync(elsewhere, join(dir, "code/lib"));
    await service.client.publish(folderWith({ "code/b.py": "b" }), name, { pack: ["code"] });
    await service.client.pull(dir, { model: name });
    expect(readFileSync(join(elsewhere, "a.py"), "utf8")).toBe("the worker's");
  });

  test("a --pack that names no folder is an error", async () => {
    const source = project();
    for (const [packs, text] of [
      [["cod"], "no file or folder"],
      [["w.bin"], "not a folder"],
      [["../x"], '".."'],
      [["code", "code/lib"], "inside"],
      [["code/outputs"], "no files"],
    ]) {
      await expect(
        service.client.publish(source, fresh("model"), { pack: packs, exclude: ["python"] }),
      ).rejects.toThrow(text);
    }
  });

  test("advise sorts a project into weights, packs and what stays local, and its command works", async () => {
    const many = Object.fromEntries(range(0, 60).map((count) => [`src/m${count}.py`, "x"]));
    const source = folderWith({
      ...many,
      "src/app.log": "l",
      "model/w.bin": "w",
      "model/config.json": "{}",
      ".venv/pyvenv.cfg": "",
      "app.sqlite": "d",
      ".git/HEAD": "h",
    });
    const advice = await service.cli.json(["advise", source]);
    expect(Object.fromEntries(advice.map(({ path, place }) => [path, place]))).toEqual({
      ".": "global",
      ".git": "local",
      ".venv": "pack",
      "app.sqlite": "local",
      "model/w.bin": "global",
      src: "pack",
      "src/app.log": "local",
    });
    const line = (await service.cli.run(["advise", source])).stdout.trim().split("\n").at(-1);
    expect(await service.cli.json(line.split(" ").slice(1))).toMatchObject({ files: 4 });
  });
});
