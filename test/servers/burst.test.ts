import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/warmstart.ts";
import { range } from "../../protocol/batches.ts";
import { serve } from "../support/deployments.ts";
import { folderWith } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { query } from "../support/servers.ts";

const [WORKERS, ENDPOINTS, FILES] = [1000, 8, 10];
const REGIONS = ["eu-1", "us-1", "ap-1"];

/** Every worker has its connection open before any of them asks, and none tries twice. */
async function burst(url, workers) {
  const sockets = workers.map(() => connect(Number(new URL(url).port), "127.0.0.1"));
  await Promise.all(sockets.map((socket) => once(socket, "connect")));
  return Promise.all(
    workers.map(async ({ key, ...body }, at) => {
      const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
      const sent = request(`${url}/v1/endpoints/-/resolve`, {
        method: "POST",
        headers,
        createConnection: () => sockets[at],
      });
      const [reply] = await once(sent.end(JSON.stringify(body)), "response");
      return { status: reply.statusCode, plan: JSON.parse(Buffer.concat(await reply.toArray())) };
    }),
  );
}

test("1,000 workers that resolve at once all get their plans: cold, while the fills run, and warm", {
  timeout: 240_000,
}, async () => {
  const { config, environment } = await createInstallation({ direct: true, regions: REGIONS });
  const service = await serve(["--config", config], environment);
  onTestFinished(() => service.stop());
  const client = new Warmstart({ url: service.url, key: OPERATOR_KEY, environment: {} });
  const endpoints = [];
  for (const name of range(0, ENDPOINTS).map((number) => `chat-${number}`)) {
    // Half of the files are in every model, so the endpoints' misses overlap.
    const files = range(0, FILES).map((file) => [`file-${file}`, `${file % 2 ? name : "base"} ${file}`]);
    await client.publish(folderWith(Object.fromEntries(files)), name);
    const { release } = await client.deploy(name, { models: [name], regions: REGIONS, lazy: true });
    const keys = await Promise.all(
      ["a", "b"].map((fleet) => client.createKey({ name: name + fleet, role: "worker", endpoint: name })),
    );
    endpoints.push({ name, release, keys });
  }
  // Equal requests share their work, so a third of them differ from all the others.
  const workers = range(0, WORKERS).map((at) => ({
    key: endpoints[at % ENDPOINTS].keys[Math.floor(at / ENDPOINTS) % 2].key,
    region: REGIONS[Math.floor(at / 16) % REGIONS.length],
    have: at % 3 === 0 ? `rel-${at}` : undefined,
  }));
  const firstSources = async () => {
    const answers = await burst(service.url, workers);
    expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
    expect(answers.map(({ plan }) => [plan.release, plan.files.length])).toEqual(
      workers.map((_, at) => [endpoints[at % ENDPOINTS].release, FILES]),
    );
    return answers.map(({ plan }) => [...new Set(plan.files.map(({ sources }) => sources[0].region ?? "home"))].join());
  };

  expect(await firstSources()).toContain("home");
  await firstSources();
  for (const { name } of endpoints) await client.wait(await client.warm(name));
  expect(await firstSources()).toEqual(workers.map(({ region }) => region));
  // One for each blob and region, however many workers missed it.
  const replicas = await query(environment.DATABASE_URL, "select id from copies where role = 'replica'");
  expect(replicas).toHaveLength(((ENDPOINTS + 1) * FILES * REGIONS.length) / 2);
  expect((await client.check()).findings).toEqual([]);
});
