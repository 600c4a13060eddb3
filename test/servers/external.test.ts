import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { DeleteObjectCommand, PutBucketVersioningCommand } from "@aws-sdk/client-s3";
import { sql } from "drizzle-orm";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sum } from "../../protocol/quantities.ts";
import { Bucket } from "../../server/stores/bucket.ts";
import { usersBucket } from "../support/buckets.ts";
import { copiesOf, readyPaths, skipTheWait } from "../support/copies.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { CREDENTIALS, startMinio } from "../support/servers.ts";
import { ownService, useService } from "../support/service.ts";

const policy = { allow_private_buckets: true };
const service = useService({ policy });
const { minio, seaweed } = inject("shared");
const SERVERS = [["MinIO", minio], ...(seaweed ? [["SeaweedFS", seaweed]] : [])];
const KEY = { AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId, AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey };

async function registered(server, objects, { client } = service) {
  const theirs = await usersBucket(server, objects);
  const { name } = await client.createVolume({ ...theirs.request, name: fresh("theirs") });
  return { ...theirs, name, vol: `vol://${name}` };
}

/** Publishes and deploys the folder `m` of a new bucket. */
async function served(server, objects, request, on = service) {
  const theirs = await registered(server, objects, on);
  await on.client.publish(`${theirs.vol}/m`, theirs.name);
  const { release } = await on.client.deploy(theirs.name, { models: [theirs.name], ...request });
  await on.client.wait({ endpoint: theirs.name, release });
  const pull = async (region) => {
    const dir = scratch();
    const { sources } = await on.client.pull(dir, { endpoint: theirs.name, region });
    return { sources, bytes: readFileSync(join(dir, "w.bin")) };
  };
  return { ...theirs, pull };
}

describe.each(SERVERS)("a bucket on %s", (_, server) => {
  test("is registered, published, deployed and pulled, with each object read once and nothing written", async () => {
    const files = {
      "w.bin": seeded(fresh("w"), 17 * MIB),
      "a b+é%/c#.txt": fresh("odd"),
      empty: "",
      "twin.txt": "twin",
      "twin-2.txt": "twin",
    };
    const objects = Object.fromEntries(Object.entries(files).map(([path, body]) => [`llama/${path}`, body]));
    const { bucket, proxy } = await usersBucket(server, { ...objects, "llama/marker/": "", "llama-2/other": "no" });
    const [name, expected] = [fresh("theirs"), await contentsOf(folderWith(files))];
    const create = [
      "volume",
      "create",
      name,
      "--kind",
      "external",
      "--bucket",
      bucket,
      "--prefix",
      "/llama/",
      "--endpoint-url",
      `${proxy.url}/`,
    ];
    const { stdout, stderr } = await service.cli.run(create, { env: KEY });
    expect(stderr).toContain(`access key ${CREDENTIALS.accessKeyId},`);
    expect((await service.cli.json(["ls", "-r", `vol://${name}`])).map(({ path }) => path)).toEqual(
      Object.keys(expected),
    );

    service.proxies.global.reset();
    const bytesRead = () => sum(proxy.requests, ({ headers, down }) => (headers.range ? down : 0));
    const before = bytesRead();
    const { bytes, version } = await service.cli.json(["publish", `vol://${name}`, name]);
    // Each publish also looks at how w.bin starts.
    const startBytes = 128;
    expect(bytesRead() - before).toBe(bytes + startBytes);
    expect(await service.cli.json(["publish", `vol://${name}`, name])).toMatchObject({ version });
    expect(bytesRead() - before).toBe(bytes + 2 * startBytes);
    await service.cli.json(["deploy", name, "--model", name, "--regions", "eu-1", "--wait"]);
    for (const [region, source] of [
      ["us-1", "external"],
      ["eu-1", "network"],
    ]) {
      const dir = scratch();
      const { sources, bytesFetched } = await service.cli.json(["pull", dir, "--endpoint", name, "--region", region]);
      expect([sources[source], await contentsOf(dir)]).toEqual([bytesFetched, expected]);
    }
    expect(await copiesOf(service, name, "us-1")).toEqual([]);

    await service.client.deleteEndpoint(name);
    await service.client.deleteModel(name);
    const shown = JSON.stringify([
      stdout,
      await service.client.listVolumes(),
      await service.rows(sql`select * from volumes`),
      service.logs,
    ]);
    expect(shown).not.toContain(CREDENTIALS.secretAccessKey);
    await service.client.deleteVolume(name);
    await skipTheWait(service);
    await service.client.collect();
    expect(proxy.requests.filter(({ method }) => !["GET", "HEAD"].includes(method))).toEqual([]);
    expect(service.proxies.global.bytesWritten).toBe(0);
  });

  test("takes plain writes, copies and deletions", async () => {
    const { vol } = await registered(server, {});
    const [source, back] = [
      folderWith({ "big.bin": seeded("big", 9 * MIB), "d/a b+.txt": "small", empty: "" }),
      scratch(),
    ];
    const copy = (from, to, options) => service.client.copy(from, to, { recursive: true, ...options });
    expect(await copy(source, `${vol}/out`)).toMatchObject({ bytesTransferred: 9 * MIB + 5 });
    expect(await copy(source, `${vol}/out`)).toMatchObject({ bytesTransferred: 0, unchanged: 3 });
    await expect(copy(source, `${vol}/out`, { ifAbsent: true })).rejects.toMatchObject({ code: "precondition_failed" });
    const ours = `vol://global/${fresh("folder")}`;
    await copy(`${vol}/out`, ours);
    await copy(ours, `${vol}/again`);
    await service.client.move(`${vol}/again`, `${vol}/moved`);
    await copy(`${vol}/moved`, back);
    expect(await contentsOf(back)).toEqual(await contentsOf(source));
    expect(await copy(`${vol}/moved`, back)).toMatchObject({ unchanged: 3 });
    await service.client.remove(`${vol}/out`, { recursive: true });
    expect((await service.client.list(vol, { recursive: true })).map(({ path }) => path)).toEqual([
      "moved/big.bin",
      "moved/d/a b+.txt",
      "moved/empty",
    ]);
  });

  test("never gives a worker the bytes that its owner has put in an object's place", async () => {
    const old = seeded(fresh("old"), 2 * MIB);
    const { put, pull, name, bucket, vol } = await served(server, { "m/w.bin": old }, { regions: ["eu-1"] });
    await put("m/w.bin", seeded("new", 2 * MIB));
    const object = `s3://${bucket}/m/w.bin`;
    // The first worker finds out from the bucket, and the next from the service.
    for (const _ of [1, 2]) await expect(pull("us-1")).rejects.toThrow(object);
    expect((await pull("eu-1")).bytes.equals(old)).toBe(true);
    expect((await service.cli.run(["status", name])).stdout).toContain(
      `${object} has been overwritten. A replica is the last good copy`,
    );
    expect(await service.client.check()).toMatchObject({ ok: true, findings: [{ level: "warning" }] });

    await put("m/moved/w.bin", old);
    await service.client.publish(`${vol}/m/moved`, name);
    expect(await pull("us-1")).toMatchObject({ sources: { external: 2 * MIB } });
    expect((await service.client.status(name)).warnings).toEqual([]);
  });
});

test("status notices an overwrite that no worker has met, and eviction spares that replica", async () => {
  const own = await ownService({ policy });
  const [a, b] = [seeded("a", MIB), seeded("b", MIB)];
  const { put, pull, name, vol } = await served(
    minio,
    { "m/w.bin": a, "m/b.bin": b },
    { regions: ["eu-1"], lazy: true, volumeSize: 2 * MIB },
    own,
  );
  await pull("eu-1");
  await until("both are filled", async () => (await readyPaths(own, name, "eu-1")).length === 2);
  await put("m/w.bin", "changed");
  const write = (size) =>
    own.client.copy(folderWith({ own: seeded(size, size) }), "vol://eu-1-standard", { recursive: true });
  await expect(write(2 * MIB)).rejects.toMatchObject({ code: "volume_full" });
  await write(MIB);
  expect(await readyPaths(own, name, "eu-1")).toEqual(["w.bin"]);
  await put("m/b.bin", "changed");
  expect((await own.client.status(name)).warnings).toHaveLength(2);
  await put("m/w.bin", a);
  await put("m/b.bin", b);
  await own.client.publish(`${vol}/m`, name);
});

test("a model does not depend on the equal objects of other folders", async () => {
  const folders = ["prod", "a", "b", "c", "d"];
  const { vol, name } = await registered(
    minio,
    Object.fromEntries(folders.map((folder) => [`${folder}/tokenizer`, "the same"])),
  );
  for (const folder of folders) await service.client.publish(`${vol}/${folder}`, `${name}:${folder}`);
  for (const folder of folders.slice(1)) await service.client.remove(`${vol}/${folder}`, { recursive: true });
  expect((await service.client.pull(scratch(), { model: `${name}:prod` })).sources.external).toBe(8);
});

test("in a bucket with versions, a published file outlives an overwrite and a deletion", async () => {
  const { s3, bucket, put, vol, name } = await registered(minio, {});
  await s3.send(new PutBucketVersioningCommand({ Bucket: bucket, VersioningConfiguration: { Status: "Enabled" } }));
  await put("w.bin", "versioned");
  await service.client.publish(vol, name);
  await put("w.bin", "different");
  await s3.send(new DeleteObjectCommand({ Bucket: bucket, Key: "w.bin" }));
  const dir = scratch();
  await service.client.pull(dir, { model: name });
  expect(readFileSync(join(dir, "w.bin"), "utf8")).toBe("versioned");
});

test.each([
  ["honours If-Match", false],
  ["ignores If-Match", true],
])("an object that is overwritten during a read is never mixed, on a server that %s", async (_, ignores) => {
  const { proxy, put, vol, name } = await registered(minio, { "w.bin": seeded("one", 40 * MIB) });
  const overwriteOnce = () => {
    let overwritten;
    proxy.rule = ({ headers, first }) => {
      if (ignores) delete headers["if-match"];
      if (!(first > 0)) return undefined;
      overwritten ??= put("w.bin", seeded(fresh("other"), 40 * MIB));
      return { before: () => overwritten };
    };
  };
  overwriteOnce();
  await expect(service.client.publish(vol, name)).rejects.toThrow(/w\.bin.*overwritten/);
  await expect(service.client.showVersion(name)).rejects.toMatchObject({ code: "not_found" });
  overwriteOnce();
  const dir = scratch();
  await expect(service.client.copy(`${vol}/w.bin`, dir)).rejects.toThrow(/w\.bin.*overwritten/);
  expect(readdirSync(dir)).toEqual([]);
});

test("with another home, a job copies the bucket's files there", async () => {
  const { vol, name, put } = await registered(minio, { "w.bin": seeded("copied", 9 * MIB) });
  await service.cli.json(["publish", vol, name, "--volume", "global"]);
  await put("w.bin", "gone");
  expect((await service.client.pull(scratch(), { model: name })).sources.global).toBe(9 * MIB);
  expect(await service.cli.fails(["publish", folderWith({ a: "a" }), fresh("m"), "--volume", name])).toContain(
    "writes nothing to a user's bucket",
  );
});

test("a mistyped prefix, bucket, key or region is named, and nothing is saved", async () => {
  const { request, proxy } = await usersBucket(minio, { "llama/a": "a" });
  const attempt = (change) =>
    service.client
      .createVolume({ ...request, name: "typo", ...change })
      .catch(({ message, hint }) => `${message} ${hint}`);
  expect(await attempt({ prefix: "lama" })).toMatch(/prefix "lama".*Did you mean "llama"/);
  expect(await attempt({ prefix: "llam" })).toContain('prefix "llam"');
  expect(await attempt({ bucket: "no-such-bucket" })).toContain('no bucket "no-such-bucket"');
  expect(await attempt({ accessKeyId: "wrong" })).toContain("does not know the access key wrong");
  expect(await attempt({ secretAccessKey: "hunter2" })).toMatch(/^The secret is not the one for(?!.*hunter2)/);
  expect(await attempt({ accessKeyId: "ASIAEXAMPLE" })).toContain("temporary");
  const strict = await startMinio(scratch(), { MINIO_SITE_REGION: "eu-west-1" });
  onTestFinished(strict.stop);
  expect(await attempt({ endpointUrl: strict.url, s3Region: "us-west-2" })).toContain('The region "us-west-2"');
  proxy.rule = ({ headers }) => headers.range && { status: 403 };
  expect(await attempt({})).toContain("Access was denied");
  const flags = ["volume", "create", "typo", "--bucket", request.bucket, "--endpoint-url", proxy.url];
  expect(await service.cli.fails(flags, { env: { ...KEY, AWS_SESSION_TOKEN: "t" } })).toContain(
    "temporary credentials",
  );
  await expect(service.client.showVolume("typo")).rejects.toMatchObject({ code: "no_such_volume" });
});

test("rotation keeps the old key unless the new one works, on Runpod's route too", async () => {
  const { request } = await usersBucket(minio, { a: "a" });
  const v2 = (method, path, body) =>
    fetch(`${service.url}/v2/external-volumes${path}`, {
      method,
      headers: { authorization: `Bearer ${OPERATOR_KEY}` },
      body: JSON.stringify(body),
    });
  const authentication = { type: "ACCESS_KEY", ...CREDENTIALS };
  const connection = { protocol: "S3", bucket: request.bucket, endpointUrl: request.endpointUrl, authentication };
  const text = await (await v2("POST", "", { name: "Their data", connection })).text();
  expect(text).not.toContain(CREDENTIALS.secretAccessKey);
  const { id } = JSON.parse(text);
  expect(
    await service.cli.fails(["volume", "rotate", id], { env: { ...KEY, AWS_SECRET_ACCESS_KEY: "wrong" } }),
  ).toContain("keeps its old key");
  expect(await service.client.list("vol://their-data")).toHaveLength(1);
  expect((await v2("PUT", `/${id}/authentication`, { protocol: "S3", authentication })).status).toBe(200);
  expect(await service.client.list("vol://their-data")).toHaveLength(1);
});

test.each(SERVERS)(
  "all of more than 1,000 keys are listed on %s, and a page token that repeats is an error",
  async (_, server) => {
    const keys = [...range(0, 1100).map((count) => `data/${count}`), "data.json", "data-2/a"];
    const { vol, proxy } = await registered(server, Object.fromEntries(keys.map((key) => [key, ""])));
    expect((await service.client.list(vol, { recursive: true })).map(({ path }) => path).sort()).toEqual(keys.sort());
    const page =
      "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>same</NextContinuationToken></ListBucketResult>";
    proxy.rule = () => ({
      editHeaders: (headers) => delete headers["content-length"],
      editBody: () => Buffer.from(page),
    });
    await expect(service.client.list(vol)).rejects.toThrow("repeats a page");
  },
);

test("where a bucket has a file and a folder of one name, a slash at the end means the folder", async () => {
  const { vol, proxy } = await registered(minio, { "a/x": "inside", b: "file" });
  // MinIO cannot hold both, so the proxy says that the file is there too.
  proxy.rule = ({ method, path }) =>
    method === "HEAD" && path.endsWith("/a")
      ? { status: 200, headers: { etag: '"1"', "content-length": "5", "last-modified": new Date(0).toUTCString() } }
      : undefined;
  const pathsAt = async (place) => (await service.client.list(`${vol}/${place}`)).map(({ path }) => path);
  expect([await pathsAt("a"), await pathsAt("a/"), await pathsAt("b/")]).toEqual([["a"], ["a/x"], ["b"]]);
  expect(await service.client.remove(`${vol}/a/`, { recursive: true })).toEqual({ files: 1, bytes: 6 });
  expect(await pathsAt("")).toEqual(["b"]);
});

test("no redirect is followed", async () => {
  const [{ request, proxy }, elsewhere] = [await usersBucket(minio, {}), await FaultProxy.start(minio)];
  onTestFinished(() => elsewhere.stop());
  proxy.rule = ({ url }) => ({ status: 307, headers: { location: elsewhere.url + url } });
  await expect(service.client.createVolume({ ...request, name: "moved" })).rejects.toThrow(/redirect/);
  expect(elsewhere.connections).toBe(0);
});

test("unless the operator allows it, no connection is made to a private address, whatever its name", async () => {
  const [own, { request, proxy }] = [await ownService(), await usersBucket(minio, {})];
  for (const endpointUrl of [proxy.url, proxy.url.replace("http", "https")]) {
    await expect(own.client.createVolume({ ...request, endpointUrl, name: "private" })).rejects.toMatchObject({
      hint: expect.stringContaining("allow_private_buckets"),
    });
  }
  // Past the rule for URLs, as a public name that resolves to this machine would be.
  const location = {
    bucket: request.bucket,
    prefix: "",
    region: "us-east-1",
    credentials: CREDENTIALS,
    endpointUrl: proxy.url.replace("127.0.0.1", "localhost"),
  };
  const bucket = new Bucket(location, own.ctx.bucketTransport);
  await expect(bucket.list({ prefix: "", limit: 1 })).rejects.toThrow("resolves to an address that is not public");
  await expect(bucket.read("a", { offset: 0, length: 1 }).next()).rejects.toThrow("not public");
  await expect(bucket.putPart({ key: "a", uploadId: "u" }, 1, [Buffer.from("a")], 1)).rejects.toThrow("not public");
  expect(proxy.connections).toBe(0);
});
