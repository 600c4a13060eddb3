// Postgres or the global store is away for some seconds, processes start meanwhile, and so do workers.

import { KEY_CACHE_MS } from "../../protocol/keys.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { NewKey } from "../../protocol/wire/accounts.ts";
import { until } from "../support/processes.ts";
import type { Actor } from "./actor.ts";
import { KEY, type Member } from "./cluster.ts";
import { checkIsRefused, pullCold, startByEveryRoute } from "./cold-starts.ts";
import { freezePostgres } from "./kills.ts";
import { objectsIn } from "./leaks.ts";
import { acknowledging, Register, Violation } from "./ledger.ts";
import { checkStatus, deploy, publish, versionIn } from "./model-operations.ts";
import type { Stage } from "./stage.ts";

/** How long workers go on starting, once every process has had time to forget what it knew. */
const WATCHED_MS = 1500;

function untilWarm(actor: Actor): Promise<unknown> {
  return until(`${actor.own.name} is warm`, async () => {
    const { next, regions } = await checkStatus(actor, actor.own);
    return !next && regions.every(({ live }) => live.warm);
  });
}

/** Serves a new release to a new key. Then, at the last moment before an outage, it takes both back. Gives the key. */
async function takeBack({ warmActor: actor, cluster }: Stage): Promise<NewKey> {
  const { own, client, dice } = actor;
  await untilWarm(actor);
  const { live: good } = await client.status(own.name);
  await publish(actor);
  await deploy(actor);
  await untilWarm(actor);
  const key = await client.createKey({ name: `leaked-${dice.unique()}`, role: "worker", endpoint: own.name });
  for (const api of cluster.apis) await startByEveryRoute({ actor, of: own, api, key });
  own.keys.push({ ...key, state: new Register<"works" | "is refused">(`The key ${key.name}`, "is refused") });
  const writes = [own.live, own.wanted].map((register) => register.write(versionIn(good)));
  await Promise.all([
    acknowledging(writes, () => client.rollback(own.name, { to: good.id })),
    client.revokeKey(key.id),
  ]);
  return key;
}

async function restart(member: Member): Promise<void> {
  await member.end("SIGKILL");
  await member.start();
}

async function checkWriteIsPutOff({ url, name }: Member): Promise<void> {
  const headers = { authorization: `Bearer ${KEY}`, "content-type": "application/json" };
  const body = JSON.stringify({ name: "during-an-outage", role: "read" });
  const reply = await fetch(`${url}/v1/keys`, { method: "POST", headers, body });
  if (reply.status !== 503 || !reply.headers.has("retry-after"))
    throw new Violation(`Without Postgres, ${name} answered a write with ${reply.status}: ${await reply.text()}`);
}

async function startWorkers({ cluster, warmActor: actor, everybody, seen }: Stage, revoked: NewKey): Promise<void> {
  for (const api of cluster.apis) {
    const start = { actor, of: actor.own, api, key: actor.own.worker };
    const others = everybody.map((of) => pullCold({ ...start, of, key: of.worker }));
    const pulls = await Promise.all([startByEveryRoute(start), ...others]);
    if (!pulls.every(({ degraded }) => degraded)) throw new Violation(`${api.name} did not say that it is degraded.`);
    seen.degradedStarts += pulls.length;
    await checkIsRefused({ ...start, key: revoked });
    seen.revokedKeysRefused++;
    await checkWriteIsPutOff(api);
  }
}

/** `takeAway` gives the function that brings Postgres back. */
async function withoutPostgres(stage: Stage, takeAway: () => Promise<() => unknown>): Promise<void> {
  const { cluster, dice, warmActor: actor } = stage;
  const revoked = await takeBack(stage);
  const bringBack = await takeAway();
  const [renewed, old] = dice.shuffled(cluster.apis) as [Member, Member];
  // A runner has nothing to do without the database, so it need only be running once that is back.
  const runnerIsUp = Promise.allSettled([restart(dice.pick(cluster.runners))]);
  try {
    const first = startByEveryRoute({ actor, of: actor.own, api: old, key: actor.own.worker });
    await Promise.all([first, restart(renewed), sleep(KEY_CACHE_MS)]);
    // A deletion that was under way when the outage began has ended by now.
    const before = await objectsIn(cluster);
    const endsAt = performance.now() + WATCHED_MS;
    do await startWorkers(stage, revoked);
    while (performance.now() < endsAt);
    const after = new Set(await objectsIn(cluster));
    const vanished = before.filter((object) => !after.has(object));
    if (vanished.length > 0) throw new Violation(`While Postgres was away, these were deleted: ${vanished}.`);
  } finally {
    await bringBack();
    for (const end of await runnerIsUp) if (end.status === "rejected") cluster.violate(String(end.reason));
  }
}

export function postgresStopped(stage: Stage): Promise<void> {
  const postgres = stage.cluster.member("postgres");
  return withoutPostgres(stage, async () => {
    await postgres.end("SIGINT");
    return () => postgres.start();
  });
}

export function postgresSilent(stage: Stage): Promise<void> {
  return withoutPostgres(stage, () => freezePostgres(stage.cluster));
}

export async function globalStoreDown({ cluster, dice, warmActor: actor, seen }: Stage): Promise<void> {
  const store = cluster.member("global-store");
  await untilWarm(actor);
  await store.end("SIGKILL");
  await Promise.all([restart(dice.pick(cluster.apis)), restart(dice.pick(cluster.runners))]);
  const endsAt = performance.now() + WATCHED_MS;
  do {
    for (const api of cluster.apis) {
      await startByEveryRoute({ actor, of: actor.own, api, key: actor.own.worker });
      seen.startsWithoutGlobalStore++;
    }
  } while (performance.now() < endsAt);
  await store.start();
}
