import {
  chmodSync,
  chownSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { crc32 } from "node:zlib";
import { describe, expect, onTestFinished, test } from "vitest";
import { sha256Hex } from "../../protocol/checksums.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { launch, succeed, until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

const service = useService();
/** Only root can be other users. Anyone else is both of them, and the modes that sharing needs are still checked. */
const IS_ROOT = process.getuid() === 0;
const [ANN, BOB, GROUP] = [61001, 61002, 61000];
const HALF = 8 * MIB;

/** A folder that any user can reach. */
function openFolder(mode = 0o777, parent = tmpdir()) {
  const folder = mkdtempSync(join(parent, "warmstart-host-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  if (IS_ROOT) chownSync(folder, 0, GROUP);
  chmodSync(folder, mode);
  return folder;
}

function startAs(user, puller, args, umask = "077") {
  const cli = cliWith({ ...service.cli.env, HOME: "/nonexistent" }, puller);
  const become = IS_ROOT ? ["setpriv", `--reuid=${user}`, `--regid=${user}`, `--groups=${GROUP}`] : [];
  return launch("sh", ["-c", `umask ${umask}; exec "$@"`, "sh", ...become, ...cli.commandFor(args)], { env: cli.env });
}

async function pullAs(user, puller, model, flags, umask) {
  const dir = openFolder();
  const { code, stdout, stderr } = await startAs(
    user,
    puller,
    ["pull", dir, "--endpoint", model.name, "--json", ...flags],
    umask,
  ).finished;
  expect(code, stderr).toBe(0);
  expect(await contentsOf(dir)).toEqual(await contentsOf(model.source));
  return { dir, ...JSON.parse(stdout) };
}

/** Starts a pull of which only the first half arrives, under `folder`. */
async function halfPulled(folder, start) {
  const bytes = seeded(fresh("weights"), 2 * HALF);
  const model = await service.deployed({ w: bytes });
  service.proxies.global.onReads(({ first }) => ({ stall: first >= HALF }));
  const running = start(model);
  onTestFinished(() => running.child.kill("SIGKILL"));
  const isHalf = (path) =>
    /(partial|staging)\/\w+$/.test(path) && readFileSync(join(folder, path)).equals(bytes.subarray(0, HALF));
  await until("half has arrived", () => readdirSync(folder, { recursive: true }).some(isHalf));
  service.proxies.global.rule = () => undefined;
  return { model, running };
}

/** Other bytes with the same CRC32: adding its polynomial changes nothing. */
function forged(bytes) {
  const other = Buffer.from(bytes);
  for (const [at, byte] of [0x41, 0x06, 0x71, 0xdb, 0x01].entries()) other[at] ^= byte;
  expect(crc32(other)).toBe(crc32(bytes));
  return other;
}

async function outage() {
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const begin = () => {
    proxy.rule = () => ({ status: 503, headers: { "retry-after": "0" } });
  };
  return { url: proxy.url, begin };
}

describe.each(PULLERS)("with the %s client", (puller) => {
  const another = PULLERS.find((each) => each !== puller) ?? puller;
  const cli = () => cliWith(service.cli.env, puller);

  test.each(["1777", "2770", "770"])("two users share, link to and evict from a cache of mode %s", async (mode) => {
    const [model, cache] = [await service.deployed({ w: fresh("weights") }), openFolder(Number.parseInt(mode, 8))];
    const first = await pullAs(ANN, puller, model, ["--cache", cache, "--link"]);
    expect(statSync(join(first.dir, "w")).nlink).toBe(2);
    for (const folder of ["blobs", "partial", "records", "locks", "leases", "releases"])
      expect(statSync(join(cache, folder)).mode & 0o1777).toBe(mode === "1777" ? 0o777 : 0o770);
    const second = await pullAs(BOB, another, model, ["--cache", cache, "--link", "--cache-size", "1"]);
    expect([second.bytesFetched, statSync(join(second.dir, "w")).uid]).toEqual([0, IS_ROOT ? BOB : process.getuid()]);
    await pullAs(BOB, another, await service.deployed({ w: fresh("other") }), ["--cache", cache, "--cache-size", "1"]);
    expect(readdirSync(join(cache, "blobs"))).toEqual([]);
  });

  test("a user takes over the lock and the download of another that was killed", async () => {
    const cache = openFolder();
    const { model, running } = await halfPulled(cache, ({ name }) =>
      startAs(ANN, another, ["pull", openFolder(), "--endpoint", name, "--cache", cache], "000"),
    );
    await running.stop("SIGKILL");
    const [partial] = readdirSync(join(cache, "partial"));
    expect(statSync(join(cache, "partial", partial)).mode & 0o777).toBe(0o644);
    expect((await pullAs(BOB, puller, model, ["--cache", cache])).bytesFetched).toBe(HALF);
    expect(readdirSync(join(cache, "locks"))).toEqual([]);
  });

  test("a private cache stays private, and a cache that cannot be written says how to share it", async () => {
    const [model, cache] = [await service.deployed({ w: fresh("weights") }), join(openFolder(), "cache")];
    await pullAs(ANN, puller, model, ["--cache", cache]);
    for (const folder of ["", "blobs", "releases"]) expect(statSync(join(cache, folder)).mode & 0o077).toBe(0);
    const closed = openFolder(0o555);
    const { code, stderr } = await startAs(BOB, puller, [
      "pull",
      openFolder(),
      "--endpoint",
      model.name,
      "--cache",
      IS_ROOT ? cache : closed,
    ]).finished;
    expect([code, stderr]).toEqual([1, expect.stringMatching(/Cannot write to the cache.*\n.*mode 777/)]);
  });

  test("bytes that another user has given the right CRC32s are not taken, from a blob or a download", async () => {
    const bytes = seeded(fresh("weights"), 1000);
    const [model, cache] = [await service.deployed({ w: bytes }), openFolder()];
    await pullAs(ANN, puller, model, ["--cache", cache]);
    const [digest] = readdirSync(join(cache, "blobs"));
    for (const folder of IS_ROOT ? ["blobs", "partial"] : ["blobs"]) {
      rmSync(join(cache, "blobs", digest));
      writeFileSync(join(cache, folder, digest), forged(bytes));
      const flags = IS_ROOT ? [] : ["--verify", "sha256"];
      expect((await pullAs(BOB, puller, model, ["--cache", cache, ...flags])).bytesFetched).toBe(1000);
    }
  });

  test("a blob that is replaced behind a symbolic link is noticed by the next pull", async () => {
    const bytes = seeded(fresh("weights"), 1000);
    const [model, cache] = [await service.deployed({ w: bytes }), openFolder()];
    const dir = openFolder(0o777, statSync(cache).dev === statSync("/var/tmp").dev ? "/dev/shm" : "/var/tmp");
    const args = ["pull", dir, "--endpoint", model.name, "--cache", cache, "--link"];
    await startAs(BOB, puller, args).finished;
    const [blob, draft] = [join(cache, "blobs", readdirSync(join(cache, "blobs"))[0]), join(cache, "draft")];
    writeFileSync(draft, forged(bytes), { mode: 0o444 });
    await succeed("touch", ["-r", blob, draft]);
    renameSync(draft, blob);
    await startAs(BOB, puller, IS_ROOT ? args : [...args, "--verify", "sha256"]).finished;
    expect(await contentsOf(dir)).toEqual(await contentsOf(model.source));
  });

  test("an offline start takes only its own key's plan, unchanged, or the one that version 0.1.0 saved", async () => {
    const [model, cache, { url, begin }] = [await service.deployed({ w: fresh("weights") }), scratch(), await outage()];
    const args = () => ["pull", scratch(), "--endpoint", model.name, "--cache", cache, "--url", url];
    await cliWith(service.cli.env, another).json(args());
    begin();
    expect(await cli().json(args())).toMatchObject({ release: model.release, offline: true });
    await cli().fails([...args(), "--key", "of-another-account"]);
    const file = join(cache, "releases", readdirSync(join(cache, "releases"))[0]);
    const [seal, plan] = readFileSync(file, "utf8").split("\n");
    writeFileSync(file, `${seal}\n${plan.replace('"w"', '"x"')}`);
    await cli().fails(args());
    const target = sha256Hex(`${url}\nendpoint ${model.name}\n`);
    writeFileSync(join(cache, "releases", `${sha256Hex(JSON.stringify([target, [], [], ""]))}.json`), plan);
    expect(await cli().json(args())).toMatchObject({ release: model.release, offline: true });
  });

  test.each([
    ["SIGTERM", true],
    ["SIGINT", false],
  ])("%s frees the locks and keeps the work (cache: %s)", async (signal, isCached) => {
    const [dir, cache] = [scratch(), scratch()];
    const args = ({ name }) => ["pull", dir, "--endpoint", name, ...(isCached ? ["--cache", cache] : [])];
    const { model, running } = await halfPulled(isCached ? cache : dir, (each) => cli().start(args(each)));
    expect([null, 130]).toContain((await running.stop(signal)).code);
    expect(readdirSync(join(dir, ".warmstart"))).toEqual(["staging"]);
    for (const folder of isCached ? ["locks", "leases"] : []) expect(readdirSync(join(cache, folder))).toEqual([]);
    expect((await cli().json(args(model))).bytesFetched).toBe(HALF);
  });

  test.each([false, true])(
    "a program ends on SIGTERM as it would have, with no lock left (own handler: %s)",
    async (hasHandler) => {
      const dir = scratch();
      const node = `import { Warmstart } from ${JSON.stringify(resolve("dist/client.js"))};
      if (${hasHandler}) process.once("SIGTERM", () => setTimeout(() => process.exit(7), 50));
      await new Warmstart().pull(process.argv[1], { endpoint: process.argv[2] });`;
      const python = `import signal, sys, warmstart
if ${Number(hasHandler)}: signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
warmstart.pull(sys.argv[1], endpoint=sys.argv[2])`;
      const [program, ...args] =
        puller === "Python"
          ? [`${PYTHON_ENVIRONMENTS.clients}/bin/python`, "-c", python]
          : [process.execPath, "--input-type=module", "-e", node];
      const { running } = await halfPulled(dir, ({ name }) =>
        launch(program, [...args, dir, name], { env: service.cli.env }),
      );
      const { code } = await running.stop("SIGTERM");
      expect([code, running.child.signalCode]).toEqual(hasHandler ? [7, null] : [null, "SIGTERM"]);
      expect(readdirSync(join(dir, ".warmstart"))).toEqual(["staging"]);
    },
  );
});
