import { spawn } from "node:child_process";
import { once } from "node:events";
import { GetObjectCommand } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { inParallel, range } from "../../protocol/batches.ts";
import { has } from "../support/available.ts";
import { BIN, cliWith } from "../support/cli.ts";
import { onWorkerd, serve } from "../support/deployments.ts";
import { folderWith, IN_PARTS, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY, SECRET } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { CREDENTIALS, query } from "../support/servers.ts";

const UUID = /^[0-9a-f-]{36}$/;
const WEIGHTS = "w".repeat(2_000_000);

async function onNode(options, variables) {
  const installation = await createInstallation(options);
  const environment = { ...installation.environment, ...variables };
  return { ...(await serve(["--config", installation.config], environment, installation.port)), installation };
}

function linesOf(service) {
  return (service.output().match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line));
}

function lineWith(service, fields) {
  const matches = (line) => Object.entries(fields).every(([name, value]) => line[name] === value);
  return until(`the log has ${JSON.stringify(fields)}`, () => linesOf(service).find(matches));
}

describe.each([
  ["Node", () => onNode({ regions: [], extraStores: { eu: { region: "eu-1", url: `file://${scratch()}` } } })],
  ["workerd", () => onWorkerd({ regions: ["eu-1"] })],
])("on %s", (runtime, start) => {
  let service;
  let client;
  let access;
  const get = (path, headers) =>
    fetch(service.url + path, { headers: { authorization: `Bearer ${access.key}`, ...headers } });

  beforeAll(async () => {
    service = await start();
    client = new Warmstart({ url: service.url, key: OPERATOR_KEY, environment: {} });
    access = await s3Access({ url: service.url, client });
    await client.publish(folderWith({ weights: WEIGHTS }), "llama");
    const { release } = await client.deploy("chat", { models: ["llama"], regions: ["eu-1"] });
    await client.wait({ endpoint: "chat", release });
  });

  afterAll(async () => {
    await service?.stop();
    service?.installation.stop();
  });

  test.each([
    ["api", "/v1/models", 200],
    ["api", "/v1/models/absent", 404],
    ["hub", "/hub/api/models/llama", 200],
    ["runpod", "/v2/network-volumes", 200],
  ])("a request to the %s surface, %s, has a line with its id, outcome and key", async (surface, path, status) => {
    const requestId = (await get(`${path}?limit=5`)).headers.get("x-request-id");
    expect(requestId).toMatch(UUID);
    expect(await lineWith(service, { requestId })).toEqual({
      time: expect.stringMatching(/Z$/),
      level: "info",
      message: "request",
      requestId,
      surface,
      method: "GET",
      path,
      status,
      ms: expect.any(Number),
      account: "default",
      keyId: access.accessKeyId,
      ...(status === 404 && { code: "not_found" }),
    });
  });

  test("the SDK is given the id of an S3 request, also when it is refused", async () => {
    const { $metadata } = await access.s3.headObject({ Bucket: "global", Key: "absent" }).catch((error) => error);
    expect(await lineWith(service, { requestId: $metadata.requestId })).toMatchObject({
      surface: "s3",
      method: "HEAD",
      path: "/global/absent",
      status: 404,
      code: "NoSuchKey",
      keyId: access.accessKeyId,
    });
  });

  test("unknown keys that arrive together are each refused, and a new key among them is not", async () => {
    const { key } = await client.createKey({ name: "new", role: "read" });
    const keys = range(0, 30).map((nth) => (nth === 20 ? key : `unknown-${nth}`));
    const replies = await Promise.all(keys.map((each) => get("/v1/models", { authorization: `Bearer ${each}` })));
    expect(replies.map(({ status }) => status)).toEqual(keys.map((each) => (each === key ? 200 : 401)));
  });

  test("a sound id is kept, and any other is replaced", async () => {
    const idFor = async (id) => (await get("/v1/models", { "x-request-id": id })).headers.get("x-request-id");
    expect(await idFor("Root=1-abc_9.x")).toBe("Root=1-abc_9.x");
    await lineWith(service, { requestId: "Root=1-abc_9.x" });
    for (const id of ["", 'a"b', "a b", "é", "x".repeat(129), access.key]) expect(await idFor(id)).toMatch(UUID);
  });

  test.each(["TypeScript", ...(has.clients ? ["Python"] : [])])(
    "the %s client's error for a failure of the service names the lines that have the cause",
    async (puller) => {
      const rename = (from, to) =>
        query(service.installation.environment.DATABASE_URL, `alter table ${from} rename to ${to}`);
      await rename("release_versions", "away");
      onTestFinished(() => rename("away", "release_versions"));
      const cli = cliWith({ WARMSTART_URL: service.url, WARMSTART_KEY: OPERATOR_KEY }, puller);
      const [, requestId] = /The request's id is (\S+)\.$/m.exec(
        await cli.fails(["pull", scratch(), "--endpoint", "chat"]),
      );
      const problem = expect.stringContaining("does not exist");
      expect(await lineWith(service, { requestId, level: "error" })).toMatchObject({ problem });
      expect(await lineWith(service, { requestId, level: "warn" })).toMatchObject({ status: 500, problem });
    },
  );

  test("a job's lines name the job", async () => {
    const proxy = service.installation.proxies.global;
    onTestFinished(() => proxy.reset());
    let failures = 1;
    proxy.rule = ({ method, url }) =>
      method === "POST" && url.includes("uploadId") && failures-- > 0 && { status: 403 };
    await client.publish(folderWith({ a: "retried".padEnd(IN_PARTS) }), "retried");
    expect(await lineWith(service, { kind: "verify", level: "warn" })).toMatchObject({
      job: expect.stringMatching(/^check:verify:/),
    });
  });

  test("a reply that fails half way has a line with the request's id", async () => {
    const proxy = service.installation.proxies.global;
    onTestFinished(() => proxy.reset());
    const place = { Bucket: "global", Key: "cut" };
    await access.s3.putObject({ ...place, Body: WEIGHTS });
    // The service resumes from where a read ended.
    proxy.rule = ({ first }) => (first === 0 ? { cutAfter: 1_500_000 } : first > 0 && { status: 403 });
    const reply = await access.s3.getObject(place);
    await expect(bytesOf(reply)).rejects.toThrow();
    await lineWith(service, { requestId: reply.$metadata.requestId, message: "a reply was cut off" });
  });

  test("no secret and no signature reaches the log from any surface", async () => {
    await client.pull(scratch(), { endpoint: "chat", region: "eu-1" });
    const link = await getSignedUrl(access.s3, new GetObjectCommand({ Bucket: "models", Key: "llama/main/weights" }));
    const [{ sources }] = (
      await (
        await fetch(`${service.url}/v1/endpoints/chat/resolve`, {
          method: "POST",
          headers: { authorization: `Bearer ${access.key}` },
          body: '{"region": "eu-1"}',
        })
      ).json()
    ).files;
    const signed = [link, sources[0].url];
    const spoilt = signed.flatMap((url) => [`${url}0`, url.replace("?", "%3F")]);
    for (const url of [...signed, ...spoilt]) await (await fetch(url)).arrayBuffer();
    const misplaced = [`/v1/keys/${access.key}`, `/v1/models/${OPERATOR_KEY}`, `/v1/models?key=${access.key}`];
    for (const path of ["/hub/r/eu-1/llama/resolve/main/weights", ...misplaced]) await (await get(path)).arrayBuffer();
    await get("/v1/models", { "x-request-id": "last" });
    await lineWith(service, { requestId: "last" });

    const lines = linesOf(service);
    const surfaces = ["api", "s3", "hub", "runpod", ...(runtime === "Node" ? ["store"] : [])];
    expect(lines.map(({ surface }) => surface)).toEqual(expect.arrayContaining(surfaces));
    const signatures = signed.map((url) => /signature=([^&]+)/i.exec(url)[1]);
    const secrets = [OPERATOR_KEY, SECRET, access.key, access.secretAccessKey, CREDENTIALS.secretAccessKey];
    // Wrangler prints each request's path too.
    const log = runtime === "Node" ? service.output() : JSON.stringify(lines);
    expect([...secrets, ...signatures].filter((secret) => log.includes(secret))).toEqual([]);
    if (runtime !== "Node") return;
    const { stdout, stderr } = await service.stop();
    expect(stdout.trim().split("\n")).toHaveLength(5);
    expect(
      stderr
        .trim()
        .split("\n")
        .filter((line) => !line.startsWith('{"time"')),
    ).toEqual([]);
  });
});

test("the level leaves out the requests, and a wrong one is refused", async () => {
  const service = await onNode({ direct: true, regions: [] }, { WARMSTART_LOG_LEVEL: "WARN" });
  await fetch(`${service.url}/v1/models`);
  expect((await service.stop()).stderr).toBe("");
  expect(await cliWith({ WARMSTART_LOG_LEVEL: "loud" }).fails(["serve", "--data", scratch()])).toContain(
    "The levels are debug, info, warn, error.",
  );
});

test("a log that nobody reads does not hold up the service, and says what it lost", async () => {
  const { config, environment, port, url } = await createInstallation({ direct: true, regions: [] });
  const child = spawn(process.execPath, [BIN, "serve", "--config", config, "--port", port], { env: environment });
  onTestFinished(() => void child.kill("SIGKILL"));
  await once(child.stdout, "data");
  const headers = { authorization: `Bearer ${OPERATOR_KEY}` };
  const ask = async () => (await fetch(`${url}/v1/models/${"%01".repeat(1200)}`, { headers })).text();
  // Each line has over 7,000 bytes.
  await inParallel(range(0, 800), 8, ask);
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  await until("the loss is logged", () => ask().then(() => log.includes("lines were dropped")));
});
