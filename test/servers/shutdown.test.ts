import { once } from "node:events";
import { Agent, request } from "node:http";
import { connect } from "node:net";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sleep } from "../../protocol/waiting.ts";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { MIB, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { ownService } from "../support/service.ts";

/** A `serve` process beside a service that runs no jobs. */
async function withProcess() {
  const service = await ownService({ jobs: false, regions: ["eu-1"] });
  const server = await serve(["--no-jobs", "--config", service.config], service.environment);
  onTestFinished(() => server.stop("SIGKILL"));
  return { service, server };
}

/** Holds the first request to a store that matches, until it is let go. */
function hold(proxy, matches) {
  const gate = { isReached: false };
  const opened = new Promise((open) => Object.assign(gate, { open }));
  proxy.rule = (seen) => {
    if (gate.isReached || !matches(seen)) return undefined;
    gate.isReached = true;
    return { before: () => opened };
  };
  return gate;
}

const isPut = ({ method, path }) => method === "PUT" && !/\/(records|standby)\//.test(path);

function isRefused(url) {
  const socket = connect(Number(new URL(url).port), "127.0.0.1");
  return once(socket, "connect")
    .then(
      () => false,
      ({ code }) => code === "ECONNREFUSED",
    )
    .finally(() => socket.destroy());
}

test("on SIGTERM, `serve` takes no new connection, finishes a write, and exits with 0", async () => {
  const { service, server } = await withProcess();
  const { s3, s3With } = await s3Access(service);
  const file = { Bucket: "global", Key: "late" };
  const gate = hold(service.proxies.global, isPut);
  const writing = s3With({ endpoint: server.url }).putObject({ ...file, Body: "sent before the signal" });
  await until("the write is in progress", () => gate.isReached);
  const ended = server.stop();
  await until("new connections are refused", () => isRefused(server.url));
  gate.open();
  await writing;
  expect((await ended).code).toBe(0);
  expect(String(await bytesOf(s3.getObject(file)))).toBe("sent before the signal");
});

test("clients that keep their connections busy get an answer to every request, and each resolve is counted", async () => {
  const { service, server } = await withProcess();
  const { name } = await service.withJobs(() => service.deployed({ weights: "some" }));
  const agent = new Agent({ keepAlive: true });
  const headers = { authorization: `Bearer ${OPERATOR_KEY}`, "content-type": "application/json" };
  const statuses = [];
  const clients = range(0, 8).map(async () => {
    try {
      for (const _ of range(0, 100_000)) {
        const sent = request(`${server.url}/v1/endpoints/${name}/resolve`, { method: "POST", agent, headers }).end(
          "{}",
        );
        const [reply] = await once(sent, "response");
        statuses.push(JSON.parse(Buffer.concat(await reply.toArray())).release && reply.statusCode);
      }
    } catch (error) {
      return error.code;
    }
  });
  await until("they are busy", () => statuses.length > 200);
  expect((await server.stop()).code).toBe(0);
  expect(new Set(await Promise.all(clients))).toEqual(new Set(["ECONNREFUSED"]));
  expect(new Set(statuses)).toEqual(new Set([200]));
  expect(await service.rows(sql`select sum(count)::int from pulls`)).toEqual([{ sum: statuses.length }]);
});

test("a slow reader gets the end of its reply", async () => {
  const { service, server } = await withProcess();
  const { s3, s3With } = await s3Access(service);
  const [file, Body] = [{ Bucket: "global", Key: "large" }, seeded("slowly read", 16 * MIB)];
  await s3.putObject({ ...file, Body });
  const reply = await s3With({ endpoint: server.url }).getObject(file);
  const ended = server.stop();
  const pieces = [];
  for await (const piece of reply.Body) if (pieces.push(piece) % 4 === 0) await sleep(20);
  expect(Buffer.concat(pieces).equals(Body)).toBe(true);
  expect((await ended).code).toBe(0);
});

/** A `work` process in the middle of a fill, whose part the store has not answered. */
async function filling(service) {
  const { name } = await service.withJobs(() => service.deployed({ weights: seeded("fill", MIB) }));
  const gate = hold(service.proxies["eu-1"], isPut);
  const runner = cliWith(service.environment).start(["work", "--config", service.config]);
  onTestFinished(() => runner.stop("SIGKILL"));
  const { release } = await service.client.deploy(name, { regions: ["eu-1"] });
  await until("the fill is in progress", () => gate.isReached);
  return { gate, runner, rollout: { endpoint: name, release } };
}

const LEASED = sql`select key from jobs where lease is not null`;

test("on SIGTERM, `work` finishes its steps, begins no other, and leaves no lease", async () => {
  const service = await ownService({ jobs: false, regions: ["eu-1"] });
  const { gate, runner } = await filling(service);
  const ended = runner.stop();
  await until("it has heard the signal", () => runner.output().includes("stopping"));
  gate.open();
  expect((await ended).code).toBe(0);
  expect(await service.rows(LEASED)).toEqual([]);
  expect(await service.rows(sql`select state from copies where role = 'replica'`)).toEqual([{ state: "checking" }]);
});

test("a store that never answers holds up neither for long: the request is cut, and the job is handed back", async () => {
  const { service, server } = await withProcess();
  const { runner, rollout } = await filling(service);
  const gate = hold(service.proxies.global, isPut);
  const { s3With } = await s3Access(service);
  const writing = s3With({ endpoint: server.url }).putObject({ Bucket: "global", Key: "stuck", Body: "x" });
  await until("the write is in progress", () => gate.isReached);
  const [served, worked] = await Promise.all([server.stop(), runner.stop(), expect(writing).rejects.toThrow()]);
  expect(served).toMatchObject({ code: 0, stderr: expect.stringContaining('"requests":1') });
  expect(worked).toMatchObject({ code: 0, stderr: expect.stringContaining('"steps":1') });
  expect(await service.rows(LEASED)).toEqual([]);
  await service.withJobs(() => service.client.wait(rollout));
});
