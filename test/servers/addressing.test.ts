import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand } from "@aws-sdk/client-s3";
import { stringify } from "smol-toml";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parseConfiguration } from "../../server/core/configuration/parse.ts";
import { bucketUrl } from "../../server/stores/s3-location.ts";
import { cliWith } from "../support/cli.ts";
import { serve, wranglerDev } from "../support/deployments.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { CREDENTIALS, createBucket, s3Client, startMinio } from "../support/servers.ts";
import { ownService } from "../support/service.ts";

const NAMES = { NODE_OPTIONS: `--import=${resolve("test/support/localhost-names.mjs")}` };
const KEY = { AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId, AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey };
const STORE = { url: "s3://weights", access_key_id: "id", secret_access_key: "secret" };
const parsed = (store) => parseConfiguration(stringify({ stores: { origin: { ...STORE, ...store } } }), {});

/** It leads to this machine too, but the edge runtime makes no exception for it. */
const NOT_PLAIN_LOOPBACK = "[::ffff:127.0.0.1]";

let minio;
let proxy;
const at = (host) => proxy.url.replace("127.0.0.1", host);

beforeAll(async () => {
  minio = await startMinio(scratch(), { MINIO_DOMAIN: "s3.localhost,public.localhost" });
  proxy = await FaultProxy.start(minio.url);
  // Like CoreWeave, it takes no path style.
  proxy.rule = ({ headers }) => (headers.host.startsWith("test-") ? undefined : { status: 400 });
});
afterAll(() => Promise.all([proxy?.stop(), minio?.stop()]));

test("a store and an external volume work where only virtual-host style is spoken", async () => {
  const [own, theirs] = [await createBucket(minio.url), await createBucket(minio.url)];
  const { config, tables, environment } = await createInstallation({ direct: true, regions: [] });
  const addresses = { endpoint_url: at("s3.localhost"), public_url: at("public.localhost") };
  const global = { ...tables.stores.global, ...addresses, url: `s3://${own}/top`, addressing: "virtual" };
  writeFileSync(config, stringify({ stores: { global }, policy: { allow_private_buckets: true } }));
  const server = await serve(["--config", config], { ...environment, ...NAMES });
  onTestFinished(() => server.stop());
  const cli = cliWith({ WARMSTART_URL: server.url, WARMSTART_KEY: OPERATOR_KEY, ...NAMES, ...KEY });
  const { checks } = await cli.json(["doctor"]);
  expect(checks.filter(({ store, status }) => store && status !== "ok")).toEqual([]);
  expect(new Set(proxy.requests.map(({ headers }) => headers.host.split(":")[0]))).toEqual(
    new Set([`${own}.s3.localhost`, `${own}.public.localhost`]),
  );

  const [s3, weights, dir] = [s3Client(minio.url), randomBytes(3000), scratch()];
  await s3.send(new PutObjectCommand({ Bucket: theirs, Key: "m/a b+é", Body: weights }));
  const create = ["volume", "create", "mine", "--bucket", theirs, "--endpoint-url", at("s3.localhost")];
  expect(await cli.fails(create)).toContain("400");
  expect((await cli.json([...create, "--addressing", "virtual"])).bucket.addressing).toBe("virtual");
  await cli.json(["cp", join(folderWith({ note: "text" }), "note"), "vol://mine/m/note"]);
  await cli.json(["publish", "vol://mine/m", "acme/m"]);
  await cli.json(["pull", dir, "--model", "acme/m"]);
  expect([readFileSync(join(dir, "a b+é")), readFileSync(join(dir, "note"), "utf8")]).toEqual([weights, "text"]);

  const authentication = { type: "ACCESS_KEY", ...CREDENTIALS };
  const address = { protocol: "S3", bucket: theirs, endpointUrl: at("s3.localhost"), addressing: "virtual" };
  const reply = await fetch(`${server.url}/v2/external-volumes`, {
    method: "POST",
    headers: { authorization: `Bearer ${OPERATOR_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ name: "theirs", connection: { ...address, authentication } }),
  });
  expect(await reply.json()).toMatchObject({ connection: address });

  // A recovery finds the style in the records.
  const { Contents } = await s3.send(new ListObjectsV2Command({ Bucket: own, Prefix: "top/records/" }));
  const read = async ({ Key }) => (await s3.send(new GetObjectCommand({ Bucket: own, Key }))).Body.transformToString();
  const naming = (await Promise.all(Contents.map(read))).filter((text) => text.includes(`"bucket":"${theirs}"`));
  expect(naming.length).toBeGreaterThan(1);
  for (const text of naming) expect(text).toContain('"addressing":"virtual"');
});

test("the guard against private addresses judges the bucket's own host, and what cannot be a host is refused", async () => {
  const { client } = await ownService({ direct: true, regions: [] });
  const request = { kind: "external", name: "mine", bucket: "mine", addressing: "virtual", ...CREDENTIALS };
  const endpointUrl = at("s3.localhost").replace("http", "https");
  const refusals = [
    [{ endpointUrl }, `The address ${endpointUrl.replace("//", "//mine.")} cannot be used: it is not a public`],
    [{ endpointUrl: proxy.url }, "before the IP address 127.0.0.1"],
    [{ endpointUrl, bucket: "My_Bucket" }, "cannot be part of a host's name"],
    [{ endpointUrl, bucket: "my.bucket" }, "which has a dot"],
  ];
  for (const [change, message] of refusals)
    await expect(client.createVolume({ ...request, ...change })).rejects.toThrow(message);
});

test("the configuration chooses the style, and left out it follows the provider", () => {
  const urlOf = (store) => bucketUrl(parsed(store).stores.get("origin").location).href;
  const other = { endpoint_url: "https://s3.example.com:9000/base" };
  expect([{}, { addressing: "path" }, other, { ...other, addressing: "virtual" }].map(urlOf)).toEqual([
    "https://weights.s3.us-east-1.amazonaws.com/",
    "https://s3.us-east-1.amazonaws.com/weights/",
    "https://s3.example.com:9000/base/weights/",
    "https://weights.s3.example.com:9000/base/",
  ]);
  expect(() => parsed({ addressing: "host" })).toThrow("stores.origin.addressing must be path or virtual");
  expect(() => parsed({ ...other, addressing: "virtual", public_url: "http://[::1]" })).toThrow("IP address");
  expect(() => parsed({ credentials: "default" })).toThrow("has both");
});

test("the edge runtime refuses at start a store at an IP address, or with the default credentials", async () => {
  const installation = await createInstallation({ direct: true, regions: [] });
  const { access_key_id, secret_access_key, ...keyless } = installation.tables.stores.global;
  const refusals = [
    [{ ...STORE, endpoint_url: at(NOT_PLAIN_LOOPBACK) }, /stores.global.endpoint_url .* IP address/],
    [{ ...keyless, credentials: "default" }, /stores.global has credentials/],
  ];
  for (const [global, message] of refusals) {
    writeFileSync(installation.config, stringify({ stores: { global } }));
    const edge = await wranglerDev(installation);
    onTestFinished(() => edge.stop());
    expect(await (await fetch(`${edge.url}/healthz`)).text()).toMatch(message);
    await edge.stop();
  }
});
