import { afterAll, afterEach, beforeAll, onTestFinished } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { rows } from "../../server/core/database.ts";
import { nodeBudget, start } from "../../server/runtimes/node/start.ts";
import { Runner } from "../../workers/runner/runner.ts";
import { cliWith } from "./cli.ts";
import { folderWith, fresh, scratch } from "./files.ts";
import { createInstallation, OPERATOR_KEY } from "./installation.ts";
import { until } from "./processes.ts";
import { pullBy } from "./pullers.ts";

/** Calls the API as a script would, and gives the status with the parsed body. */
export async function callApi(url, key, method, path, body) {
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(`${url}/v1${path}`, { method, headers, body: body && JSON.stringify(body) });
  return { status: response.status, headers: response.headers, body: await response.json() };
}

/** Starts a service in this process, on a new installation unless one is given. */
export async function startService({ jobs = true, puller, installation: given, ...options } = {}) {
  const installation = given ?? (await createInstallation({ migrated: true, ...options }));
  const logs = [];
  const log = (level, message, fields) => logs.push({ level, message, ...fields });
  const started = await start({ ...installation, listen: { host: "127.0.0.1", port: installation.port }, jobs, log });
  let stopped;
  const { url } = installation;
  const clientWith = (key) => new Warmstart({ url, key, environment: { HOME: installation.data } });
  const client = clientWith(OPERATOR_KEY);
  const cli = cliWith({ WARMSTART_URL: url, WARMSTART_KEY: OPERATOR_KEY }, puller);
  if (puller === "Python") client.pull = pullBy(cli);
  return {
    ...installation,
    installation,
    ctx: started.ctx,
    logs,
    client,
    clientWith,
    cli,
    call: (method, path, body, key = OPERATOR_KEY) => callApi(url, key, method, path, body),
    rows: (query) => rows(started.ctx.db, query),

    /** Publishes files as a new model, deploys it under the same name, and waits for that. */
    async deployed(files, request = {}) {
      const name = fresh("model");
      const source = folderWith(files);
      const { version } = await client.publish(source, name);
      const { release } = await client.deploy(name, { models: [name], ...request });
      await client.wait({ endpoint: name, release });
      for (const proxy of Object.values(installation.proxies)) proxy.reset();
      return { name, source, version, release, dir: scratch() };
    },

    /** Runs the jobs for as long as `work` takes, in a service that was started without them. */
    async withJobs(work, budget = nodeBudget()) {
      const runner = new Runner(started.ctx, { budget, reachable: () => [...started.ctx.stores.keys()] });
      const running = runner.run();
      return work().finally(() => {
        runner.stop();
        return running;
      });
    },

    /** How every integration test ends: with the faults over, the jobs must reach a state that `check` accepts. */
    async settle() {
      for (const proxy of Object.values(installation.proxies)) proxy.reset();
      const isSound = () =>
        until(
          "check passes",
          async () => {
            const { findings } = await client.check();
            if (findings.length > 0) throw new Error(JSON.stringify(findings));
            return true;
          },
          30_000,
        );
      await (jobs ? isSound() : this.withJobs(isSound));
    },

    /** A test may stop it before its cleanup does. */
    stop() {
      stopped ??= started.stop().then(() => installation.stop());
      return stopped;
    },
  };
}

/** One service for the tests of a file or a `describe`. Its fields are set once the tests begin. */
export function useService(options) {
  const service = {};
  beforeAll(async () => {
    Object.assign(service, await startService(options));
  });
  afterEach(() => service.settle());
  afterAll(() => service.stop?.());
  return service;
}

/** A service for one test alone. */
export async function ownService(options) {
  const service = await startService(options);
  onTestFinished(() => service.settle().finally(service.stop), 60_000);
  return service;
}
