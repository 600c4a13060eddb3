import { lstatSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, pathsIn, scratch } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";
import { stepThrough } from "../support/stepping.ts";

/** Each file that differs between the releases starts with the name of its own. */
const filesOf = (age) => ({
  "config.json": "same",
  "shard-1": `${age} 1`,
  "shard-2": `${age} 2`,
  "twin-of-2": `${age} 2`,
  [`only-${age}/file`]: `${age} only`,
  [age === "old" ? "trades" : "trades/places"]: `${age} trades`,
  "code/a.py": `${age} a`,
  "code/b.py": `${age} b`,
  [`code/only-${age}.py`]: `${age} c`,
});
const textsIn = (dir) => Object.fromEntries(pathsIn(dir).map((path) => [path, readFileSync(join(dir, path), "utf8")]));
const countIn = (dir, age) => Object.values(textsIn(dir)).filter((text) => text.startsWith(age)).length;
const CHANGED = Object.keys(filesOf("new")).length - 1;
const stateFile = (dir) => join(dir, ".warmstart/state.json");

describe.each(PULLERS)("a %s pull that switches a folder", (puller) => {
  const service = useService({ puller });
  const WAYS = [
    ["plain files", () => ({})],
    ["--cache", () => ({ cache: scratch() })],
    ["--cache --link", () => ({ cache: scratch(), link: true })],
    ["--layout hf", () => ({ layout: "hf" })],
  ];

  /** A folder at the old release, with the new one live, and a proxy through which the service can be cut off. */
  async function outdated(options = {}) {
    const [name, dir, proxy] = [fresh("model"), scratch(), await FaultProxy.start(service.url)];
    onTestFinished(() => proxy.stop());
    const publish = (age) => service.client.publish(folderWith(filesOf(age)), name, { pack: ["code"] });
    const flags = Object.entries({ ...options, model: name, url: proxy.url }).flatMap(([flag, value]) =>
      value === true ? [`--${flag}`] : [`--${flag}`, value],
    );
    await publish("old");
    await service.cli.json(["pull", dir, ...flags]);
    const { version } = await publish("new");
    const top = options.layout ? join(dir, `models--${name}/snapshots/${version}`) : dir;
    const pullOffline = () => {
      proxy.rule = () => ({ status: 503, headers: { "retry-after": "0" } });
      return service.cli.run(["pull", dir, ...flags, "--json"]).finally(() => proxy.reset());
    };
    return { name, dir, top, flags, version, pullOffline };
  }

  async function killWhen({ dir, flags }, isTime) {
    const { code } = await stepThrough(service.cli, dir, flags, () => (isTime() ? "SIGKILL" : undefined));
    expect([code, JSON.parse(readFileSync(stateFile(dir), "utf8")).status]).toEqual([null, "switching"]);
    expect([countIn(dir, "old"), countIn(dir, "new")]).toContain(0);
  }

  /** Does what a pull that fails does as it ends, which spares the next one the wait for the lock. */
  function unlock(dir) {
    const lock = join(dir, ".warmstart/lock");
    renameSync(join(lock, readdirSync(lock)[0], "staging"), join(dir, ".warmstart/staging"));
    rmSync(lock, { recursive: true });
    return join(dir, ".warmstart/staging");
  }

  test.each(WAYS)("shows a reader one release at every step (%s)", async (_, options) => {
    const { name, dir, top, flags } = await outdated(options());
    const seen = [];
    const { code, stderr } = await stepThrough(service.cli, dir, flags, () => {
      const texts = textsIn(dir);
      seen.push({ old: countIn(dir, "old"), new: countIn(dir, "new"), ref: texts[`models--${name}/refs/main`] });
      if (top === dir) expect(texts["config.json"]).toBe("same");
    });
    expect(code, stderr).toBe(0);
    expect(seen.filter((step) => step.old > 0 && step.new > 0)).toEqual([]);
    expect(seen.filter((step) => step.ref && step.old + step.new < CHANGED)).toEqual([]);
    expect(seen.length).toBeGreaterThanOrEqual(2 * CHANGED);
    expect(textsIn(top)).toEqual(filesOf("new"));
    expect(pathsIn(top).filter((path) => !lstatSync(join(top, path)).isFile())).toEqual([]);
    expect(readdirSync(join(dir, ".warmstart"))).toEqual(["state.json"]);
  });

  test.each(WAYS)("is finished offline after kill -9, and after a second one (%s)", async (_, options) => {
    const folder = await outdated(options());
    const { dir, top, version } = folder;
    await killWhen(folder, () => countIn(dir, "old") <= 3);
    unlock(dir);
    await killWhen(folder, () => countIn(dir, "new") >= 5);
    unlock(dir);
    const { stdout, stderr } = await folder.pullOffline();
    expect(JSON.parse(stdout || "{}"), stderr).toMatchObject({ release: version, offline: true });
    expect([textsIn(top), countIn(dir, "old")]).toEqual([filesOf("new"), 0]);
  });

  test("is finished by a TypeScript pull that takes the lock over, which fetches nothing", async () => {
    const folder = await outdated();
    await killWhen(folder, () => countIn(folder.dir, "new") >= 4);
    const result = await service.clientWith(OPERATOR_KEY).pull(folder.dir, { model: folder.name });
    expect([result.bytesFetched, textsIn(folder.dir)]).toEqual([0, filesOf("new")]);
    expect(readdirSync(join(folder.dir, ".warmstart"))).toEqual(["state.json"]);
  });

  /** Version 0.1.0 renamed new files over old ones, so its kill left both. */
  async function leftMixed() {
    const folder = await outdated();
    await killWhen(folder, () => countIn(folder.dir, "new") >= 1);
    const staging = unlock(folder.dir);
    const present = textsIn(folder.dir);
    for (const path of ["shard-1", "shard-2", "twin-of-2", "code/a.py", "code/b.py"])
      if (!present[path]) folderWith({ [path]: filesOf("old")[path] }, folder.dir);
    return { ...folder, staging };
  }

  test("finishes, offline, a mixed folder that version 0.1.0 left", async () => {
    const { dir, pullOffline } = await leftMixed();
    const { code, stderr } = await pullOffline();
    expect([code, textsIn(dir)], stderr).toEqual([0, filesOf("new")]);
  });

  test("does not start offline from a damaged staged file, and leaves nothing of the old release", async () => {
    const { dir, flags, staging, pullOffline } = await leftMixed();
    const [damaged] = pathsIn(staging).filter((path) => textsIn(staging)[path] === "new 2");
    writeFileSync(join(staging, damaged), "bad 2");
    expect([(await pullOffline()).code, countIn(dir, "old"), countIn(dir, "bad")]).toEqual([1, 0, 0]);
    await service.cli.json(["pull", dir, ...flags]);
    expect(textsIn(dir)).toEqual(filesOf("new"));
  });

  test("takes away old files first even if the folder's state is lost", async () => {
    const { dir, flags } = await outdated();
    for (const path of [".warmstart", "only-old", "trades", "code/only-old.py"])
      rmSync(join(dir, path), { recursive: true });
    await stepThrough(service.cli, dir, flags, () => {
      expect([countIn(dir, "old"), countIn(dir, "new")]).toContain(0);
    });
    expect(textsIn(dir)).toEqual(filesOf("new"));
  });
});
