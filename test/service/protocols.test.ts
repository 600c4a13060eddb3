// Published models, through the S3 API's bucket `models` and through the Hub's protocol.

import { describe, expect, test } from "vitest";
import { copiesOf, DAMAGE, damage, readyPaths } from "../support/copies.ts";
import { folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService();

const hubGet = ({ env, key }, path, init) =>
  fetch(`${env.HF_ENDPOINT}/${path}`, { headers: { authorization: `Bearer ${key}` }, ...init });

const PROTOCOLS = {
  S3: (access, model, revision, path) =>
    bytesOf(access.s3.getObject({ Bucket: "models", Key: `${model}/${revision}/${path}` })),
  Hub: async (access, model, revision, path) => {
    const response = await hubGet(access, `${model}/resolve/${revision}/${path}`);
    if (!response.ok) throw new Error(`${response.status} ${response.headers.get("x-error-code")}`);
    return Buffer.from(await response.arrayBuffer());
  },
};

describe.each(Object.entries(PROTOCOLS))("through the %s protocol", (_, read) => {
  test("a worker key follows rollouts and rollbacks, and never leaves a warm region", async () => {
    const { client, proxies } = service;
    const name = fresh("model");
    const publish = (text) => client.publish(folderWith({ w: `${name} ${text}` }), `${name}:prod`);
    const first = await publish("0");
    await client.publish(folderWith({ w: "not deployed" }), `${name}:main`);
    await service.cli.json(["deploy", name, "--model", `${name}:prod`, "--regions", "eu-1", "--wait"]);
    const worker = await s3Access(service, { role: "worker", endpoint: name });
    const served = async (revision) => String(await read(worker, name, revision, "w")).slice(name.length + 1);
    const expectLive = async (text) => {
      proxies.global.reset();
      expect([await served("main"), await served("prod"), proxies.global.bytesRead]).toEqual([text, text, 0]);
    };
    await expectLive("0");

    proxies["eu-1"].rule = ({ method }) => method === "PUT" && { status: 503 };
    const { rollouts, version } = await publish("1");
    expect([await served("main"), await served("prod")]).toEqual(["0", "0"]);
    proxies["eu-1"].reset();
    await client.wait(rollouts[0]);
    await expectLive("1");
    expect(await served(first.version)).toBe("0");
    const address = async (format) =>
      (await service.cli.run(["resolve", "--format", format], { env: { WARMSTART_KEY: worker.key } })).stdout;
    expect([await address("s3"), await address("hf")]).toEqual([
      `s3://models/${name}/${version}/\n`,
      `hf://${name}@${version}\n`,
    ]);
    await client.rollback(name);
    await expectLive("0");
    const other = await service.deployed({ w: "another endpoint's" });
    await expect(read(worker, other.name, "main", "w")).rejects.toThrow(/no file|404 RepoNotFound/);
  });

  test("a miss fills the region's cache", async () => {
    const { name } = await service.deployed(
      { asked: seeded(fresh("a"), MIB), other: fresh("b") },
      { regions: ["eu-1"], lazy: true },
    );
    await read(await s3Access(service, { role: "read" }), name, "main", "asked");
    await until("it is filled", async () => (await readyPaths(service, name, "eu-1")).length > 0);
    expect(await readyPaths(service, name, "eu-1")).toEqual(["asked"]);
  });

  test("a pack is its tar", async () => {
    const name = fresh("model");
    await service.client.publish(folderWith({ "code/a.py": "packed" }), name, { pack: ["code"] });
    expect(String(await read(await s3Access(service), name, "main", "code.tar"))).toContain("packed");
  });
});

test("over S3, a damaged replica gives no wrong byte, and is repaired", async () => {
  const content = seeded("damaged", 3 * MIB);
  const { name } = await service.deployed({ w: content }, { regions: ["eu-1"] });
  await damage(service, name, "eu-1", DAMAGE.corrupted);
  expect((await PROTOCOLS.S3(await s3Access(service), name, "main", "w")).equals(content)).toBe(true);
  await until("there is a new replica", async () =>
    (await copiesOf(service, name, "eu-1")).some(({ state }) => state === "deleting"),
  );
});

test("the bucket `models` lists names, then tags and versions, then files", async () => {
  await service.client.createAccount("tree");
  const { s3, key } = await s3Access(service, { role: "write", account: "tree" });
  const source = folderWith({ "a.json": "1", "sub/b": "2" });
  const { version } = await service.clientWith(key).publish(source, "acme/llama");
  await service.clientWith(key).publish(source, "acme-2");
  const list = async (Prefix, Delimiter) => {
    const names = [];
    for (let page = { IsTruncated: true }; page.IsTruncated; ) {
      page = await s3.listObjects({ Bucket: "models", Prefix, Delimiter, MaxKeys: 1, Marker: page.NextMarker });
      names.push(...(page.Contents ?? page.CommonPrefixes ?? []).map(({ Key, Prefix }) => Key ?? Prefix));
    }
    return names;
  };
  expect(await list("", "/")).toEqual(["acme-2/", "acme/"]);
  expect(await list("acme/llama/", "/")).toEqual([`acme/llama/${version}/`, "acme/llama/main/"]);
  expect(await list("acme/llama/main/", "/")).toEqual(["acme/llama/main/a.json", "acme/llama/main/sub/"]);
  expect(await list("acme/llama/ma")).toEqual(["acme/llama/main/a.json", "acme/llama/main/sub/b"]);
  expect(await list("")).toHaveLength(8);
});

test("the Hub's tree comes in pages that a moving tag cannot mix", async () => {
  const { name } = await service.deployed({ "a/1": "1", "a/b/2": "2", c: "3" });
  const access = await s3Access(service);
  const paths = [];
  for (let path = `api/models/${name}/tree/main?recursive=true&limit=1`; path; ) {
    const response = await hubGet(access, path);
    paths.push(...(await response.json()).map((entry) => entry.path));
    path = /<(.*)>/.exec(response.headers.get("link") ?? "")?.[1].slice(access.env.HF_ENDPOINT.length + 1);
    await service.client.publish(folderWith({ z: "other" }), name);
  }
  expect(paths).toEqual(["a", "a/1", "a/b", "a/b/2", "c"]);
  expect((await hubGet({ ...access, key: "wrong" }, `api/models/${name}`)).status).toBe(401);
});
