// What must hold once the traffic and the kills are over. Nothing is restarted or repaired for it.

import { ignoring, messageOf } from "../../protocol/errors.ts";
import { sleep } from "../../protocol/waiting.ts";
import { until } from "../support/processes.ts";
import { query } from "../support/servers.ts";
import { type Actor, operatorOf, VOLUMES } from "./actor.ts";
import { canaryOf, checkSides } from "./canary-operations.ts";
import type { Cluster } from "./cluster.ts";
import { checkObject } from "./file-operations.ts";
import { checkKey } from "./key-operations.ts";
import { findLeaks } from "./leaks.ts";
import { Violation } from "./ledger.ts";
import { checkStatus } from "./model-operations.ts";
import { pairOf } from "./rollback-operations.ts";
import { inTime } from "./traffic.ts";
import { checkForms, checkPull, checkTag, checkVersion } from "./worker-operations.ts";

/** A lease, a job's longest backoff and three deletion waits in a row fit in it. */
const SETTLE_MS = 180_000;
/** How long a process may still accept a key that has been revoked. */
const KEY_MEMORY_MS = 3000;

/** Each selects what the jobs still have to deal with. */
const UNSETTLED = [
  "select 'the job ' || key || ' ' || coalesce(problem, '') from jobs where task not in ('collect', 'delete', 'scrub')",
  "select 'the release ' || id from releases where state = 'warming' and canary_at is null or expires_at is not null and not is_dropped",
  "select 'the deleted version ' || hash from versions where delete_at is not null",
  "select 'the open publish ' || id from uploads where result is null",
  "select 'the stray ' || key from strays",
  "select 'the piece ' || id from pieces",
  "select 'the queued part ' || id from fill_parts",
  "select 'the standby object ' || key from standby_objects where body is not null or delete_at is not null",
  "select 'the loose blob ' || id from blobs where may_be_loose",
  "select 'the ' || state || ' copy ' || id from copies where state <> 'ready'",
  `select 'the unwanted compact copy ' || id from copies c where role = 'compact' and not exists (
    select from release_files f join releases r on r.id = f.release_id join endpoints e on e.id = r.endpoint_id
    where f.blob_id = c.blob_id and r.state = 'live' and e.compact)`,
  `select 'the unwanted delta ' || id from copies c where role = 'delta' and not exists (
    select from release_files f join releases r on r.id = f.release_id where f.blob_id = c.blob_id and not r.is_dropped)`,
].join(" union all ");

async function settle({ databaseUrl }: Cluster): Promise<void> {
  const isSettled = async (): Promise<boolean> => {
    const left = await query(databaseUrl, `select what from (${UNSETTLED}) unsettled(what) limit 5`);
    if (left.length === 0) return true;
    await sleep(250);
    throw new Error(`Left: ${left.map(({ what }) => what).join("; ")}`);
  };
  await until("the jobs have come to rest", isSettled, SETTLE_MS);
}

/** Reads back all that the actor has ever written, deleted things too. */
function checksOf(actor: Actor): (() => Promise<unknown>)[] {
  const { own } = actor;
  return [
    ...own.files.map((file) => () => checkObject(actor, file)),
    ...own.keys.map((key) => () => checkKey(actor, key)),
    ...[...own.versions.values()].map((version) => () => checkVersion(actor, own, version)),
    () => checkTag(actor, own, "main"),
    () => checkTag(actor, own, "stable"),
    () => checkPull(actor, own),
    () => checkForms(actor, own),
    () => checkSides(actor),
    async () => {
      const { next, regions } = await checkStatus(actor, own);
      if (next || !regions.every(({ live }) => live.warm)) throw new Violation(`${own.name} never got warm.`);
    },
  ];
}

/** Gives the number of things that were read back. */
export async function checkAtRest(cluster: Cluster, actors: Actor[]): Promise<{ checked: number; objects: number }> {
  const { violate } = cluster;
  // The one wait that no policy shortens: a publish that was cut off expires after 24 idle hours.
  await query(cluster.databaseUrl, "update uploads set touched_at = touched_at - interval '25 hours'");
  await Promise.all([settle(cluster), sleep(KEY_MEMORY_MS)]);
  const { leaks, objects } = await findLeaks(cluster);
  leaks.forEach(violate);

  const checks = actors.map(checksOf);
  await Promise.all(
    checks.map(async (ofActor) => {
      for (const check of ofActor)
        await inTime(check()).catch((error: unknown) => violate(`At rest: ${messageOf(error)}`));
    }),
  );
  const { findings } = await operatorOf(cluster.member("api-1"), cluster.folder).check({ deep: true });
  for (const { message } of findings) violate(`check --deep: ${message}`);
  return { checked: checks.flat().length, objects };
}

/** Loses the whole database, with no backup. The records alone must bring back all that the ledger has. */
export async function checkRecovered(cluster: Cluster, actors: Actor[]): Promise<void> {
  const processes = [...cluster.apis, ...cluster.runners];
  await Promise.all(processes.map((member) => member.end("SIGKILL")));
  await query(cluster.databaseUrl, "drop schema public, drizzle cascade; create schema public");
  await cluster.command("recover", "--delete-strays");
  await Promise.all(processes.map((member) => member.start()));
  await checkAtRest(cluster, actors);
}

/** A copy that a stray row holds on to looks sound. It shows once its users have deleted all that they have. */
export async function checkEmptied(cluster: Cluster, actors: Actor[]): Promise<void> {
  const client = operatorOf(cluster.member("api-2"), cluster.folder);
  for (const actor of actors) {
    const { own } = actor;
    await client.deleteEndpoint(pairOf(actor)).catch(ignoring("not_found"));
    await client.deleteEndpoint(canaryOf(actor)).catch(ignoring("not_found"));
    await client.deleteModel(canaryOf(actor)).catch(ignoring("not_found"));
    await client.deleteEndpoint(own.name);
    await client.deleteModel(own.name);
  }
  for (const volume of VOLUMES) {
    if ((await client.list(`vol://${volume}`)).length > 0) await client.remove(`vol://${volume}`, { recursive: true });
  }
  await settle(cluster);
  const { leaks, objects } = await findLeaks(cluster);
  leaks.forEach(cluster.violate);
  if (objects > 0) cluster.violate(`With everything deleted, the stores still hold ${objects} objects.`);
}

/** A process that a kill of another has left stuck would not. */
export async function checkShutdown({ apis, runners, violate }: Cluster): Promise<void> {
  for (const member of [...apis, ...runners]) {
    const code = await inTime(member.end("SIGTERM"));
    if (code !== 0) violate(`On SIGTERM, ${member.name} ended with ${code}.`);
  }
}
