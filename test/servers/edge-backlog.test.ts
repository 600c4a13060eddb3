// `wrangler dev` delivers one batch at a time, so here the test is the Queue, and runs the Worker's invocations itself.

import { readFileSync } from "node:fs";
import { sql } from "drizzle-orm";
import { parse } from "smol-toml";
import { expect, test } from "vitest";
import { sleep } from "../../protocol/waiting.ts";
import { MOST_RUNNERS, runJobsFor } from "../../server/runtimes/edge/jobs.ts";
import { folderWith, fresh } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { ownService } from "../support/service.ts";

test("a backlog wakes runners in proportion, up to a limit, and their messages do not multiply", async () => {
  const service = await ownService({ jobs: false, regions: ["eu-1"] });
  const contexts = { open: async () => ({ ctx: service.ctx, close: async () => {} }) };
  const queue = [];
  const env = { JOBS: { send: async (message) => queue.push(message) } };
  const numbers = () => queue.filter((message) => message !== "wake").sort((a, b) => a - b);
  const upTo = (count) => Array.from({ length: count }, (_, index) => index + 1);
  const invocations = [];
  const deliver = (message) => invocations.push(runJobsFor([message], contexts, env));
  const running = async () =>
    (await service.rows(sql`select from jobs where task = 'fill' and lease is not null`)).length;
  for (const [name, count] of [
    ["few", 8],
    ["many", 40],
  ]) {
    const files = Object.fromEntries(upTo(count).map((nth) => [`f${nth}`, fresh("bytes")]));
    await service.withJobs(() => service.client.publish(folderWith(files), name));
  }
  await service.withJobs(() =>
    until(
      "no job is due",
      async () => (await service.rows(sql`select from jobs where due_at < now() + '15 s'`)).length === 0,
    ),
  );
  let open;
  const gate = new Promise((resolve) => {
    open = resolve;
  });
  service.proxies["eu-1"].rule = ({ url }) => url.includes("/blobs/") && { before: () => gate };

  try {
    // The first runner takes two of the fills, and six wait.
    await service.client.deploy("few", { models: ["few"], regions: ["eu-1"] });
    deliver("wake");
    await until("it has asked for help", () => numbers().length >= 3);
    expect(numbers()).toEqual(upTo(3));

    await service.client.deploy("many", { models: ["many"], regions: ["eu-1"] });
    await until("it has asked for all the help there is", () => numbers().length >= MOST_RUNNERS);
    // Each of these sees the same backlog, and looks at it more than once.
    for (const message of [...queue.splice(0, 3), "wake"]) deliver(message);
    await until("five runners are at work", async () => (await running()) === 10);
    await sleep(2100);
    expect(numbers()).toEqual(upTo(MOST_RUNNERS));
  } finally {
    open();
  }

  await until("the messages have died out", async () => {
    for (const message of queue.splice(0)) deliver(message);
    await Promise.all(invocations);
    return queue.length === 0;
  });
  expect(await service.rows(sql`select from jobs where task = 'fill' union all select from wakeups`)).toEqual([]);
});

test("wrangler.toml gives each message a runner, and places the handlers near Postgres", () => {
  expect(parse(readFileSync("wrangler.toml", "utf8"))).toMatchObject({
    placement: { mode: "smart" },
    queues: { consumers: [{ max_batch_size: 1, max_concurrency: MOST_RUNNERS }] },
  });
});
