import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statfsSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { stampOf } from "../../client/library/local/disk.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { launch, until } from "../support/processes.ts";
import { PULLERS, pullBy } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

describe.each(PULLERS)("with the %s client", (puller) => {
  const service = useService({ puller });
  const pull = ({ name, dir }, options) => service.client.pull(dir, { endpoint: name, ...options });
  const editState = (dir, change) => {
    const file = join(dir, ".warmstart/state.json");
    writeFileSync(file, JSON.stringify(change(JSON.parse(readFileSync(file, "utf8")))));
  };

  async function moveTo(model, files) {
    const source = folderWith(files);
    const { rollouts } = await service.client.publish(source, model.name);
    await service.client.wait(rollouts[0]);
    return source;
  }

  describe("a folder that was pulled before", () => {
    test("costs one request and no write when it is current", async () => {
      const model = await service.deployed({ a: fresh("bytes") });
      await pull(model);
      const written = statSync(join(model.dir, ".warmstart")).mtimeMs;
      const proxy = await FaultProxy.start(service.url);
      onTestFinished(() => proxy.stop());
      service.proxies.global.reset();
      await service.cli.json(["pull", model.dir, "--endpoint", model.name, "--url", proxy.url]);
      expect(proxy.requests).toHaveLength(1);
      expect(service.proxies.global.bytesRead).toBe(0);
      expect(statSync(join(model.dir, ".warmstart")).mtimeMs).toBe(written);
    });

    test("gets back a file that was deleted or changed, even with its size and time kept", async () => {
      const model = await service.deployed({ deleted: "12345", changed: "abc", touched: "same" });
      await pull(model);
      const { mtime } = statSync(join(model.dir, "changed"));
      rmSync(join(model.dir, "deleted"));
      folderWith({ changed: "xyz", touched: "same" }, model.dir);
      utimesSync(join(model.dir, "changed"), mtime, mtime);
      expect((await pull(model)).bytesFetched).toBe(8);
      expect(await contentsOf(model.dir)).toEqual(await contentsOf(model.source));
    });

    test("keeps right files although its state is lost", async () => {
      const model = await service.deployed({ a: seeded("a", 9 * MIB) });
      await pull(model);
      writeFileSync(join(model.dir, ".warmstart/state.json"), "{ cut sh");
      expect((await pull(model)).bytesFetched).toBe(0);
    });

    test("is read again after a reboot, since its files were never flushed", async () => {
      const model = await service.deployed({ a: fresh("bytes") });
      await pull(model);
      editState(model.dir, (state) => ({ ...state, unflushedIn: "an earlier boot" }));
      folderWith({ a: "x".repeat(readFileSync(join(model.dir, "a")).length) }, model.dir);
      // As a power cut leaves it: other bytes, under the stamp that was recorded.
      editState(model.dir, (state) => ({
        ...state,
        files: [{ ...state.files[0], stamp: stampOf(statSync(join(model.dir, "a"), { bigint: true })) }],
      }));
      await pull(model);
      expect(await contentsOf(model.dir)).toEqual(await contentsOf(model.source));
    });

    test("is not current while it says switching, and the next pull finishes the switch", async () => {
      const model = await service.deployed({ a: fresh("bytes") });
      await pull(model);
      folderWith({ "old/file": "from the release before" }, model.dir);
      editState(model.dir, (state) => ({
        ...state,
        status: "switching",
        files: [...state.files, { path: "old/file", size: 1, digest: "" }],
      }));
      await pull(model);
      expect(readdirSync(model.dir).sort()).toEqual([".warmstart", "a"]);
    });

    test("fetches nothing for a file that was only renamed, and lets files and folders trade places", async () => {
      const model = await service.deployed({ x: "was a file", "y/inner": "was in a folder" });
      await pull(model);
      const next = await moveTo(model, { "x/inner": "was a file", y: "was in a folder" });
      expect((await pull(model)).bytesFetched).toBe(0);
      expect(await contentsOf(model.dir)).toEqual(await contentsOf(next));
    });

    test("stays at the old release, whole, if the update fails", async () => {
      const model = await service.deployed({ a: "old a", b: "old b" });
      await pull(model);
      await moveTo(model, { a: "new a", b: seeded("b", 3 * MIB) });
      service.proxies.global.onReads(({ first }) => (first > 0 ? { status: 404 } : undefined));
      await expect(pull(model)).rejects.toThrow("Cannot read");
      expect(await contentsOf(model.dir)).toEqual(await contentsOf(model.source));
    });

    test("keeps what a narrower pull does not select, unless the release has changed it", async () => {
      const model = await service.deployed({ "config.json": "1", same: "same", changes: "old" });
      await pull(model);
      await moveTo(model, { "config.json": "2", same: "same", changes: "new" });
      expect(await pull(model, { include: ["*.json"] })).toMatchObject({ files: 1, bytesFetched: 1 });
      expect(pathsIn(model.dir)).toEqual(["config.json", "same"]);
      expect(await pull(model)).toMatchObject({ files: 3, bytesFetched: 3 });
      await expect(pull(model, { include: ["*.gguf"] })).rejects.toThrow("no file that matches --include '*.gguf'");
    });
  });

  test("a narrower pull does not vouch for unselected files that a crash left half switched", async () => {
    const model = await service.deployed({ "config.json": "1", weights: "new" });
    await pull(model);
    folderWith({ weights: "old" }, model.dir);
    editState(model.dir, (state) => ({
      ...state,
      status: "switching",
      files: state.files.map(({ stamp: _, ...file }) => file),
    }));
    await pull(model, { include: ["*.json"] });
    expect(pathsIn(model.dir)).toEqual(["config.json"]);
  });

  describe("the worker's own files", () => {
    test("are never removed to make way, and a link that leads nowhere is named", async () => {
      const model = await service.deployed({ "sub/file": "1", plain: "2" });
      const outside = scratch();
      symlinkSync(join(outside, "unmounted"), join(model.dir, "sub"));
      await expect(pull(model)).rejects.toThrow(/sub is in the way/);
      rmSync(join(model.dir, "sub"));
      folderWith({ "plain/mine": "precious" }, model.dir);
      await expect(pull(model)).rejects.toThrow(/plain\/mine is in the way/);
      expect([pathsIn(model.dir), pathsIn(outside)]).toEqual([["plain/mine"], []]);
    });
  });

  describe("pulls that are killed or run together", () => {
    const HALF = 16 * MIB;
    const stallSecondHalf = () => service.proxies.global.onReads(({ first }) => ({ stall: first >= HALF }));
    const halfIsStaged = (dir) =>
      until("half is staged", () => {
        const state = join(dir, ".warmstart");
        const staged = readFileSync(
          join(
            state,
            readdirSync(state, { recursive: true }).find((path) => /staging\/\w+$/.test(path)),
          ),
        );
        return staged.length === HALF && !staged.includes(Buffer.alloc(64));
      });

    test("a pull resumes after kill -9, and no partial file ever has a real name", async () => {
      const model = await service.deployed({ "weights.bin": seeded(fresh("weights"), 2 * HALF) });
      stallSecondHalf();
      const killed = service.cli.start(["pull", model.dir, "--endpoint", model.name]);
      await halfIsStaged(model.dir);
      await killed.stop("SIGKILL");
      expect(pathsIn(model.dir)).toEqual([]);
      service.proxies.global.reset();
      expect((await pull(model)).sources).toMatchObject({ disk: HALF, global: HALF });
      expect(await contentsOf(model.dir)).toEqual(await contentsOf(model.source));
    });

    test.each(["SIGKILL", "SIGSTOP"])(
      "when the first of several gets %s, all others succeed and each byte is fetched once",
      async (signal) => {
        const model = await service.deployed({ "weights.bin": seeded(fresh("weights"), 2 * HALF) });
        const args = ["pull", model.dir, "--endpoint", model.name];
        stallSecondHalf();
        const first = service.cli.start(args);
        await halfIsStaged(model.dir);
        const others = [1, 2, 3].map(() => service.cli.json(args));
        first.child.kill(signal);
        service.proxies.global.rule = () => undefined;
        const fetched = (await Promise.all(others)).map(({ bytesFetched }) => bytesFetched);
        expect(fetched.sort()).toEqual([0, 0, HALF]);
        first.child.kill("SIGCONT");
        expect((await first.finished).code).toBe(signal === "SIGSTOP" ? 0 : null);
        expect(await contentsOf(model.dir)).toEqual(await contentsOf(model.source));
      },
    );
  });

  describe("a disk that fills", () => {
    test("gives an error with the bytes needed, and leaves no partial file", async () => {
      const { name, dir } = await service.deployed({ "weights.bin": seeded(fresh("weights"), 8 * MIB) });
      const args = [
        "-c",
        'ulimit -f 2048; exec "$@"',
        "sh",
        ...service.cli.commandFor(["pull", dir, "--endpoint", name]),
      ];
      const { code, stderr } = await launch("sh", args, { env: service.cli.env }).finished;
      expect([code, pathsIn(dir)]).toEqual([1, []]);
      expect(stderr).toContain(`(${8 * MIB} bytes) of space`);
    });
  });

  describe("a plan from a service that cannot be trusted", () => {
    async function pullPlan(files, dir = scratch()) {
      const server = createServer((_, response) => response.end(JSON.stringify({ release: "r", files })));
      await once(server.listen(0, "127.0.0.1"), "listening");
      onTestFinished(() => server.close().closeAllConnections());
      return pullBy(service.cli)(dir, { endpoint: "any", url: `http://127.0.0.1:${server.address().port}` });
    }
    const empty = (path) => ({ path, size: 0, digest: "0".repeat(64), crc32: "", sources: [] });

    test.each([
      [["../escaped"]],
      [["/escaped"]],
      [["a/../../escaped"]],
      [["nul\0"]],
      [[".warmstart/state.json"]],
      [["a", "a/b"]],
      [["a", "a"]],
    ])("is refused for the paths %j", async (paths) => {
      const dir = join(scratch(), "inside");
      mkdirSync(dir);
      await expect(pullPlan(paths.map(empty), dir)).rejects.toThrow(/cannot be (used|followed)/);
      expect([readdirSync(dir), existsSync(join(dir, "../escaped"))]).toEqual([[], false]);
    });

    test("is refused for a digest that is a path", async () => {
      await expect(pullPlan([{ ...empty("a"), digest: "../../escaped" }])).rejects.toThrow(
        "lacks its size or checksums",
      );
    });

    test("is refused up front, with the bytes needed, if the disk is too small", async () => {
      const dir = scratch();
      const { bavail, bsize } = statfsSync(dir);
      const blocks = Math.ceil((bavail * bsize) / MIB) + 100_000;
      const sources = [{ kind: "global", url: service.proxies.global.url }];
      const file = {
        ...empty("huge"),
        size: blocks * MIB,
        crc32: Buffer.alloc(blocks * 4).toString("base64"),
        sources,
      };
      await expect(pullPlan([file], dir)).rejects.toThrow(`${blocks * MIB} bytes) of space`);
      expect(service.proxies.global.bytesRead).toBe(0);
    });
  });
});
