// Workers that follow their endpoint: the libraries, and `pull --follow` in both command lines.

import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { cliWith } from "../support/cli.ts";
import { contentsOf, folderWith, IN_PARTS, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { freePort, launch, until } from "../support/processes.ts";
import { pythonSession } from "../support/python-session.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const service = useService();

const tensor = (seed) => ["F32", [64], seeded(seed, 256)];
/** From one to the next, `b` changes, and the header's length shifts `a`. */
const filesOf = (number) => ({
  "model.safetensors": safetensors({ a: tensor("a"), b: tensor(number), ...(number > 1 && { c: tensor("c") }) }),
  "same/large.bin": seeded("large", IN_PARTS),
  number: String(number),
});
const foldersIn = (dir) => readdirSync(join(dir, "releases")).sort();
const numberIn = (folder) => Number(readFileSync(join(folder, "number"), "utf8"));
const followersAre = (name, counts) =>
  expect.poll(async () => (await service.client.status(name)).followers, { timeout: 15_000 }).toEqual(counts);

async function ship(name, number) {
  const { rollouts } = await service.client.publish(folderWith(filesOf(number)), name);
  await service.client.wait(rollouts[0]);
  return rollouts[0].release;
}

let python;
beforeAll(async () => {
  python = pythonSession("clients", service.cli.env);
  await python.run("import os, warmstart; followers = {}");
});
afterAll(async () => expect(await python.end()).toBe(0));

/** Each gives the next update, with the names of its changed tensors, and a way to stop. */
const LIBRARIES = {
  TypeScript(dir, endpoint, { worker = "w", key = OPERATOR_KEY } = {}) {
    const client = new Warmstart({ url: service.url, key, environment: { WARMSTART_WORKER: worker } });
    const updates = client.follow(dir, { endpoint });
    return {
      async next() {
        const { value } = await updates.next();
        const changed = {};
        for await (const { name, data } of value.tensors()) changed[name] = data.toString("hex");
        return { path: value.path, release: value.release, changed };
      },
      close: () => updates.return(),
    };
  },
  Python(dir, endpoint, { worker = "w", key = OPERATOR_KEY } = {}) {
    const values = { dir, endpoint, worker, key, id: scratch() };
    const next = `
      os.environ["WARMSTART_WORKER"] = worker
      update = next(followers.setdefault(id, warmstart.follow(dir, endpoint=endpoint, key=key)))
      changed = {name: tensor.tobytes().hex() for name, tensor in update.tensors()}
      {"path": str(update.path), "release": update.release, "changed": changed}`;
    return { next: () => python.run(next, values), close: () => python.run("followers[id].close()", values) };
  },
};

describe.each(Object.keys(LIBRARIES))("the %s library", (language) => {
  const follow = (...args) => {
    const follower = LIBRARIES[language](...args);
    onTestFinished(follower.close);
    return follower;
  };

  test("hands over each release beside the one in use, with the tensors that changed, and a rollback likewise", async () => {
    const { name, dir, source, release } = await service.deployed(filesOf(1));
    const follower = follow(dir, name);
    const first = await follower.next();
    expect([first.release, Object.keys(first.changed)]).toEqual([release, ["a", "b"]]);
    await followersAre(name, { [release]: 1 });

    const releases = [release, await ship(name, 2)];
    const second = await follower.next();
    expect(second.changed).toEqual({ b: tensor(2)[2].toString("hex"), c: tensor("c")[2].toString("hex") });
    expect(await contentsOf(first.path)).toEqual(await contentsOf(source));
    expect(await contentsOf(second.path)).toEqual(await contentsOf(folderWith(filesOf(2))));
    const [old, fresh] = [first, second].map(({ path }) => statSync(join(path, "same/large.bin")));
    expect([fresh.ino, fresh.mode & 0o222]).toEqual([old.ino, 0]);
    expect(realpathSync(join(dir, "current"))).toBe(realpathSync(second.path));
    await followersAre(name, { [releases[1]]: 1 });

    await service.client.rollback(name);
    const third = await follower.next();
    expect([third.release, numberIn(third.path), Object.keys(third.changed)]).toEqual([release, 1, ["b"]]);
    await followersAre(name, { [release]: 1 });
    await follower.close();
    await followersAre(name, {});
    const runs = await service.cli.json(["endpoint", "workers", name, "--worker", "w"]);
    expect(runs.map((run) => [run.release, run.following])).toEqual([...releases, release].map((id) => [id, false]));
    expect(await python.run("warmstart.workers(name, worker='w')", { name })).toEqual(runs);
  });

  test("removes the folders that it has let go of, but none that another follower uses, and fails on a revoked key", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1));
    const { key, id } = await service.client.createKey({ name, role: "worker", endpoint: name });
    const other = LIBRARIES[language === "Python" ? "TypeScript" : "Python"](dir, name, { worker: "other" });
    const follower = follow(dir, name, { key });
    const [held] = await Promise.all([other.next(), follower.next()]);
    const releases = [];
    for (const number of [2, 3, 4]) {
      releases.push(await ship(name, number));
      expect(numberIn((await follower.next()).path)).toBe(number);
    }
    expect([foldersIn(dir), numberIn(held.path)]).toEqual([[release, ...releases.slice(1)].sort(), 1]);
    await followersAre(name, { [release]: 1, [releases[2]]: 1 });
    // It was busy meanwhile, and skips what it has missed. It may hear of the last switch a moment after the first follower.
    const next = (await other.next()).release;
    expect(next === releases[1] ? (await other.next()).release : next).toBe(releases[2]);
    await other.close();

    await service.client.revokeKey(id);
    await expect(follower.next()).rejects.toThrow("revoked");
    expect(foldersIn(dir)).toEqual([releases[2]]);
  });

  test("gets a canary if its id says so, and the live release again when that is rolled back", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1), { canary: 100 });
    const follower = follow(dir, name);
    await follower.next();
    const canary = await ship(name, 2);
    expect((await follower.next()).release).toBe(canary);
    await service.client.rollback(name);
    expect((await follower.next()).release).toBe(release);
  });
});

describe.each(["TypeScript", "Python"])("the %s sidecar", (puller) => {
  const start = (args, variables) => {
    const sidecar = cliWith({ ...service.cli.env, ...variables }, puller).start(["pull", "--follow", ...args]);
    onTestFinished(() => sidecar.stop("SIGKILL"));
    return sidecar;
  };

  test("keeps the old folder until the command has succeeded with the next, and ends when the endpoint does", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1));
    const [log, broken] = [join(scratch(), "log"), join(scratch(), "broken")];
    const sidecar = start([
      dir,
      "--endpoint",
      name,
      "--exec",
      `test ! -e ${broken} && cat $WARMSTART_DIR/number >>${log}`,
    ]);
    await followersAre(name, { [release]: 1 });
    writeFileSync(broken, "");
    const second = await ship(name, 2);
    await until("it tells of the failure", () => sidecar.output().includes("The command ended with status 1."));
    expect([numberIn(join(dir, "current")), foldersIn(dir)]).toEqual([1, [release, second].sort()]);
    expect((await service.cli.run(["status", name])).stdout).toContain(`follow it: 1 on ${release}.`);
    rmSync(broken);
    await until("the old folder has gone", () => !existsSync(join(dir, "releases", release)));
    expect([readFileSync(log, "utf8"), numberIn(join(dir, "current"))]).toEqual(["12", 2]);

    await service.client.deleteEndpoint(name);
    expect(await sidecar.finished).toMatchObject({ code: 1, stderr: expect.stringContaining("There is no endpoint") });
  });

  test("stops a command that hangs when its canary is rolled back, and counts updates apart from cold starts", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1), { canary: 100 });
    // What the shell starts takes longer to end than the shell does.
    const hang = "(trap 'sleep 1; echo cleaned up; exit' TERM; echo hanging; sleep 600 & wait); exit";
    const command = `n=$(cat "$WARMSTART_DIR/number"); echo "loading $n"; case $n in 2) exit 1;; 3) ${hang};; esac`;
    const sidecar = start([dir, "--endpoint", name, "--exec", command]);
    const loads = () =>
      sidecar
        .output()
        .match(/(?<=loading )\d/g)
        ?.join("") ?? "";
    const canaryHas = (figures) =>
      expect
        .poll(async () => (await service.client.status(name)).comparison.canary, { timeout: 15_000 })
        .toMatchObject(figures);
    await followersAre(name, { [release]: 1 });
    await ship(name, 2);
    await until("it has tried three times", () => loads().startsWith("1222"));
    await canaryHas({ count: 0, updates: 0, failures: 1 });

    await ship(name, 3);
    await until("the command hangs", () => sidecar.output().includes("hanging"));
    await service.client.rollback(name);
    await until("the live release is loaded again", () => loads().endsWith("31"));
    expect(sidecar.output()).toMatch(/cleaned up.*loading 1/s);
    expect(sidecar.output()).toContain("The command was stopped, since the endpoint has moved on.");

    await ship(name, 4);
    await canaryHas({ count: 0, updates: 1, failures: 0 });
    expect((await service.client.coldStarts({ endpoint: name })).total).toMatchObject({ count: 1, failures: 0 });
  });

  test("goes on with the release in use when the next does not fit its disk", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1), { canary: 100 });
    const cli = cliWith(service.cli.env, puller);
    const args = [
      "-c",
      'ulimit -f 1024; exec "$@"',
      "sh",
      ...cli.commandFor(["pull", dir, "--endpoint", name, "--follow"]),
    ];
    const sidecar = launch("sh", args, { env: cli.env });
    onTestFinished(() => sidecar.stop("SIGKILL"));
    await followersAre(name, { [release]: 1 });
    await service.client.publish(folderWith({ ...filesOf(2), huge: seeded("huge", 2 * MIB) }), name);
    await until("it says why", () => sidecar.output().includes("bytes) of space"));
    expect((await service.client.status(name)).comparison.canary.failures).toBe(1);
    const next = await ship(name, 3);
    await followersAre(name, { [next]: 1 });
    expect(foldersIn(dir)).toEqual([release, next].sort());
  });

  test("ends cleanly on SIGTERM, with its command, and starts again from its disk while the service is away", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1));
    const relay = await relayTo(service.url);
    const run = (...args) => start([dir, "--endpoint", name, "--json", ...args], { WARMSTART_URL: relay.url });
    const first = run();
    await followersAre(name, { [release]: 1 });
    expect(await first.stop()).toMatchObject({ code: 0, stdout: expect.stringContaining(release) });
    expect(readdirSync(join(dir, ".warmstart/followers"))).toEqual([]);
    const stuck = run("--exec", "echo loading; sleep 600");
    await until("the command runs", () => stuck.output().includes("loading"));
    expect(await stuck.stop()).toMatchObject({ code: 0, stdout: "" });

    await relay.close();
    const second = run();
    await until("it has started", () => second.output().includes(`"offline":true`));
    const next = await ship(name, 2);
    await relay.open();
    await followersAre(name, { [next]: 1 });
    expect([numberIn(join(dir, "current")), foldersIn(dir)]).toEqual([2, [release, next].sort()]);
  });

  test("keeps what an earlier run handed over, and the cache's blobs that it links to", async () => {
    const { name, dir, release } = await service.deployed(filesOf(1));
    const cache = scratch();
    const run = () => start([dir, "--endpoint", name, "--link", "--cache", cache, "--cache-size", "1"]);
    const first = run();
    await followersAre(name, { [release]: 1 });
    await first.stop();
    const blobs = readdirSync(join(cache, "blobs"));
    expect(blobs).not.toEqual([]);

    const files = { ...filesOf(2), "same/large.bin": seeded("other", IN_PARTS) };
    const { rollouts } = await service.client.publish(folderWith(files), name);
    await service.client.wait(rollouts[0]);
    run();
    await followersAre(name, { [rollouts[0].release]: 1 });
    expect(
      foldersIn(dir)
        .map((folder) => numberIn(join(dir, "releases", folder)))
        .sort(),
    ).toEqual([1, 2]);
    expect(readdirSync(join(cache, "blobs"))).toEqual(expect.arrayContaining(blobs));
  });

  test("refuses flags that do not go together", async () => {
    const refusal = (...flags) => cliWith(service.cli.env, puller).fails(["pull", scratch(), ...flags], { code: 2 });
    expect(await refusal("--exec", "true")).toContain("--exec needs --follow.");
    expect(await refusal("--follow", "--model", "m")).toContain("--follow cannot be used with --model.");
  });
});

/** An address for the service at which nothing listens while it is closed. */
async function relayTo(url) {
  const [port, sockets] = [await freePort(), new Set()];
  const server = createServer((client) => {
    const upstream = connect(Number(new URL(url).port), "127.0.0.1");
    for (const socket of [client, upstream]) sockets.add(socket.on("error", () => {}));
    client.pipe(upstream).pipe(client);
  });
  const open = () => once(server.listen(port, "127.0.0.1"), "listening");
  const close = () => {
    for (const socket of sockets) socket.destroy();
    return new Promise((closed) => server.close(closed));
  };
  onTestFinished(close);
  await open();
  return { url: `http://127.0.0.1:${port}`, open, close };
}
