// A follower's next folder shares files with the one in use by hard links. No way of filling it may write through one.

import { chmodSync, lstatSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { contentsOf, folderWith, IN_PARTS, MIB, scratch, seeded } from "../support/files.ts";
import { floats, nudged } from "../support/floats.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const service = useService({ regions: ["eu-1"] });

const WEIGHTS = floats("BF16", "weights", 4 * MIB);
const WAYS = {
  plain: () => [],
  hub: () => ["--layout", "hf"],
  selected: () => ["--include", "*", "--include", "*/**", "--exclude", "notes", "--cache", scratch()],
  linked: () => ["--cache", scratch(), "--link"],
};

/** From one to the next: a delta, a file that moves, two that swap modes, and one of two packs. */
function sourceOf(number) {
  const source = folderWith({
    "model.safetensors": safetensors({ w: ["BF16", [2 * MIB], nudged(WEIGHTS, 2, `step ${number}`)] }),
    same: seeded("same", IN_PARTS),
    [`moved-${number}`]: seeded("moved", IN_PARTS),
    "tool-0": seeded("tool 0", IN_PARTS),
    "tool-1": seeded("tool 1", IN_PARTS),
    "code/changed": String(number),
    "code/same": "same",
    "library/private/same": "same too",
    notes: String(number),
    ...(number === 3 && { added: seeded("added", 3 * MIB) }),
  });
  chmodSync(join(source, `tool-${number % 2}`), 0o755);
  chmodSync(join(source, "library/private"), 0o700);
  return source;
}

/** All that a write or a change of mode would alter. */
async function snapshotOf(folder) {
  const stats = readdirSync(folder, { recursive: true })
    .filter((path) => !path.startsWith(".warmstart"))
    .map((path) => [path, lstatSync(join(folder, path))])
    .map(([path, { ino, mode, mtimeMs }]) => [path, { ino, mode, mtimeMs }]);
  return [Object.fromEntries(stats), await contentsOf(folder)];
}

class Sidecar {
  dir = join(scratch(), "with a space");

  constructor(puller, way) {
    Object.assign(this, { way, name: `${puller}, ${way}`, flags: WAYS[way]() });
    this.cli = cliWith({ ...service.cli.env, WARMSTART_ENDPOINT: "chat", WARMSTART_REGION: "eu-1" }, puller);
    onTestFinished(() => this.running.stop("SIGKILL"));
    this.start();
  }

  start() {
    this.running = this.cli.start(["pull", this.dir, "--follow", "--json", ...this.flags]);
  }

  /** Checks that it has handed over exactly this release, and has left the folder before it as it was. */
  async gets({ release, version, source }) {
    const before = this.inUse;
    const update = await until(
      `${this.name} has ${release}`,
      () => {
        const lines = this.running.output().split("\n");
        return JSON.parse(lines.find((line) => line.startsWith(`{"release":"${release}"`)) ?? lines.join());
      },
      20_000,
    );
    const files = this.way === "hub" ? join(update.path, "models--model/snapshots", version) : update.path;
    const expected = await contentsOf(source);
    if (this.way === "selected") delete expected.notes;
    expect(await contentsOf(files), this.name).toEqual(expected);
    const modesIn = (folder) =>
      ["tool-0", "tool-1", "library/private"].map((path) => statSync(join(folder, path)).mode & 0o111);
    expect(modesIn(files), this.name).toEqual(modesIn(source));
    if (before) expect(await snapshotOf(before.path), this.name).toEqual(before.snapshot);
    this.inUse = { ...update, files, snapshot: await snapshotOf(update.path) };
    return this.inUse;
  }
}

test.each(["TypeScript", "Python"])("%s never changes the folder in use, however it fills the next", async (puller) => {
  const { client, proxies } = service;
  const ship = async (number) => {
    const source = sourceOf(number);
    const { version } = await client.publish(source, "model", { pack: ["code", "library"] });
    const { release } = await client.deploy("chat", { models: [`model@${version}`], regions: ["eu-1"] });
    await client.wait({ endpoint: "chat", release });
    return { release, version, source };
  };
  const first = await ship(1);
  const sidecars = Object.keys(WAYS).map((way) => new Sidecar(puller, way));
  for (const each of sidecars) await each.gets(first);

  const second = await ship(2);
  for (const each of sidecars) {
    const [old, fresh] = [each.inUse, await each.gets(second)];
    expect(fresh.bytesOnWire, each.name).toBeLessThan(MIB / 2);
    const inodesIn = ({ files }, ...paths) => paths.map((path) => statSync(join(files, path)).ino);
    expect(inodesIn(fresh, "same", "moved-2"), each.name).toEqual(inodesIn(old, "same", "moved-1"));
  }

  // A shared file, a pack's member and the next delta's base are damaged, and the next pull is stopped half way.
  for (const { inUse } of sidecars) {
    for (const location of ["same", "library/private/same", "model.safetensors"].map((path) =>
      join(inUse.files, path),
    )) {
      const bytes = readFileSync(location);
      bytes[bytes.length - 1] ^= 1;
      chmodSync(location, 0o644);
      writeFileSync(location, bytes);
      chmodSync(location, 0o444);
    }
    inUse.snapshot = await snapshotOf(inUse.path);
  }
  proxies["eu-1"].onReads(({ first }) => (first >= 2 * MIB ? { stall: true } : { stallAfter: 1.5 * MIB }));
  const third = await ship(3);
  const hasBegun = ({ dir }) => readdirSync(dir, { recursive: true }).some((path) => /lock\/.*\/staging$/.test(path));
  await until("all have begun", () => sidecars.every(hasBegun));
  await Promise.all(sidecars.map(({ running }) => running.stop()));
  proxies["eu-1"].reset();
  for (const each of sidecars) each.start();
  for (const each of sidecars) await each.gets(third);

  await Promise.all(sidecars.map(({ running }) => running.stop()));
  await client.deleteEndpoint("chat");
});
