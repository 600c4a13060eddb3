// Drives the built command and the HTTP API, and nothing else, on each way to run the service.

import { createReadStream, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { writeSampleModel } from "../client/cli/sample-model.ts";
import { hasServers } from "./support/available.ts";
import { cliWith } from "./support/cli.ts";
import { embedded, onNode, onWorkerd } from "./support/deployments.ts";
import { contentsOf, folderWith, MIB, scratch, seeded } from "./support/files.ts";
import { until } from "./support/processes.ts";
import { bytesOf, s3Access } from "./support/s3.ts";
import { callApi } from "./support/service.ts";
import { safetensors } from "./support/weights.ts";

const deployments = [
  ["the embedded default", embedded],
  ...(hasServers
    ? [
        ["Node with Postgres and MinIO", onNode],
        ["workerd with Postgres and MinIO", onWorkerd],
      ]
    : []),
];

describe.each(deployments)("on %s", (_, start) => {
  let service;
  let cli;
  let source;
  let first;
  const api = (method, path, body, key = service.key) => callApi(service.url, key, method, path, body);

  beforeAll(async () => {
    service = await start();
    cli = cliWith({ WARMSTART_URL: service.url, WARMSTART_KEY: service.key });
    source = folderWith({ "docs/a b?#%&=+é模型.md": "odd name", empty: "", "twin-1": "twins", "twin-2": "twins" });
    await writeSampleModel(source, { mib: 24, shards: 2 });
    first = await cli.json(["publish", source, "acme/llama", "--label", "run=42"]);
  });

  afterEach(() => cli.json(["check"]));

  afterAll(async () => {
    await service?.stop();
    expect(service.output()).not.toContain(service.key);
    expect(service.output()).not.toMatch(/signature=|"level":"error"/i);
  });

  test("a publish sends each content once, and nothing when it is repeated", async () => {
    expect(first).toMatchObject({ model: "acme/llama", files: 8, bytesUploaded: first.bytes - "twins".length });
    expect(await cli.json(["publish", source, "acme/llama"])).toMatchObject({
      version: first.version,
      bytesUploaded: 0,
    });
    expect(await cli.json(["publish", source, "copy-of-llama"])).toMatchObject({
      version: first.version,
      bytesUploaded: 0,
    });
  });

  test("a model is pulled byte for byte with no endpoint, and not again", async () => {
    const dir = scratch();
    const pulled = await cli.json(["pull", dir, "--model", "acme/llama", "--verify", "sha256"]);
    expect(pulled).toMatchObject({
      files: 8,
      bytes: first.bytes,
      sources: { global: first.bytesUploaded, network: 0 },
    });
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    const again = await cli.json(["pull", dir, "--model", `acme/llama@${first.version}`]);
    expect(again).toMatchObject({ files: 8, bytesFetched: 0, sources: { disk: first.bytes } });
  });

  test("a warm region serves its workers, and any other reads from the global volume", async () => {
    await cli.json(["deploy", "chat", "--model", "acme/llama", "--regions", "EU-1", "--wait"]);
    expect((await cli.run(["status", "chat"])).stdout).toMatch(/eu-1 +warm 100%/);
    const dir = scratch();
    const near = await cli.json(["pull", dir, "--endpoint", "chat", "--region", "eu-1"]);
    expect(near.sources).toMatchObject({ network: first.bytesUploaded, global: 0 });
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    const far = await cli.json(["pull", scratch(), "--endpoint", "chat", "--region", "us-1"]);
    expect(far.sources).toMatchObject({ network: 0, global: first.bytesUploaded });

    const lost = await cli.run(["pull", scratch(), "--endpoint", "chat"], { env: { RUNPOD_DC_ID: "MARS-1" } });
    expect(lost).toMatchObject({ code: 0, stderr: expect.stringContaining('"MARS-1" is unknown') });
  });

  test("a plan's URLs serve ranges to any HTTP client", async () => {
    await cli.json(["deploy", "plain", "--model", "acme/llama", "--regions", "eu-1", "--wait"]);
    const { body: plan } = await api("POST", "/endpoints/plain/resolve", { region: "eu-1" });
    expect(Date.parse(plan.expiresAt) - Date.now()).toBeGreaterThan(50 * 60_000);
    expect(plan.files.find(({ path }) => path === "empty")).toMatchObject({ size: 0, crc32: "", sources: [] });
    const file = plan.files.find(({ size }) => size > MIB);
    expect(file.sources).toMatchObject([{ kind: "network", region: "eu-1" }, { kind: "global" }]);
    for (const { url } of file.sources) {
      const response = await fetch(url, { headers: { range: "bytes=1000-1999" } });
      expect(response.status).toBe(206);
      expect(Buffer.from(await response.arrayBuffer())).toEqual(
        readFileSync(join(source, file.path)).subarray(1000, 2000),
      );
    }
    const { body: same } = await api("POST", "/endpoints/plain/resolve", { have: plan.release });
    expect(same).toMatchObject({ unchanged: true, files: [] });
    expect((await api("POST", "/endpoints/plain/resolve", { release: "rel-000000000000" })).status).toBe(410);
  });

  test("a lazy endpoint fills the files that are asked for, and no others", async () => {
    await cli.json(["publish", folderWith({ "a.bin": seeded("a", 2 * MIB), "b.bin": seeded("b", MIB) }), "library"]);
    await cli.json(["deploy", "lazy", "--model", "library", "--regions", "us-1", "--lazy", "--wait"]);
    const pull = () => cli.json(["pull", scratch(), "--endpoint", "lazy", "--region", "us-1", "--include", "a.*"]);
    expect((await pull()).bytesFetched).toBe(2 * MIB);
    await until("the miss has been filled", async () => (await pull()).sources.network === 2 * MIB);
    expect((await cli.json(["status", "lazy"])).regions[0].live).toMatchObject({ readyBytes: 2 * MIB, bytes: 3 * MIB });
  });

  test("a followed tag moves the endpoint, and a pull then moves the folder", async () => {
    const dir = folderWith({ "mine.txt": "the worker's own" });
    await cli.json(["publish", folderWith({ "old/gone": "1", same: "same", changed: "1" }), "moving"]);
    await cli.json([
      "deploy",
      "moving",
      "--model",
      "moving",
      "--model",
      "acme/llama=base",
      "--regions",
      "eu-1, us-1",
      "--wait",
    ]);
    const pull = () => cli.json(["pull", dir, "--endpoint", "moving", "--region", "us-1"]);
    const before = await pull();
    const next = folderWith({ same: "same", changed: "22" });
    await cli.json(["publish", next, "moving", "--wait"]);
    const after = await pull();
    expect(after.release).not.toBe(before.release);
    expect(after).toMatchObject({ bytesFetched: 2, sources: { network: 2 } });
    const paths = Object.keys(await contentsOf(dir)).filter((path) => !path.startsWith("base/"));
    expect(paths).toEqual(["changed", "mine.txt", "same"]);
    expect(await contentsOf(join(dir, "base"))).toEqual(await contentsOf(source));
  });

  test("a rollback holds against a retry, and a deleted model can be restored", async () => {
    const old = await cli.json(["publish", folderWith({ a: "old" }), "risky"]);
    const deploy = ["deploy", "risky", "--model", "risky", "--regions", "eu-1", "--wait"];
    const { release } = await cli.json(deploy);
    await cli.json(["publish", folderWith({ a: "new" }), "risky", "--wait"]);
    expect((await cli.run(["rollback", "risky"])).stdout).toMatch(/when they next resolve/);
    expect(await cli.fails(deploy)).toContain("was rolled back from");
    expect(await cli.json(deploy.slice(0, -1))).toMatchObject({ changed: false, release });
    expect(await cli.json(["pull", scratch(), "--endpoint", "risky", "--region", "eu-1"])).toMatchObject({
      release,
      sources: { network: 3 },
    });
    await until("the pull is counted", async () => (await cli.json(["status", "risky"])).recentPulls[release] === 1);
    // Nobody waits for a report, so one may be lost.
    await until("a report is counted", async () => {
      if ((await api("GET", "/cold-starts?endpoint=risky")).body.total.sources.network >= 3) return true;
      await cli.json(["pull", scratch(), "--endpoint", "risky", "--region", "eu-1"]);
    });
    for (const path of ["/overview", "/stuck", "/volumes/global/contents"])
      expect((await api("GET", path)).status).toBe(200);
    expect((await cli.json(["endpoint", "show", "risky"])).releases.map(({ state }) => state)).toEqual([
      "previous",
      "live",
    ]);

    expect(await cli.fails(["model", "delete", `risky@${old.version}`])).toContain(`the live release ${release}`);
    await cli.json(["endpoint", "delete", "risky"]);
    await cli.json(["model", "delete", "risky"]);
    expect(await cli.json(["gc"])).toMatchObject({ versions: 0, unreferenced: { copies: 0 } });
    expect((await cli.json(["model", "restore", "risky"])).tags).toEqual(["main"]);
    expect((await cli.json(["check", "--deep"])).bytesRead).toBeGreaterThan(first.bytes);
  });

  test("files are written to a volume, renamed, published and read back", async () => {
    await cli.json(["volume", "create", "outputs", "--region", "eu-1", "--size", "1GB"]);
    await cli.json(["cp", "-r", source, "vol://outputs/draft"]);
    await cli.json(["mv", "vol://outputs/draft", "vol://outputs/run-1"]);
    expect((await cli.json(["ls", "vol://outputs"])).map(({ path }) => path)).toEqual(["run-1/"]);
    const dir = scratch();
    await cli.json(["cp", "-r", "vol://outputs/run-1", dir]);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    await cli.json(["volume", "create", "archive"]);
    expect(await cli.json(["publish", "vol://outputs/run-1", "snapshot", "--volume", "archive"])).toMatchObject({
      version: first.version,
    });
    expect((await cli.json(["usage"])).total.storedBytes).toBeGreaterThan(2 * first.bytes);
  });

  test("a link gives a file in ranges, until the file is deleted", async () => {
    await cli.json(["cp", join(folderWith({ "a é.html": "<p>page" }), "a é.html"), "vol://global/linked/"]);
    const { url } = await cli.json(["url", "vol://global/linked/a é.html", "--expires", "7d"]);
    const part = await fetch(url, { headers: { range: "bytes=3-" } });
    expect([part.status, part.headers.get("content-type"), await part.text()]).toEqual([206, "text/html", "page"]);
    expect((await fetch(url, { method: "HEAD" })).headers.get("content-length")).toBe("7");
    await cli.json(["rm", "-r", "vol://global/linked"]);
    expect((await fetch(url)).status).toBe(404);
  });

  test("the S3 API and the Hub's protocol serve the same files", async () => {
    const { s3, key, env } = await s3Access({
      url: service.url,
      client: { createKey: async (request) => (await api("POST", "/keys", request)).body },
    });
    const [object, Body] = [{ Bucket: "global", Key: "s3/a b+é" }, seeded("s3", 6 * MIB)];
    await s3.putObject({
      ...object,
      Body: createReadStream(join(folderWith({ f: Body }), "f")),
      ContentEncoding: "gzip",
    });
    const { UploadId } = await s3.createMultipartUpload({ ...object, Key: "s3/parts" });
    const upload = { ...object, Key: "s3/parts", UploadId };
    const { ETag } = await s3.uploadPart({ ...upload, PartNumber: 1, Body });
    await s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts: [{ PartNumber: 1, ETag }] } });
    expect((await s3.headObject(upload)).ContentLength).toBe(Body.length);
    expect((await bytesOf(s3.getObject(object))).equals(Body)).toBe(true);
    await cli.json(["publish", "vol://global/s3", "by-s3"]);
    const ranged = await s3.getObject({ Bucket: "models", Key: "by-s3/main/parts", Range: "bytes=5-9" });
    expect([ranged.ContentLength, await bytesOf(ranged)]).toEqual([5, Body.subarray(5, 10)]);
    const byHub = await fetch(`${env.HF_ENDPOINT}/by-s3/resolve/main/parts`, {
      headers: { authorization: `Bearer ${key}` },
    });
    expect(Buffer.from(await byHub.arrayBuffer()).equals(Body)).toBe(true);
  });

  test("models are listed, shown and tagged", async () => {
    await cli.json(["model", "tag", "acme/llama", "prod"]);
    const listed = await cli.json(["model", "list"]);
    expect(listed.find(({ name }) => name === "acme/llama").tags).toEqual({ main: first.version, prod: first.version });
    expect(await cli.json(["model", "show", "acme/llama:prod"])).toMatchObject({
      version: first.version,
      labels: { run: "42" },
    });
    expect(await cli.fails(["model", "tag", "acme/llama", "prod", "--if-version", "0".repeat(40)])).toContain(
      "was not moved",
    );
    expect(await cli.fails(["model", "show", "acme/lama"])).toContain('Did you mean "acme/llama"?');
  });

  test("a worker key pulls its own endpoint with no flags, and sees nothing else", async () => {
    await cli.json(["deploy", "own", "--model", "acme/llama"]);
    const created = await cli.json(["key", "create", "gpu", "--role", "worker", "--endpoint", "own"]);
    expect(Object.keys(created)).toEqual(expect.arrayContaining(["key", "accessKeyId", "secretAccessKey"]));
    const env = { WARMSTART_KEY: created.key, RUNPOD_ENDPOINT_ID: "not-a-warmstart-name" };
    expect(await cli.json(["pull", scratch()], { env })).toMatchObject({ files: 8 });
    expect((await api("POST", "/endpoints/chat/resolve", {}, created.key)).status).toBe(404);
    expect((await api("GET", "/models", undefined, created.key)).status).toBe(404);
  });

  test("login saves the service and the key for this user alone", async () => {
    const newcomer = cliWith({});
    await newcomer.json(["login", `${service.url}/`], { input: `${service.key}\n` });
    expect(statSync(join(newcomer.env.HOME, ".config/warmstart/login.json")).mode & 0o777).toBe(0o600);
    expect(await newcomer.json(["whoami"])).toMatchObject({ account: "default", role: "operator", url: service.url });
    expect((await newcomer.json(["region", "list"])).map(({ name }) => name)).toEqual(["eu-1", "us-1"]);
  });

  test("errors are problem documents, and the API describes itself", async () => {
    const { status, headers, body } = await api("GET", "/models", undefined, "not-a-key");
    expect([status, headers.get("content-type")]).toEqual([401, "application/problem+json"]);
    expect(body).toMatchObject({
      status: 401,
      code: "unauthorized",
      title: expect.any(String),
      detail: expect.any(String),
    });
    expect((await api("POST", "/endpoints/chat/resolve", { region: 7 })).body.detail).toContain("region");
    const { body: description } = await api("GET", "/openapi.json", undefined, "");
    expect(description.paths["/v1/endpoints/{name}/resolve"].post.responses["200"]).toBeDefined();
  });

  test("a publish sends a changed tensor, and not those that it has shifted", async () => {
    const tensor = (seed, size) => ["U8", [size], seeded(seed, size)];
    const [before, after] = [tensor("before", MIB), tensor("after", 15 * MIB)];
    const publish = (changed) =>
      cli.json(["publish", folderWith({ "model.safetensors": safetensors({ before, changed, after }) }), "shifted"]);
    await publish(tensor("old", MIB));
    const { bytes, bytesUploaded } = await publish(tensor("new", 3 * MIB));
    expect(bytesUploaded).toBe(bytes - 16 * MIB);
  });
});
