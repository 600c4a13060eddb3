import { resolve } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { sum } from "../../protocol/quantities.ts";
import { toExposition } from "../../server/core/reporting/prometheus.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { hasServers } from "../support/available.ts";
import { cliWith } from "../support/cli.ts";
import { serve, wranglerDev } from "../support/deployments.ts";
import { folderWith, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { launch, until } from "../support/processes.ts";
import { query } from "../support/servers.ts";
import { callApi } from "../support/service.ts";

const METRICS_KEY = "a-key-for-the-scraper-and-no-more";
const SIZE = 3000;

async function parsed(input) {
  const script = resolve("test/clients/with_prometheus.py");
  const { stdout, stderr } = await launch(`${PYTHON_ENVIRONMENTS.clients}/bin/python`, [script], { input }).finished;
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}

test("any text survives as a label", async () => {
  const labels = { volume: 'a"} 1\nup{b="\\n\\', region: "模型" };
  const text = toExposition([{ name: "size", type: "gauge", help: "A size.", samples: [{ labels, value: 2 ** 70 }] }]);
  expect(await parsed(text)).toEqual([{ type: "gauge", name: "size", labels, value: 2 ** 70 }]);
});

async function onWorkerd(installation) {
  await cliWith(installation.environment).json(["migrate"]);
  return wranglerDev(installation);
}

const RUNTIMES = [
  ["Node", ({ config, environment, port }) => serve(["--config", config], environment, port)],
  ["workerd", onWorkerd],
];

describe.each(hasServers ? RUNTIMES : [])("on %s", (_, start) => {
  let installation;
  let service;
  let client;
  const get = (key) => fetch(`${service.url}/metrics`, { headers: key && { authorization: `Bearer ${key}` } });

  /** Gives the function that adds up a metric's series with these labels. */
  async function scrape() {
    const samples = await parsed(await (await get(METRICS_KEY)).text());
    expect(samples.filter(({ type }) => type === "unknown")).toEqual([]);
    expect(new Set(samples.map(({ name, labels }) => JSON.stringify([name, labels]))).size).toBe(samples.length);
    return (name, labels = {}) => {
      const found = samples.filter(
        (sample) =>
          sample.name === `warmstart_${name}` && Object.keys(labels).every((key) => sample.labels[key] === labels[key]),
      );
      return found.length === 0 ? undefined : sum(found, ({ value }) => value);
    };
  }

  function scrapeWhen(what, holds) {
    return until(what, async () => {
      const metric = await scrape();
      return (await holds(metric)) && metric;
    });
  }

  beforeAll(async () => {
    installation = await createInstallation({ regions: ["eu-1"] });
    installation.environment.WARMSTART_METRICS_KEY = METRICS_KEY;
    service = await start(installation);
    client = new Warmstart({ url: service.url, key: OPERATOR_KEY, environment: {} });
    await client.publish(folderWith({ weights: "w".repeat(SIZE) }), "llama");
  });

  afterAll(async () => {
    await service?.stop();
    installation.stop();
  });

  test("the metrics key and the operator's open /metrics, and the first opens nothing else", async () => {
    const { key } = await client.createKey({ name: "writer", role: "write" });
    const replies = await Promise.all([METRICS_KEY, OPERATOR_KEY, key, "wrong", undefined].map(get));
    expect(replies.map(({ status }) => status)).toEqual([200, 200, 403, 401, 401]);
    expect(replies[0].headers.get("content-type")).toContain("text/plain; version=0.0.4");
    expect((await callApi(service.url, METRICS_KEY, "GET", "/models")).status).toBe(401);
    expect((await scrape())("requests_total", { surface: "api", status: "401" })).toBe(1);
  });

  test("a miss, a stuck fill and then a hit each show", async () => {
    const proxy = installation.proxies["eu-1"];
    const plan = () => callApi(service.url, OPERATOR_KEY, "POST", "/endpoints/chat/resolve", { region: "eu-1" });
    proxy.rule = ({ url }) => !url.includes("list-type") && { status: 403 };
    await client.deploy("chat", { models: ["llama"], regions: ["eu-1"], volumeSize: 1e10, lazy: true });
    // Asked again each time, since these counters start anew at midnight.
    const cold = await scrapeWhen(
      "a miss is counted",
      async (metric) => metric("miss_bytes_total") > 0 || !(await plan()),
    );
    expect(cold("planned_bytes_total", { source: "global" })).toBe(cold("miss_bytes_total", { region: "eu-1" }));
    expect(cold("miss_bytes_total") % SIZE).toBe(0);
    expect(cold("hit_bytes_total")).toBe(0);
    const stuck = await scrapeWhen("the fill is stuck", (metric) => metric("jobs_stuck", { kind: "fill" }) === 1);
    expect(stuck("job_age_seconds", { kind: "fill" })).toBeGreaterThan(1);
    proxy.reset();
    const { release } = await client.deploy("chat", { lazy: false });
    await client.wait({ endpoint: "chat", release });
    const warm = await scrapeWhen(
      "a hit is counted",
      async (metric) => metric("hit_bytes_total") > 0 || !(await plan()),
    );
    expect(warm("planned_bytes_total", { source: "network" })).toBe(warm("hit_bytes_total"));
    const volume = { account: "default", region: "eu-1" };
    expect(["size", "used", "kept"].map((part) => warm(`volume_${part}_bytes`, volume))).toEqual([1e10, SIZE, SIZE]);
    expect([warm("store_used_bytes"), warm("store_up"), warm("database_up")]).toEqual([2 * SIZE, 2, 1]);
  });

  test("each resolve that succeeds is in the histogram", async () => {
    const before = (await scrape())("resolve_duration_seconds_count");
    for (const name of ["llama", "llama", "absent"])
      await callApi(service.url, OPERATOR_KEY, "POST", `/models/${name}/resolve`, {});
    const metric = await scrape();
    expect(metric("resolve_duration_seconds_count")).toBe(before + 2);
    expect(metric("resolve_duration_seconds_bucket", { le: "+Inf" })).toBe(before + 2);
    expect(metric("resolve_duration_seconds_bucket", { le: "10" })).toBeGreaterThan(0);
    expect(metric("resolve_duration_seconds_sum")).toBeGreaterThan(0);
  });

  test("workers' reports give the bytes by source, and those on the wire", async () => {
    const { release } = await client.deploy("chat", {});
    const report = { release, seconds: 2, sources: { disk: 5, network: 7, global: 0, external: 0 }, bytesOnWire: 4 };
    const headers = { authorization: `Bearer ${OPERATOR_KEY}` };
    await fetch(`${service.url}/v1/endpoints/chat/reports`, { method: "POST", headers, body: JSON.stringify(report) });
    const metric = await scrapeWhen("it is counted", (metric) => metric("recent_pulls", { outcome: "ok" }) === 1);
    expect(["disk", "network", "global"].map((source) => metric("recent_pull_bytes", { source }))).toEqual([5, 7, 0]);
    expect(metric("recent_pull_wire_bytes")).toBe(4);
  });

  test("when the database fails a scrape says so, and still has the process's metrics", async () => {
    const rename = (from, to) => query(installation.environment.DATABASE_URL, `alter table ${from} rename to ${to}`);
    await rename("volume_totals", "away");
    const metric = await scrape().finally(() => rename("away", "volume_totals"));
    expect([metric("database_up"), metric("store_up")]).toEqual([0, undefined]);
    expect(metric("requests_total")).toBeGreaterThan(0);
  });

  test("a copy that gives wrong bytes is counted", async () => {
    expect((await scrape())("bad_copies")).toBe(0);
    const proxy = installation.proxies["eu-1"];
    proxy.rule = ({ method, path }) => method === "GET" && path.includes("/blobs/") && { flipAt: 0 };
    await client.pull(scratch(), { endpoint: "chat", region: "eu-1" });
    await scrapeWhen("it is bad", (metric) => metric("bad_copies", { store: "eu-1", state: "deleting" }) > 0);
  });
});
