// What cold starts cost the service and Postgres, at the rate that docs/reference/capacity.md plans for.

import { readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { request } from "node:http";
import { range } from "../../protocol/batches.ts";
import { blockCount } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import type { PullReport } from "../../protocol/wire/monitoring.ts";
import { createBucket, query } from "../../test/support/servers.ts";
import { atMost } from "./measure.ts";
import type { Case, Rig, Service } from "./rig.ts";

const FLEET = { startsPerMinute: 10_000, regions: 30, endpoints: 40, shards: 18, modelBytes: 16e9 };
const WARM_UP_MS = 5000;
const LOAD_MS = 30_000;
const MS_PER_TICK = 10;
const REGIONS = range(0, FLEET.regions).map((region) => `r-${region}`);

export interface Endpoint {
  name: string;
  key: string;
  release: string;
}

/** Every endpoint is warm in every region. */
export async function deployFleet(rig: Rig, { client }: Service, regions = REGIONS): Promise<Endpoint[]> {
  await client.publish(await rig.writeModel("model", { mib: FLEET.shards, shards: FLEET.shards }), "model");
  const endpoints: Endpoint[] = [];
  for (const name of range(0, FLEET.endpoints).map((endpoint) => `e-${endpoint}`)) {
    const { release } = await client.deploy(name, { models: ["model"], regions, volumeSize: 100e9 });
    await client.wait({ endpoint: name, release });
    const { key } = await client.createKey({ name, role: "worker", endpoint: name });
    endpoints.push({ name, key, release });
  }
  return endpoints;
}

/** A resolve reads rows and no object, so the rows alone are given a real model's size and sums. */
export async function enlargeShards(database: string): Promise<void> {
  const size = Math.round(FLEET.modelBytes / FLEET.shards);
  const sums = `select string_agg(sha256((blobs.id || '-' || n)::bytea), '') from generate_series(1, ${blockCount(size)}) n`;
  const changes = `size = ${size}, block_sums = substr((${sums}), 1, ${4 * blockCount(size)})`;
  await query(database, `update blobs set ${changes} where size > 500000; analyze`);
}

/** On a connection of its own, as a new worker has. Gives the bytes of the answer. */
function post(url: string, key: string, body: unknown): Promise<number> {
  return new Promise((resolve, reject) => {
    const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
    const sent = request(url, { method: "POST", agent: false, headers }, (answer) => {
      let bytes = 0;
      answer.on("data", (data: Buffer) => {
        bytes += data.length;
      });
      answer.on("end", () => ((answer.statusCode ?? 0) < 300 ? resolve(bytes) : reject(answer.statusCode)));
    });
    sent.on("error", reject).end(JSON.stringify(body));
  });
}

interface Start {
  ms: number;
  planBytes: number;
}

async function coldStart(url: string, { name, key, release }: Endpoint, region: string): Promise<Start> {
  const startedAt = performance.now();
  const planBytes = await post(`${url}/v1/endpoints/${name}/resolve`, key, { region });
  const ms = performance.now() - startedAt;
  const sources = { disk: 0, network: FLEET.modelBytes, global: 0, external: 0 };
  const report: PullReport = { release, region, seconds: 5 + (ms % 20), sources };
  await post(`${url}/v1/endpoints/${name}/reports`, key, report);
  return { ms, planBytes };
}

/** Starts begin by the clock, however slow the answers are. Those close in time differ in endpoint or region. */
export async function coldStarts(
  url: string,
  endpoints: Endpoint[],
  forMs: number,
  { regions, startsPerMinute } = { regions: REGIONS, startsPerMinute: FLEET.startsPerMinute },
): Promise<(Start | undefined)[]> {
  const [startedAt, apartMs] = [performance.now(), 60_000 / startsPerMinute];
  const starts: Promise<Start | undefined>[] = [];
  for (const nth of range(0, Math.round(forMs / apartMs))) {
    const waitMs = startedAt + nth * apartMs - performance.now();
    if (waitMs > 0) await sleep(waitMs);
    const round = Math.floor(nth / endpoints.length);
    const [endpoint, region] = [endpoints[nth % endpoints.length], regions[(nth + round) % regions.length]];
    if (endpoint && region) starts.push(coldStart(url, endpoint, region).catch(() => undefined));
  }
  return Promise.all(starts);
}

/** The processor time that a process and its children have used so far. Linux only: it reads /proc. */
export function processorMs(pid: number): number {
  let ticks = 0;
  for (const each of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const text = readFileSync(`/proc/${each}/stat`, "utf8");
      // The second field is the program's name, which may hold anything.
      const [, parent, ...rest] = text.slice(text.lastIndexOf(")") + 2).split(" ");
      // User and system time, and the same of the children that have ended.
      if ([each, parent].includes(String(pid))) ticks += sum(rest.slice(9, 13), Number);
    } catch {
      // That process has just ended.
    }
  }
  return ticks * MS_PER_TICK;
}

export const coldStartsOfAFleet: Case = async (rig) => {
  const bucket = await createBucket(rig.minio);
  const regional = REGIONS.map((region) => [region, { ...rig.storeAt(`${bucket}/${region}`), region }]);
  const stores = { global: rig.storeAt(`${bucket}/global`), ...Object.fromEntries(regional) };
  const environment = await rig.newEnvironment();
  const database = environment.DATABASE_URL ?? "";
  const withJobs = await rig.serveStores(stores, environment);
  const endpoints = await deployFleet(rig, withJobs);
  await withJobs.process.stop();
  await enlargeShards(database);

  const { url, process: server } = await rig.serveStores(stores, environment, "--no-jobs");
  const postmaster = Number.parseInt(await readFile(rig.path("postgres/data/postmaster.pid"), "utf8"), 10);
  const used = async (): Promise<number[]> => {
    const [written] = await query(database, "select pg_current_wal_insert_lsn() - '0/0' as bytes");
    return [processorMs(server.child.pid ?? 0), processorMs(postmaster), Number(written?.bytes)];
  };
  await coldStarts(url, endpoints, WARM_UP_MS);
  const before = await used();
  const all = await coldStarts(url, endpoints, LOAD_MS);
  const [service = 0, postgres = 0, wal = 0] = (await used()).map((now, at) => (now - (before[at] ?? 0)) / all.length);
  const starts = all.filter((start) => start !== undefined).sort((a, b) => a.ms - b.ms);
  const percentile = (share: number): string => `${starts[Math.floor(share * starts.length)]?.ms.toFixed(1)} ms`;
  const title = `${FLEET.startsPerMinute} cold starts a minute in ${FLEET.regions} regions`;
  return [
    atMost(`${title}: failures`, all.length - starts.length, 0, String),
    { name: "the same, a resolve's median and 99th percentile", result: `${percentile(0.5)} and ${percentile(0.99)}` },
    { name: "the same, the service's processor time for each", result: `${service.toFixed(2)} ms` },
    { name: "the same, Postgres's", result: `${postgres.toFixed(2)} ms` },
    { name: "the same, Postgres's log for each", result: `${(wal / 1000).toFixed(1)} kB` },
    { name: "the same, a plan", result: `${((starts[0]?.planBytes ?? 0) / 1000).toFixed(0)} kB` },
  ];
};
