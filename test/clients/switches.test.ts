// Stock clients that read through a tag while it moves, from two service processes behind a balancer.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { serve } from "../support/deployments.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { launch, succeed } from "../support/processes.ts";
import { s3Access } from "../support/s3.ts";
import { requireProgram } from "../support/servers.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true });
const AWS = `${PYTHON_ENVIRONMENTS.clients}/bin/aws`;

let second;
beforeAll(async () => {
  if (service.environment.DATABASE_URL) second = await serve(["--config", service.config], service.environment);
});
afterAll(() => second?.stop());

/** A model with one version, a key, and a balancer that calls `before` with each request. */
async function setUp(files, before) {
  const name = fresh("model");
  const publish = (each) => service.client.publish(folderWith(each), name);
  await publish(files);
  const balancer = await FaultProxy.start(service.url);
  balancer.rule = (seen) => ({
    async before() {
      await before(seen);
      balancer.target = balancer.target === service.url ? (second ?? service).url : service.url;
    },
  });
  const { env } = await s3Access({ url: balancer.url, client: service.client });
  const run = (program, ...args) => launch(requireProgram(program), args, { env }).finished;
  return { name, publish, run, balancer };
}

describe("a download that a switch interrupts fails", () => {
  const [OLD, NEW] = ["old", "new"].map((seed) => seeded(seed, 3 * MIB));

  test("s5cmd, while another that starts on the same host gets the new file", async () => {
    let newcomer;
    const dir = scratch();
    const copy = (to) => run("s5cmd", "cp", "-p", "1", "-c", "1", `s3://models/${name}/main/w`, join(dir, to));
    const { name, publish, run, balancer } = await setUp({ w: OLD }, async ({ first }) => {
      if (first !== MIB || newcomer) return;
      newcomer = publish({ w: NEW }).then(() => copy("second"));
      await newcomer;
    });
    const interrupted = await copy("first");
    balancer.stop();
    expect(interrupted.stderr).toContain("has changed since this download began");
    expect([interrupted.code, (await newcomer).code]).toEqual([1, 0]);
    expect(readFileSync(join(dir, "second")).equals(NEW)).toBe(true);
  });

  test("s5cmd, between two files of a folder", async () => {
    let reads = 0;
    const { name, publish, run, balancer } = await setUp({ a: "old a", b: "old b" }, async ({ first }) => {
      if (first === 0 && ++reads === 2) await publish({ a: "new a", b: "new b" });
    });
    const dir = scratch();
    const copy = () => run("s5cmd", "--numworkers", "1", "cp", `s3://models/${name}/main/*`, `${dir}/`);
    expect([(await copy()).code, (await copy()).code]).toEqual([1, 0]);
    balancer.stop();
    expect(await contentsOf(dir)).toEqual(await contentsOf(folderWith({ a: "new a", b: "new b" })));
  });
});

test.each([
  ["s5cmd", (from, to) => [requireProgram("s5cmd"), "sync", `s3://${from}/*`, `${to}/`]],
  ["aws-cli", (from, to) => [AWS, "s3", "sync", "--exact-timestamps", `s3://${from}`, to]],
  ["rclone", (from, to) => [requireProgram("rclone"), "sync", "--use-json-log", `ws:${from}`, to]],
])("%s syncs a rollback that keeps each size, and nothing else", async (_, command) => {
  const { name } = await service.deployed({ w: "good", same: "same" });
  const proxy = await FaultProxy.start(service.url);
  const { env } = await s3Access({ url: proxy.url, client: service.client }, { role: "worker", endpoint: name });
  const dir = scratch();
  const sync = async () => {
    proxy.reset();
    const [program, ...args] = command(`models/${name}/main`, dir);
    await succeed(program, args, { env });
    const fetched = proxy.requests.filter(({ method, path }) => method === "GET" && path.includes("/main/"));
    return [readFileSync(join(dir, "w"), "utf8"), fetched.length];
  };
  const { rollouts } = await service.client.publish(folderWith({ w: "evil", same: "same" }), name);
  await service.client.wait(rollouts[0]);
  expect(await sync()).toEqual(["evil", 2]);
  await service.client.rollback(name);
  expect(await sync()).toEqual(["good", 1]);
  expect(await sync()).toEqual(["good", 0]);
  proxy.stop();
});
