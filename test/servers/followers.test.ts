import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { inParallel, range } from "../../protocol/batches.ts";
import { sleep } from "../../protocol/waiting.ts";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService } from "../support/service.ts";

const stepsOf = ({ logs }, kind) => logs.filter((line) => line.kind === kind).length;

async function followers(count, files, request) {
  const service = await ownService();
  const { name } = await service.deployed(files, request);
  await inParallel(range(1, count), 4, (at) => service.client.deploy(`follower-${at}`, { models: [name], ...request }));
  await until(
    "all are warm",
    async () => (await service.rows(sql`select from jobs where kind = 'rollout'`)).length === 0,
  );
  service.logs.length = 0;
  return { service, name };
}

test("one publish switches 200 endpoints, in a few steps each", async () => {
  const { service, name } = await followers(200, { a: "one", b: "same" }, { regions: ["eu-1", "us-1"] });
  const source = folderWith({ a: "two", b: "same" });
  const { version } = await service.cli.json(["publish", source, name, "--wait", "--timeout", "2m"]);
  const live = (await service.client.overview()).map(({ live }) => live.models[0].version);
  expect(live).toEqual(Array(200).fill(version));
  expect(stepsOf(service, "rollout")).toBeLessThan(200 * 6);
}, 300_000);

test("rollouts that are held for room take no steps until the volume has grown", async () => {
  const request = { regions: ["eu-1"], volumeSize: 3 * MIB };
  const { service, name } = await followers(10, { a: seeded("old", 2 * MIB) }, request);
  const { rollouts } = await service.client.publish(folderWith({ a: seeded("new", 2 * MIB) }), name);
  await until("each has had a step", () => stepsOf(service, "rollout") >= 10);
  await sleep(2500);
  expect(stepsOf(service, "rollout")).toBe(10);
  await service.client.changeVolume("eu-1-standard", { size: 5 * MIB });
  await until("they have all switched", async () => (await service.client.overview()).every(({ next }) => !next));
  for (const rollout of rollouts) await service.client.wait(rollout);
});
