import { once } from "node:events";
import { resolve } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { cliWith } from "../support/cli.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, fresh, scratch } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { PULLERS } from "../support/pullers.ts";
import { python } from "../support/s3.ts";
import { useService } from "../support/service.ts";
import { safetensors } from "../support/weights.ts";

const SIZE = 200_000;
const service = useService();
const isReport = ({ path }) => path.endsWith("/reports");

/** An endpoint that is warm in eu-1, with a worker's variables. */
async function worker() {
  const weights = safetensors({ w: ["U8", [SIZE], Buffer.from(fresh("w").padEnd(SIZE, "x"))] });
  const model = await service.deployed({ "model.safetensors": weights }, { regions: ["eu-1"] });
  const { key } = await service.client.createKey({ name: model.name, role: "worker", endpoint: model.name });
  const variables = { WARMSTART_URL: service.url, WARMSTART_KEY: key, WARMSTART_REGION: "eu-1" };
  const reported = (pulls) =>
    until(`${pulls} reports are counted`, async () => {
      const found = await service.client.coldStarts({ endpoint: model.name });
      return found.total.count + found.total.failures >= pulls && found;
    });
  return { ...model, size: weights.length, variables, reported };
}

/** Stands before the service, and takes reports without ever answering. */
async function deafProxy(options) {
  const proxy = await FaultProxy.start(service.url, options);
  onTestFinished(() => proxy.stop());
  proxy.rule = (seen) => ({ stall: isReport(seen) });
  return proxy;
}

describe.each(PULLERS)("the %s command", (puller) => {
  test("gets its report to the service although it exits at once, and tells of a failure too", async () => {
    const { dir, size, release, variables, reported } = await worker();
    const cli = cliWith(variables, puller);
    const cache = ["--cache", scratch()];
    const { seconds } = await cli.json(["pull", dir, ...cache]);
    const { total, regions, releases } = await reported(1);
    expect([regions, releases]).toMatchObject([[{ region: "eu-1", count: 1 }], [{ release }]]);
    expect(total.slowestSeconds).toBeGreaterThanOrEqual(seconds);
    await cli.json(["pull", scratch(), ...cache]);
    await cli.fails(["pull", `${dir}/model.safetensors/below`]);
    expect((await reported(3)).total).toMatchObject({
      count: 2,
      failures: 1,
      sources: { disk: size, network: size, global: 0, external: 0 },
    });
  });

  test("exits while its report is unanswered, and sends none when current, offline, turned off or for a model", async () => {
    const { name, dir, variables } = await worker();
    const proxy = await deafProxy();
    const cli = cliWith({ ...variables, WARMSTART_URL: proxy.url }, puller);
    const cache = ["--cache", scratch()];
    await cli.json(["pull", dir, ...cache], { env: { WARMSTART_REPORT: "Off" } });
    await cli.json(["pull", dir, ...cache]);
    await cli.json(["pull", scratch(), "--model", name]);
    proxy.rule = () => ({ status: 503 });
    expect(await cli.json(["pull", scratch(), ...cache])).toMatchObject({ offline: true });
    proxy.rule = (seen) => ({ stall: isReport(seen) });
    await cli.json(["pull", scratch(), "--region", "us-1"]);
    await until("the last pull's report has come", () => isReport(proxy.requests.at(-1)));
    expect(proxy.requests.filter(isReport)).toHaveLength(1);
  });

  test.each([false, true])("reports a pull that outlasts its connection, with TLS: %s", async (tls) => {
    const { variables } = await worker();
    const proxy = await deafProxy({ tls });
    const cutAndAwaitAnother = () => {
      proxy.server.closeAllConnections();
      return once(proxy.server, tls ? "secureConnection" : "connection");
    };
    // A pull that ends in the moment in which it connects drops its report, so on a busy machine it may take two.
    await until("a report has come", async () => {
      let reconnected;
      service.proxies["eu-1"].onReads(() => ({ before: () => (reconnected ??= cutAndAwaitAnother()) }));
      await cliWith({ ...variables, WARMSTART_URL: proxy.url }, puller).json(["pull", scratch()]);
      return proxy.requests.some(isReport);
    });
  });

  test("succeeds when the service has gone since its resolve", async () => {
    const { dir, source, variables } = await worker();
    const proxy = await deafProxy();
    service.proxies["eu-1"].onReads(() => ({ before: () => proxy.stop() }));
    const { code, stderr } = await cliWith({ ...variables, WARMSTART_URL: proxy.url }, puller).run(["pull", dir]);
    expect([code, /error|Traceback/i.test(stderr)]).toEqual([0, false]);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  });
});

const inPython =
  (scenario, ...args) =>
  (variables) =>
    python("clients", "with_warmstart.py", [scenario, JSON.stringify(args.map((arg) => arg()))], {
      ...cliWith(variables).env,
      PYTHONPATH: resolve("python"),
    });

const CALLS = {
  "TypeScript pull": (environment) => new Warmstart({ environment }).pull(scratch()),
  async "TypeScript tensors"(environment) {
    for await (const { data } of new Warmstart({ environment }).tensors()) expect(data).toHaveLength(SIZE);
  },
  "Python tensors": inPython("values", () => ({})),
  "Python fetch": inPython(
    "fetch",
    () => ["model.safetensors"],
    () => ({ dir: scratch() }),
  ),
};

test.each(Object.keys(CALLS).filter((call) => PULLERS.includes(call.split(" ")[0])))(
  "%s reports its bytes, and returns while its report is unanswered",
  async (call) => {
    const { size, variables, reported } = await worker();
    await CALLS[call](variables);
    expect((await reported(1)).total).toMatchObject({ count: 1, sources: { network: size } });

    const proxy = await deafProxy();
    await CALLS[call]({ ...variables, WARMSTART_URL: proxy.url });
    const { socket } = await until("the report has come", () => proxy.requests.find(isReport));
    // The library in this process has not given up on the answer, so it cannot have waited for that.
    if (call.startsWith("TypeScript")) expect(socket.destroyed).toBe(false);
  },
);
