import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/warmstart.ts";
import { transact } from "../../server/core/database.ts";
import { emit } from "../../server/core/events/emit.ts";
import { publicLookup } from "../../server/runtimes/node/transport.ts";
import { nodeWebhookTransport } from "../../server/runtimes/node/webhook-transport.ts";
import { onWorkerd } from "../support/deployments.ts";
import { folderWith } from "../support/files.ts";
import { SECRET } from "../support/installation.ts";
import { afterLoss, original, running } from "../support/losses.ts";
import { until } from "../support/processes.ts";
import { eventsOf, ownReceiver, received, subscribe } from "../support/webhooks.ts";

const policy = { allow_private_buckets: true };
const NEW_SECRET = "the-secret-that-takes-the-old-one's-place";

test("a follower and a webhook go on through a rotation and the loss of the database, and the recovery makes no event", async () => {
  const old = await original({ policy, directories: true });
  const [kept, deleted] = [await subscribe(old.client, { events: ["tag.*"] }), await subscribe(old.client)];
  await old.client.deleteWebhook(deleted.id);
  const follower = old.cli.start(["events", "--follow", "--json", "--events", "tag.moved"]);
  onTestFinished(() => follower.stop("SIGKILL"));
  const { name } = await old.deployed({ w: "bytes" });
  await received(kept, 1);
  await until("the follower has it", () => follower.output().includes(kept.events[0].id));
  await old.client.deploy(name, { canary: 10 });
  await old.client.wait((await old.client.publish(folderWith({ w: "canary" }), name)).rollouts[0]);
  await received(kept, 2);
  await until("the follower has it", () => follower.output().includes(kept.events[1].id));
  await old.stop();

  const environment = { ...old.environment, WARMSTART_SECRET: NEW_SECRET, WARMSTART_OLD_SECRET: SECRET };
  const both = await running({ installation: { ...old.installation, environment } });
  expect(await both.client.rotateSecret()).toEqual({ sealed: 1 });
  const lost = await afterLoss(both, undefined, { WARMSTART_OLD_SECRET: undefined });
  expect(await lost.recover()).toMatchObject({ endpoints: 1, findings: [] });
  const { client, rows } = await lost.start();
  expect(await client.listWebhooks()).toMatchObject([{ id: kept.id, events: ["tag.*"] }]);
  const rollouts = sql`select from jobs where task = 'rollout'`;
  await until("the canary is warm again", async () => (await rows(rollouts)).length === 0);
  await client.tag(name, "prod");
  const [, , last] = await received(kept, 3);
  expect([await eventsOf(client), deleted.attempts]).toEqual([[last], []]);

  await until("the follower has it", () => follower.output().includes(last.id));
  const { code, stdout } = await follower.stop("SIGINT");
  expect([code, stdout]).toEqual([0, kept.events.map((event) => `${JSON.stringify(event)}\n`).join("")]);
});

test("no event commits behind one that a reader has seen", async () => {
  const { ctx, client, rows } = await original({ jobs: false, directories: true });
  const [{ id: accountId }] = await rows(sql`select id from accounts`);
  const move = (tx, tag) => emit(ctx, tx, accountId, { type: "tag.moved", data: { model: "m", tag, version: "v" } });
  let overtaking;
  await transact(ctx, async (tx) => {
    await move(tx, "slow");
    overtaking = transact(ctx, (other) => move(other, "quick"));
    const waiting = sql`select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`;
    await until("the later one waits", async () => (await rows(waiting)).length > 0);
    expect(await eventsOf(client)).toEqual([]);
  });
  await overtaking;
  expect((await eventsOf(client)).map(({ data }) => data.tag)).toEqual(["slow", "quick"]);
});

test("a private address is refused when it is added, and at each connection", async () => {
  const { ctx, client } = await original({ directories: true });
  const receiver = await ownReceiver();
  const named = new URL(receiver.url.replace("127.0.0.1", "localhost"));
  for (const url of [receiver.url, named.href].flatMap((each) => [each, each.replace("http", "https")]))
    await expect(client.addWebhook(url)).rejects.toMatchObject({
      hint: expect.stringContaining("allow_private_buckets"),
      field: "url",
    });

  // As if the operator had allowed it for a while.
  ctx.configuration.policy.allowPrivateBuckets = true;
  await expect(client.addWebhook(named.href)).rejects.toThrow("resolves to an address that is not public");
  ctx.webhookTransport.check = async () => {};
  await client.addWebhook(receiver.url, { events: ["tag.moved"] });
  ctx.configuration.policy.allowPrivateBuckets = false;
  await client.publish(folderWith({ w: "bytes" }), "llama");
  const { problem } = await until("it has failed", async () => (await client.webhookFailures())[0]);
  expect(problem).toContain("cannot be used");
  const posted = nodeWebhookTransport(publicLookup).post(named, {}, "{}", AbortSignal.timeout(5000));
  await expect(posted).rejects.toThrow("resolves to an address that is not public");
  expect(receiver.attempts).toEqual([]);
});

test("on workerd a delivery is signed, follows no redirect, and is tried again with no cron", async () => {
  const service = await onWorkerd({ direct: true, regions: [], policy });
  onTestFinished(() => service.stop());
  const client = new Warmstart({ url: service.url, key: service.key, environment: {} });
  const receiver = await subscribe(client, { events: ["tag.moved"], urlOf: (url) => url.replace("//", "//a:b@") });
  receiver.answer = (reply) => reply.writeHead(receiver.attempts.length > 1 ? 200 : 307, { location: "/moved" }).end();
  await client.publish(folderWith({ w: "bytes" }), "llama");
  expect(await received(receiver, 1)).toEqual(await eventsOf(client, { last: 1 }));
  const sent = ["/", `Basic ${btoa("a:b")}`];
  expect(receiver.attempts.map(({ path, headers }) => [path, headers.authorization])).toEqual([sent, sent]);
});
