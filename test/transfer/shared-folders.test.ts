import {
  existsSync,
  lutimesSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { launch } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";
import { stepThrough } from "../support/stepping.ts";

const service = useService();
const textsIn = (dir) => Object.fromEntries(pathsIn(dir).map((path) => [path, readFileSync(join(dir, path), "utf8")]));
const python = (code, ...args) =>
  launch(`${PYTHON_ENVIRONMENTS.clients}/bin/python`, ["-c", `import sys, warmstart\n${code}`, ...args], {
    env: service.cli.env,
  }).finished;

/** A folder on another filesystem than `scratch()`, where the machine has one. */
function volume() {
  const { dev } = statSync(scratch());
  const parent = ["/dev/shm", "/var/tmp"].find((each) => existsSync(each) && statSync(each).dev !== dev);
  const folder = parent ? mkdtempSync(join(parent, "warmstart-volume-")) : scratch();
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** A worker's folder in which `models/checkpoints` is a link to a volume. */
function linked() {
  const [dir, far] = [scratch(), volume()];
  mkdirSync(join(dir, "models"));
  symlinkSync(far, join(dir, "models/checkpoints"));
  return { dir, far };
}

/** A folder whose pack has brought the link `code/out`, and a model that has a file behind that path. */
async function withPacksLink(pull) {
  const [name, dir, outside, source] = [fresh("model"), scratch(), scratch(), folderWith({ "code/a.py": "a" })];
  symlinkSync(outside, join(source, "code/out"));
  await service.client.publish(source, name, { pack: ["code"] });
  await pull(dir, name);
  await service.client.publish(folderWith({ "code/out/planted": "x" }), name);
  return { name, dir, outside };
}

describe.each(PULLERS)("with the %s client", (puller) => {
  const cli = (which = puller) => cliWith(service.cli.env, which);
  const another = () => cli(PULLERS.find((each) => each !== puller));
  const pull = (dir, name) => cli().json(["pull", dir, "--model", name]);

  test("a Hub cache holds models, endpoints and revisions side by side, and each starts offline", async () => {
    const [a, dir, proxy] = [fresh("a"), scratch(), await FaultProxy.start(service.url)];
    onTestFinished(() => proxy.stop());
    const hubs = { "models--x--y/refs/main": "abc", "models--x--y/snapshots/abc/f": "the Hub's" };
    folderWith(hubs, dir);
    const publish = async (text, tag) => (await service.client.publish(folderWith({ f: text }), `${a}:${tag}`)).version;
    const [one, two, b] = [await publish("1", "prod"), await publish("2", "next"), await service.deployed({ f: "b" })];
    const targets = [
      ["--model", `${a}:prod`],
      ["--model", `${a}:next`],
      ["--endpoint", b.name],
      ["--model", `${a}@${one}`],
    ];
    const into = (target, by = cli()) => by.json(["pull", dir, ...target, "--layout", "hf", "--url", proxy.url]);
    const snapshots = () =>
      Object.entries(textsIn(dir))
        .flatMap(([path, text]) => (path.endsWith("/f") ? [text] : []))
        .sort();
    for (const target of targets) await into(target);
    expect(snapshots()).toEqual(["1", "2", "b", "the Hub's"]);

    const written = statSync(join(dir, ".warmstart/state.json")).mtimeMs;
    for (const at of [0, 2]) await into(targets[at], another());
    expect(statSync(join(dir, ".warmstart/state.json")).mtimeMs).toBe(written);
    proxy.rule = () => ({ status: 503, headers: { "retry-after": "0" } });
    for (const [at, main] of [
      [1, two],
      [2, two],
      [0, one],
    ]) {
      expect(await into(targets[at])).toMatchObject({ offline: true });
      expect(textsIn(dir)[`models--${a}/refs/main`]).toBe(main);
    }

    // A snapshot goes when the last pull that has it moves on.
    proxy.reset();
    for (const [at, tag] of ["prod", "next"].entries()) {
      await publish("3", tag);
      await into(targets[at]);
    }
    expect(snapshots()).toEqual(["1", "3", "b", "the Hub's"]);
    expect(textsIn(dir)).toMatchObject(hubs);

    // An endpoint that has been pulled by two addresses leaves no old snapshot behind.
    const direct = () => cli().json(["pull", dir, "--endpoint", b.name, "--layout", "hf"]);
    expect((await direct()).bytesFetched).toBe(0);
    await service.client.wait((await service.client.publish(folderWith({ f: "c" }), b.name)).rollouts[0]);
    await direct();
    expect(snapshots()).toEqual(["1", "3", "c", "the Hub's"]);
  });

  test("files land behind the user's link, and a killed switch there is finished with no mix and no download", async () => {
    const [name, { dir, far }] = [fresh("model"), linked()];
    const filesOf = (age) => ({
      "config.json": `${age} twin`,
      "models/checkpoints/twin": `${age} twin`,
      [`models/checkpoints/${age}/w`]: `${age} w`,
      "models/checkpoints/code/a.py": `${age} a`,
    });
    const publish = (age) =>
      service.client.publish(folderWith(filesOf(age)), name, { pack: ["models/checkpoints/code"] });
    folderWith({ mine: "mine", ".warmstart-staging-abandoned/part": "" }, far);
    for (const path of ["/part", ""]) utimesSync(`${far}/.warmstart-staging-abandoned${path}`, 0, 0);
    await publish("old");
    await pull(dir, name);
    await publish("new");
    const count = (age) => Object.values(textsIn(far)).filter((text) => text.startsWith(age)).length;
    const killed = await stepThrough(cli(), dir, ["--model", name], () => {
      expect([count("old"), count("new")]).toContain(0);
      return count("new") > 0 ? "SIGKILL" : undefined;
    });
    expect(killed.code, killed.stderr).toBe(null);
    expect((await another().json(["pull", dir, "--model", name])).bytesFetched).toBe(0);
    expect(textsIn(far)).toEqual({ mine: "mine", twin: "new twin", "new/w": "new w", "code/a.py": "new a" });
    expect(readdirSync(far).sort()).toEqual(["code", "mine", "new", "twin"]);

    await service.client.publish(folderWith({ "models/checkpoints/packed": "p" }), name, { pack: ["."] });
    await pull(dir, name);
    expect([readdirSync(far).sort(), textsIn(far).packed]).toEqual([["mine", "packed"], "p"]);
  });

  test("a dropped file behind the link goes only if a pull wrote it, and it still has those bytes", async () => {
    const [name, { dir, far }] = [fresh("model"), linked()];
    const behind = ["found", "tuned", "touched", "plain", "code/tuned", "code/plain"];
    const files = Object.fromEntries(behind.map((path) => [`models/checkpoints/${path}`, "base"]));
    folderWith({ found: "base" }, far);
    folderWith({ shard: "base" }, dir);
    await service.client.publish(folderWith({ ...files, shard: "base" }), name, { pack: ["models/checkpoints/code"] });
    await pull(dir, name);
    // Reading the files again must not change whose they are.
    await another().json(["pull", dir, "--model", name, "--verify", "sha256"]);
    for (const path of ["tuned", "code/tuned"]) writeFileSync(join(far, path), "mine");
    utimesSync(join(far, "touched"), 0, 0);
    await service.client.publish(folderWith({ next: "next" }), name);
    await pull(dir, name);
    expect(textsIn(far)).toEqual({ found: "base", tuned: "mine", "code/tuned": "mine" });
    expect(existsSync(join(dir, "shard"))).toBe(false);
  });

  test("a ref that an endpoint drops goes back to the version of the pull that shares it", async () => {
    const [name, dir, other] = [fresh("model"), scratch(), await service.deployed({ f: "other" })];
    const into = (...target) => cli().json(["pull", dir, ...target, "--layout", "hf"]);
    const publish = async (f) => (await service.client.publish(folderWith({ f }), name)).version;
    const [one, two] = [await publish("1"), await publish("2")];
    await into("--model", `${name}@${one}`);
    for (const [model, main] of [
      [name, two],
      [other.name, one],
    ]) {
      const { release } = await service.client.deploy(name, { models: [model] });
      await service.client.wait({ endpoint: name, release });
      await into("--endpoint", name);
      expect(textsIn(dir)[`models--${name}/refs/main`]).toBe(main);
    }
    expect(readdirSync(join(dir, `models--${name}/snapshots`))).toEqual([one]);
  });

  test("a disk that fills behind the link is the one that the error names", async () => {
    const [{ name }, { dir, far }] = [
      await service.deployed({ "models/checkpoints/w": seeded(fresh("w"), 2 * MIB) }),
      linked(),
    ];
    const args = ["-c", 'ulimit -f 1024; exec "$@"', "sh", ...cli().commandFor(["pull", dir, "--endpoint", name])];
    const { stderr } = await launch("sh", args, { env: service.cli.env }).finished;
    expect([stderr, pathsIn(far)]).toEqual([
      expect.stringContaining(`the disk under ${dir}/models/checkpoints ran`),
      [],
    ]);
  });

  test("two links to one folder do not put two files in one place", async () => {
    const [name, { dir, far }] = [fresh("model"), linked()];
    symlinkSync(far, join(dir, "models/unet"));
    await service.client.publish(folderWith({ "models/unet/w": "1" }), name);
    await pull(dir, name);
    await service.client.publish(folderWith({ "models/checkpoints/w": "1" }), name);
    await pull(dir, name);
    await service.client.publish(folderWith({ "models/checkpoints/w": "1", "models/unet/w": "2" }), name);
    expect(await cli().fails(["pull", dir, "--model", name])).toContain("Two links lead to one folder");
    expect(textsIn(far)).toEqual({ w: "1" });
  });

  test("a pack's link is not followed by a pull or by cp, even when the state is lost", async () => {
    const { name, dir, outside } = await withPacksLink(pull);
    rmSync(join(dir, ".warmstart"), { recursive: true });
    for (const by of [cli(), another()]) expect(await by.fails(["pull", dir, "--model", name])).toContain("in the way");
    const copy = service.client.copy(folderWith({ "out/planted": "x" }), join(dir, "code"), { recursive: true });
    await expect(copy).rejects.toThrow("a link that a release brought");
    expect(readdirSync(outside)).toEqual([]);
  });
});

test("cp writes behind the user's link", async () => {
  const { dir, far } = linked();
  await service.client.copy(folderWith({ "models/checkpoints/w": "w" }), dir, { recursive: true });
  expect(textsIn(far)).toEqual({ w: "w" });
});

test.each(["publish", "copy", "move"])("%s leaves out a pull's staging folder", async (command) => {
  const [name, to] = [fresh("model"), scratch()];
  const from = folderWith({ "unet/w": "w", "unet/.warmstart-staging-1/part": "part" });
  await service.client[command](from, command === "publish" ? name : to, command === "copy" ? { recursive: true } : {});
  if (command === "publish") await service.client.pull(to, { model: name });
  expect(readdirSync(join(to, "unet"))).toEqual(["w"]);
  expect(existsSync(join(from, "unet/.warmstart-staging-1/part"))).toBe(true);
});

describe.each(PULLERS.filter((puller) => puller === "Python"))("in %s", () => {
  const FETCH =
    "for path in sys.argv[3:]:\n  with warmstart.fetch(path, sys.argv[1], endpoint=sys.argv[2], max_size=3): pass";

  test("is_current knows each model of a Hub cache", async () => {
    const [dir, models] = [scratch(), [await service.deployed({ f: "1" }), await service.deployed({ f: "2" })]];
    for (const { name } of models) await service.client.pull(dir, { endpoint: name, layout: "hf" });
    const code = "print([warmstart.is_current(sys.argv[1], endpoint=name) for name in sys.argv[2:]])";
    const ask = async () => (await python(code, dir, ...models.map(({ name }) => name))).stdout.trim();
    expect(await ask()).toBe("[True, True]");
    rmSync(join(dir, `models--${models[0].name}`), { recursive: true });
    expect(await ask()).toBe("[False, True]");
  });

  test("fetch writes and evicts behind the user's link", async () => {
    const files = { "models/checkpoints/a": "aa", "models/checkpoints/b": "bb" };
    const [{ name }, { dir, far }] = [await service.deployed(files), linked()];
    expect(await python(FETCH, dir, name, ...Object.keys(files))).toMatchObject({ code: 0 });
    expect([readdirSync(far), textsIn(far)]).toEqual([["b"], { b: "bb" }]);
  });

  test("fetch does not follow a pack's link that only the state knows of, as version 0.1.0 left them", async () => {
    const { name, dir, outside } = await withPacksLink((into, model) => service.client.pull(into, { model }));
    lutimesSync(join(dir, "code/out"), new Date(), new Date());
    await service.client.deploy(name, { models: [name] });
    expect((await python(FETCH, dir, name, "code/out/planted")).stderr).toContain("in the way");
    expect(readdirSync(outside)).toEqual([]);
  });
});
