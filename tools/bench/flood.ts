// A fleet's cold starts, alone and beside strangers: unknown keys, and connections that stall.

import { readFileSync } from "node:fs";
import { median } from "../../client/library/download/tuning.ts";
import { sum } from "../../protocol/quantities.ts";
import { launch, ready, until } from "../../test/support/processes.ts";
import { createBucket, query } from "../../test/support/servers.ts";
import { coldStarts, deployFleet, enlargeShards, processorMs } from "./fleet.ts";
import { asMib, asPercent, asTimes, atLeast, atMost, race } from "./measure.ts";
import type { Case } from "./rig.ts";

/** The machine also runs Postgres and both kinds of client, so two cores have no room for the `fleet` case's rate. */
const WORKERS = { regions: ["eu-1"], startsPerMinute: 3000 };
const UNKNOWN_KEYS_A_SECOND = (10 * WORKERS.startsPerMinute) / 60;
const STALLED_CONNECTIONS = 2000;
const WARM_UP_MS = 4000;
/** Long enough for stalled connections to be dropped and to come back, and for 2,000 resolves. */
const LOAD_MS = 40_000;

interface Run {
  medianMs: number;
  failures: number;
  statementsASecond: number;
  shareOfCore: number;
  residentBytes: number;
}

/** Linux only. */
function residentBytes(pid: number): number {
  return 1024 * Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
}

export const resolvesInAFlood: Case = async (rig, { runs }) => {
  const bucket = await createBucket(rig.minio);
  const stores = { global: rig.storeAt(`${bucket}/global`), eu: { ...rig.storeAt(`${bucket}/eu`), region: "eu-1" } };
  const environment = await rig.newEnvironment();
  const database = environment.DATABASE_URL ?? "";
  const withJobs = await rig.serveStores(stores, environment);
  const endpoints = await deployFleet(rig, withJobs, WORKERS.regions);
  await withJobs.process.stop();
  await enlargeShards(database);
  const service = await rig.serveStores(stores, environment, "--no-jobs");
  const pid = service.process.child.pid ?? 0;
  // A new process is slow for a while, which would flatter the ratio.
  await coldStarts(service.url, endpoints, WARM_UP_MS, WORKERS);
  // Nearly every statement here is a transaction of its own. Postgres adds them up once a second.
  const statements = async (): Promise<number> => {
    const text = "select xact_commit as count from pg_stat_database where datname = current_database()";
    return Number((await query(database, text))[0]?.count);
  };

  const [alone, flooded]: [Run[], Run[]] = [[], []];
  const percentile99 = async (into: Run[]): Promise<number> => {
    await coldStarts(service.url, endpoints, WARM_UP_MS, WORKERS);
    const before = { statements: await statements(), processorMs: processorMs(pid) };
    const starts = await coldStarts(service.url, endpoints, LOAD_MS, WORKERS);
    const times = starts.flatMap((start) => start?.ms ?? []).sort((a, b) => a - b);
    into.push({
      medianMs: median(times) ?? Number.NaN,
      failures: starts.length - times.length,
      statementsASecond: ((await statements()) - before.statements) / (LOAD_MS / 1000),
      shareOfCore: (processorMs(pid) - before.processorMs) / LOAD_MS,
      residentBytes: residentBytes(pid),
    });
    return times[Math.floor(0.99 * times.length)] ?? Number.NaN;
  };
  const floods: { sent: number; refused: number }[] = [];
  const inAFlood = async (): Promise<number> => {
    const settings = [new URL(service.url).port, UNKNOWN_KEYS_A_SECOND, STALLED_CONNECTIONS].map(String);
    const strangers = launch(process.execPath, [".tools/bench/strangers.js", ...settings]);
    try {
      await ready(strangers, "the flood has begun", async () => strangers.output().includes("flooding"));
      const ms = await percentile99(flooded);
      strangers.child.kill("SIGUSR2");
      floods.push(JSON.parse(await until("the flood has counted", () => /\{.*\}/.exec(strangers.output())?.[0])));
      return ms;
    } finally {
      await strangers.stop();
    }
  };
  const p99 = await race("A resolve's 99th percentile, in ms", runs, {
    alone: () => percentile99(alone),
    "in a flood": inAFlood,
  });

  const both = (figure: keyof Run, format: (value: number) => string): string =>
    [alone, flooded].map((all) => format(median(all.map((run) => run[figure])) ?? 0)).join(" and ");
  const title = `${UNKNOWN_KEYS_A_SECOND} unknown keys a second and ${STALLED_CONNECTIONS} stalled connections`;
  const refused = sum(floods, (flood) => flood.refused) / sum(floods, (flood) => flood.sent);
  return [
    atMost(`${title}: a resolve's 99th percentile, to that alone`, p99("in a flood") / p99("alone"), 2, asTimes),
    atMost(
      "the same, cold starts that failed",
      sum(flooded, (run) => run.failures),
      0,
      String,
    ),
    atLeast("the same, unknown keys that had their refusal by the end", refused, 0.99, asPercent),
    { name: "a resolve's median, alone and in the flood", result: both("medianMs", (ms) => `${ms.toFixed(1)} ms`) },
    { name: "the same, the service's memory", result: both("residentBytes", asMib) },
    { name: "the same, its share of a core", result: both("shareOfCore", asPercent) },
    { name: "the same, statements a second", result: both("statementsASecond", (rate) => rate.toFixed(0)) },
  ];
};
