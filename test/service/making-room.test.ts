import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { folderWith, fresh } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();
const filesOf = (...names) => folderWith(Object.fromEntries(names.map((name) => [name, fresh(name).padEnd(1000)])));

test("a fill that lacks room is told of once, and no longer than until there is room", async () => {
  const { client } = service;
  const name = fresh("model");
  await client.publish(filesOf("a", "b"), name);
  const { release } = await client.deploy(name, { models: [name], regions: ["eu-1"], volumeSize: 1500 });
  const isWaiting = sql`select from jobs where task = 'fill' and waits_for like 'room:%' and failures = 0`;
  await until("a fill waits for room", async () => (await service.rows(isWaiting)).length > 0);
  expect((await client.stuck()).items).toMatchObject([{ kind: "rollout", endpoint: name }]);
  const { endpoint } = await client.deploy(name, { volumeSize: 3000 });
  expect([endpoint.regions[0].live.problem, (await client.stuck()).items]).toEqual([undefined, []]);
  await client.wait({ endpoint: name, release });
});

test("a rollout that waits for the room of another endpoint's canary says so, and goes on when that ends", async () => {
  const { client } = service;
  const [first, second] = [fresh("first"), fresh("second")];
  for (const name of [first, second]) {
    await client.publish(filesOf("a"), name);
    const { release } = await client.deploy(name, { models: [name], regions: ["us-1"], volumeSize: 3500, canary: 10 });
    await client.wait({ endpoint: name, release });
  }
  await client.wait((await client.publish(filesOf("a"), first)).rollouts[0]);
  const { rollouts } = await client.publish(filesOf("a"), second);
  expect((await client.status(second)).regions[0].next.waiting).toContain(first);
  await expect(client.promote(second)).rejects.toThrow(/still warming/);
  await client.promote(first);
  expect((await client.wait(rollouts[0])).next.state).toBe("canary");
});
