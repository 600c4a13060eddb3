import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sum } from "../../protocol/quantities.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { pauseAfter } from "../../server/core/events/deliveries.ts";
import { folderWith, fresh, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { python } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { eventsOf, ownReceiver, received, subscribe } from "../support/webhooks.ts";

const service = useService({ direct: true, policy: { allow_private_buckets: true } });
const typesOf = (events) => events.map(({ type }) => type);
const weights = (size = 100) => folderWith({ w: seeded(fresh("weights"), size) });

/** An account has events and webhooks of its own. */
async function newAccount() {
  const { name: account } = await service.client.createAccount(fresh("account"));
  const keyWith = async (request) => (await service.client.createKey({ name: fresh("key"), account, ...request })).key;
  const key = await keyWith({ role: "write" });
  const client = service.clientWith(key);
  onTestFinished(async () => {
    for (const { id } of await client.listWebhooks()) await client.deleteWebhook(id);
  });
  return { account, client, key, keyWith, asKey: { env: { WARMSTART_KEY: key } } };
}

test("each change is delivered once, signed and in order, and what changes nothing is not", async () => {
  const { client, asKey } = await newAccount();
  const [all, some] = [await subscribe(client), await ownReceiver()];
  const globs = ["--events", "tag.*", "--events", "copy.lost, *.{held,rolled_back}"];
  some.secret = (await service.cli.json(["webhook", "add", some.url, ...globs], asKey)).secret;
  const source = weights();
  const first = await client.publish(source, "llama");
  await client.publish(source, "llama");
  await client.deploy("chat", { models: ["llama"], regions: ["eu-1"], dryRun: true });
  const { release: old } = await client.deploy("chat", { models: ["llama"], regions: ["eu-1"] });
  await received(all, 4);
  await client.deploy("chat", { models: ["llama"] });
  const second = await client.publish(weights(), "llama");
  const [{ release }] = second.rollouts;
  await received(all, 8);
  await expect(client.tag(`llama@${first.version}`, "main", { ifVersion: "0000000" })).rejects.toThrow();
  await client.rollback("chat");

  expect(await received(all, 10)).toMatchObject([
    { type: "version.published", data: { model: "llama", version: first.version, files: 1, bytes: 100 } },
    { type: "tag.moved", data: { model: "llama", tag: "main", version: first.version } },
    { type: "release.live", data: { endpoint: "chat", release: old, models: [{ version: first.version }] } },
    { type: "release.warm", data: { release: old } },
    { type: "version.published", data: { version: second.version } },
    { type: "tag.moved", data: { version: second.version, previous: first.version } },
    { type: "release.warm", data: { release } },
    { type: "release.live", data: { release, previous: old } },
    { type: "release.live", data: { release: old, previous: release } },
    { type: "release.rolled_back", data: { release: old, from: release } },
  ]);
  expect(typesOf(await received(some, 3))).toEqual(["tag.moved", "tag.moved", "release.rolled_back"]);
  expect(await service.cli.json(["events"], asKey)).toEqual(all.events);
  const call = ["events_and_webhooks", JSON.stringify([all.url, all.events[5].id])];
  expect(await python("clients", "with_warmstart.py", call, { ...service.cli.env, ...asKey.env })).toEqual({
    ...{ events: all.events.slice(6), first: all.events[0] },
    ...{ failures: [], retry: { deliveries: 0 }, isDeleted: true, webhooks: 2 },
  });
  expect(await eventsOf(client, { events: ["copy.*,tag.moved"], last: 1 })).toEqual([all.events[5]]);
});

test("a canary, its promotion, a cancelled one and a restored tag each have their events", async () => {
  const { client } = await newAccount();
  await client.publish(weights(), "llama");
  await client.deploy("chat", { models: ["llama"], canary: 10 });
  const canaryOfNew = async () => {
    const [rollout] = (await client.publish(weights(), "llama")).rollouts;
    await client.wait(rollout);
    return rollout.release;
  };
  const good = await canaryOfNew();
  for (const _ of range(0, 2)) await client.promote("chat");
  const bad = await canaryOfNew();
  await client.rollback("chat");
  await client.rollback("chat", { to: good });
  expect(await eventsOf(client, { events: ["release.*"], last: 7 })).toMatchObject([
    { type: "release.warm", data: { release: good } },
    { type: "release.canary", data: { release: good, percent: 10 } },
    { type: "release.live", data: { release: good } },
    { type: "release.warm", data: { release: bad } },
    { type: "release.canary", data: { release: bad } },
    { type: "release.cancelled", data: { release: bad } },
    { type: "release.rolled_back", data: { release: good, cancelled: bad } },
  ]);
  const [overtaken, chosen] = [await canaryOfNew(), await canaryOfNew()];
  await client.rollback("chat", { to: chosen });
  expect(await eventsOf(client, { events: ["release.{live,cancelled}"], last: 2 })).toMatchObject([
    { type: "release.cancelled", data: { release: overtaken } },
    { type: "release.live", data: { release: chosen } },
  ]);

  await client.publish(weights(), "spare");
  await client.restoreModel((await client.deleteModel("spare")).model);
  const [made, restored] = await eventsOf(client, { last: 2 });
  expect([restored.type, restored.data]).toEqual(["tag.moved", made.data]);
});

test("a hold for room and a lost copy make one event each, however often the jobs look", async () => {
  const { client } = await newAccount();
  const receiver = await subscribe(client, { events: ["release.{held,warm}", "copy.lost"] });
  const { version } = await client.publish(weights(2000), "llama");
  for (const allow of [[], ["a"], ["b"]]) {
    await client.deploy("chat", { models: ["llama"], regions: ["eu-1"], volumeSize: 1000, allow });
    await received(receiver, 1);
  }
  await client.deploy("chat", { volumeSize: 10_000 });
  await received(receiver, 2);
  const [{ copy }] = (await client.resolve({ endpoint: "chat", region: "eu-1" })).files[0].sources;
  await service.ctx.stores.get("eu-1").delete(objectKey(copy));
  for (const _ of range(0, 2)) await service.client.check();

  const [{ volume }] = (await client.status("chat")).regions;
  await received(receiver, 3);
  expect((await eventsOf(client)).slice(3)).toMatchObject([
    { type: "release.held", data: { endpoint: "chat", volumes: [volume] } },
    { type: "release.warm" },
    { type: "copy.lost", data: { volume, role: "replica", files: [{ model: "llama", version, path: "w" }] } },
  ]);
});

test("a failed delivery is listed and sent again under its id, and one receiver that hangs delays no other", async () => {
  const { client, asKey } = await newAccount();
  const events = ["version.published"];
  const [hanging, flaky, moved, gone, endless] = await Promise.all(
    range(0, 5).map(() => subscribe(client, { events })),
  );
  const elsewhere = await ownReceiver();
  hanging.answer = () => {};
  flaky.answer = (reply) => reply.writeHead(flaky.attempts.length === 1 ? 500 : 204).end();
  moved.answer = (reply) => reply.writeHead(307, { location: elsewhere.url, "retry-after": "3600" }).end();
  gone.answer = (reply) => reply.writeHead(410).end("the receiver's own words");
  endless.answer = (reply) => reply.write("a body with no end");
  await client.publish(weights(), "llama");

  const [event] = await received(flaky, 1);
  expect(flaky.attempts.map(({ headers }) => headers["webhook-id"])).toEqual([event.id, event.id]);
  expect(hanging.attempts.map(({ reply }) => reply.closed)).toEqual([false]);
  expect(endless.attempts.map(({ reply }) => reply.closed)).toEqual([true]);
  expect(await client.webhookFailures(endless.id)).toEqual([]);
  const [redirected] = await client.webhookFailures(moved.id);
  expect([redirected.problem, elsewhere.attempts]).toEqual(["It answered 307, and redirects are not followed.", []]);
  expect(Date.parse(redirected.nextAt) - Date.parse(redirected.triedAt)).toBe(3600_000);
  expect(await service.cli.json(["webhook", "failures", gone.id], asKey)).toEqual([
    { webhook: gone.id, event, attempts: 1, problem: "It answered 410.", triedAt: expect.any(String) },
  ]);
  expect(await client.listWebhooks()).toContainEqual(expect.objectContaining({ id: gone.id, pending: 0, failed: 1 }));

  gone.answer = (reply) => reply.end();
  await expect(client.retryWebhook(gone.id, { event: "evt_1" })).rejects.toMatchObject({ code: "not_found" });
  expect(await client.retryWebhook(gone.id, { event: event.id })).toEqual({ deliveries: 1 });
  expect(await received(gone, 1)).toEqual([event]);
  await until("it is off the list", async () => (await client.webhookFailures(gone.id)).length === 0);
});

test("the retries take about a day, and then end", () => {
  const pauses = range(1, 100).map((attempts) => pauseAfter(attempts, { problem: "" }));
  expect(pauses.indexOf(undefined)).toBe(20);
  const hours = sum(pauses.slice(0, 20), (ms) => ms) / 3600_000;
  expect([hours > 16, hours < 33]).toEqual([true, true]);
});

test("a URL's credentials reach the receiver, and nobody else learns them or the secret", async () => {
  const { client, keyWith } = await newAccount();
  const urlOf = (url) => `${url.replace("//", "//user:hush%40word@")}/hush-path?token=hush-query`;
  const receiver = await subscribe(client, { events: ["tag.moved"], urlOf });
  receiver.answer = (reply) => reply.destroy();
  await client.publish(weights(), "llama");
  await until("it has failed", async () => (await client.webhookFailures()).length > 0);
  const [{ path, headers }] = receiver.attempts;
  expect([path, headers.authorization]).toEqual(["/hush-path?token=hush-query", `Basic ${btoa("user:hush@word")}`]);

  expect(await client.listWebhooks()).toMatchObject([{ url: `${receiver.url}/hush-path` }]);
  const reader = service.clientWith(await keyWith({ role: "read" }));
  const told = [await reader.listWebhooks(), await reader.webhookFailures()];
  for (const url of [urlOf(receiver.url).replace("http", "ftp"), urlOf(receiver.url).replace("%40", "%"), "hush"])
    told.push(await client.addWebhook(url).then(expect.unreachable, ({ message }) => message));
  told.push(await client.deleteWebhook(urlOf(receiver.url)).catch(({ message }) => message));
  for (const table of ["audit_log", "webhooks", "deliveries", "jobs"])
    told.push(await service.rows(sql.raw(`table ${table}`)));
  const text = JSON.stringify([told, service.logs]);
  expect([text.includes("hush"), text.includes(receiver.secret.slice(6))]).toEqual([false, false]);
  await expect(client.addWebhook(receiver.url, { events: ["tag.move"] })).rejects.toMatchObject({
    hint: expect.stringContaining("tag.moved"),
  });
});

test("a follower ends when its reader has gone", async () => {
  const { client, asKey } = await newAccount();
  await client.publish(weights(), "llama");
  const follower = service.cli.start(["events", "--follow"], asKey);
  follower.child.stdout.destroy();
  expect((await follower.finished).code).toBe(0);
});

test("old events are forgotten, and a cursor that has missed some is told so", async () => {
  const { client, account, key } = await newAccount();
  await client.publish(weights(), "llama");
  for (const tag of ["a", "b", "c"]) await client.tag("llama", tag);
  const ids = (await eventsOf(client)).map(({ id }) => id);
  const { body: page } = await service.call("GET", `/events?limit=2&cursor=${ids[0]}`, undefined, key);
  expect([page.items.length, page.cursor, page.position]).toEqual([2, ids[2], ids[2]]);

  const isOurs = sql`account_id = (select id from accounts where name = ${account})`;
  await service.rows(
    sql`update events set at = at - interval '31 days' where ${isOurs} and 'evt_' || position <= ${ids[2]}`,
  );
  await service.client.collect();
  expect(await service.rows(sql`select type from events where ${isOurs}`)).toHaveLength(3);
  for (const after of [undefined, ids[2]])
    expect((await eventsOf(client, { after })).map(({ id }) => id)).toEqual(ids.slice(3));
  await expect(eventsOf(client, { after: ids[1] })).rejects.toMatchObject({ code: "gone" });
});
