// deploy/nginx.conf, with a real nginx that ends TLS, before a service with directory stores.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, inject, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { contentsOf, folderWith, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { freePort, launch, ready, succeed, until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { requireProgram } from "../support/servers.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true, directories: true });
const FILES = { "a b+c%20é#模型=&.txt": "odd", "big.bin": seeded("big", 17 * MIB + 1) };

let folder;
let nginx;
let front;
let source;

beforeAll(async () => {
  folder = scratch();
  const [port, { tls }] = [await freePort(), inject("shared")];
  // Nothing listens at the second upstream, as during a restart.
  const site = readFileSync("deploy/nginx.conf", "utf8")
    .replace("127.0.0.1:8787", `127.0.0.1:${service.port}`)
    .replace("127.0.0.1:8788", `127.0.0.1:${await freePort()}`)
    .replace("listen 443", `listen 127.0.0.1:${port}`)
    .replaceAll(/\/etc\/warmstart|\/var\/log\/nginx/g, folder);
  mkdirSync(join(folder, "temp"));
  const temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${folder}/temp;`);
  const main = `user root; daemon off; master_process off; pid ${folder}/pid; error_log stderr; events {}`;
  writeFileSync(join(folder, "nginx.conf"), `${main} http { access_log off; ${temp.join(" ")}\n${site} }`);
  writeFileSync(join(folder, "fullchain.pem"), tls.cert);
  writeFileSync(join(folder, "key.pem"), tls.key);
  nginx = launch(requireProgram("nginx"), ["-e", "stderr", "-c", join(folder, "nginx.conf")]);
  const url = `https://localhost:${port}`;
  await ready(nginx, "nginx answers", async () => (await fetch(`${url}/healthz`)).ok);

  front = { url, client: new Warmstart({ url, key: OPERATOR_KEY, environment: { HOME: folder } }) };
  source = folderWith(FILES);
  await front.client.publish(source, "acme/llama");
  const { release } = await front.client.deploy("chat", { models: ["acme/llama"], regions: ["eu-1"] });
  await front.client.wait({ endpoint: "chat", release });
});
afterAll(() => nginx?.stop());

test("a publish and a pull go through it, by URLs with its scheme, host and port, which its log leaves out", async () => {
  const dir = scratch();
  await front.client.pull(dir, { endpoint: "chat", region: "eu-1" });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  const logged = () => readFileSync(join(folder, "warmstart.log"), "utf8");
  await until("it has logged both", () => /PUT "\/_store\/[\s\S]*GET "\/_store\//.test(logged()));
  expect(logged()).not.toContain("?");
  // The upstream that is down has failed some requests, and an error of nginx would quote each one.
  expect(logged()).toMatch(/ 502, 20\d$/m);
  expect(nginx.output()).not.toContain("request:");
});

test("a worker's report arrives, although the worker leaves without its answer", async () => {
  const reported = async () => (await front.client.coldStarts({ endpoint: "chat", region: "us-1" })).total.count;
  await service.cli.json(["pull", scratch(), "--endpoint", "chat", "--region", "us-1", "--url", front.url]);
  expect(await until("it is counted", reported)).toBe(1);
});

test("S3 signatures hold, with odd keys, large bodies and metadata with underscores", async () => {
  const { s3, env } = await s3Access(front);
  const aws = (...args) =>
    succeed(`${PYTHON_ENVIRONMENTS.clients}/bin/aws`, ["s3", ...args], {
      env: { ...env, AWS_CA_BUNDLE: process.env.NODE_EXTRA_CA_CERTS },
    });
  const back = scratch();
  await aws("sync", source, "s3://global/data");
  await aws("sync", "s3://global/data", back);
  expect(await contentsOf(back)).toEqual(await contentsOf(source));

  const object = { Bucket: "global", Key: "one.bin" };
  const Metadata = { base_model: "x".repeat(2000) };
  await s3.putObject({ ...object, Body: FILES["big.bin"], Metadata, ContentDisposition: "y".repeat(5000) });
  const reply = await s3.getObject(object);
  expect(reply.Metadata).toEqual(Metadata);
  expect((await bytesOf(reply)).equals(FILES["big.bin"])).toBe(true);
});

test("the Hub's routes redirect to it", async () => {
  const { key, env } = await s3Access(front, { role: "read" });
  const reply = await fetch(`${env.HF_ENDPOINT}/acme/llama/resolve/main/big.bin`, {
    headers: { authorization: `Bearer ${key}` },
  });
  expect(reply.url.split("/_store/")[0]).toBe(front.url);
  expect(Buffer.from(await reply.arrayBuffer()).equals(FILES["big.bin"])).toBe(true);
});

test("a follower waits through it, and hears of a switch", async () => {
  await front.client.publish(folderWith({ file: "1" }), "followed");
  const { release } = await front.client.deploy("followed", { models: ["followed"] });
  const updates = front.client.follow(scratch(), { endpoint: "followed" });
  await updates.next();
  await until("it is counted", async () => (await front.client.status("followed")).followers[release]);
  const { rollouts } = await front.client.publish(folderWith({ file: "2" }), "followed");
  expect((await updates.next()).value.release).toBe(rollouts[0].release);
  await updates.return();
});
