import { once } from "node:events";
import { createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { allow_private_buckets: true } });

async function get(path) {
  const { WARMSTART_URL, WARMSTART_KEY } = service.cli.env;
  const reply = await (
    await fetch(`${WARMSTART_URL}/v1${path}`, { headers: { authorization: `Bearer ${WARMSTART_KEY}` } })
  ).json();
  expect(reply.detail, path).toBeUndefined();
  return reply;
}

test("lists are searched and counted, and no character is special", async () => {
  const { client } = service;
  for (const name of ["find_me", "findxme"]) await client.publish(folderWith({ "Notes%.txt": "a", other: "b" }), name);
  await client.deploy("find_me", { models: ["find_me"] });
  await client.createKey({ name: "find_me", role: "read" });
  await client.copy(folderWith({ "a/100%.txt": "1", "a/1000.txt": "2" }), "vol://global/find/", { recursive: true });
  for (const list of [
    "models?search=D_M",
    "endpoints?search=_",
    "overview?search=_",
    "keys?search=_",
    "volumes?search=LOB",
    "models/find_me/files?search=%25",
    "models/find_me/versions?search=main",
    "volumes/global/files?folder=find&search=%25",
    "volumes/global/files?folder=find",
    "audit?action=key&search=d_m",
  ]) {
    const { items, count } = await get(`/${list}&count=true`);
    expect([items.length, count], list).toEqual([1, { total: 1, more: false }]);
  }
  expect((await get("/models?search=find&limit=1&count=true")).count.total).toBe(2);
  expect((await client.search("d_m")).items.map(({ kind }) => kind)).toEqual(["model", "endpoint"]);
  expect((await client.search("%")).items.map(({ volume, model }) => volume ?? model)).toEqual([
    "global",
    "find_me",
    "findxme",
  ]);
});

test("the list commands take --search", async () => {
  const { client, cli } = service;
  const files = folderWith({ "a/Needle.txt": "1", "a/hay.txt": "2" });
  for (const name of ["needle", "hay"]) {
    await client.publish(folderWith({ name }), `needle:${name}`);
    await client.publish(files, `${name}-too`);
    await client.deploy(name, { models: [`${name}-too`] });
    await client.createKey({ name, role: "read" });
    await client.createVolume({ kind: "global", name });
  }
  await client.copy(files, "vol://hay/needles/", { recursive: true });
  for (const [command, found] of [
    ["model list", [{ name: "needle" }, { name: "needle-too" }]],
    ["model list needle", [{ tags: ["needle"] }]],
    ["endpoint list", [{ name: "needle" }]],
    ["key list", [{ name: "needle" }]],
    ["volume list", [{ name: "needle" }]],
    ["audit --action key", [{ subject: "needle" }]],
    ["ls vol://hay/needles", [{ path: "needles/a/Needle.txt" }]],
    [`ls ${files}`, [{ path: `${files}/a/Needle.txt` }]],
  ])
    expect(await cli.json([...command.split(" "), "--search", "EEDL"]), command).toMatchObject(found);
  expect((await cli.run(["model", "list", "--search", "?"])).stdout).toBe('None has "?" in it.\n');
});

test("an endpoint's use adds up with the total, and shows on its key and its volume", async () => {
  const { client } = service;
  const { name } = await service.deployed({ w: "12345" });
  const { key } = await client.createKey({ name, role: "worker", endpoint: name });
  const lastUse = async () => (await client.listKeys()).find((each) => each.name === name).lastUsedAt;
  expect(await lastUse()).toBeUndefined();
  await service.clientWith(key).pull(scratch());
  expect(await lastUse()).toBeDefined();
  const { endpoints, total } = await client.usage();
  expect(endpoints.find(({ endpoint }) => endpoint === name)).toMatchObject({ plannedBytes: 5, readRequests: 1 });
  expect(endpoints.reduce((sum, each) => sum + each.plannedBytes, 0)).toBe(total.plannedBytes);
  const { release } = await client.deploy(name, { regions: [(await client.listRegions())[0].name] });
  const [{ volume }] = (await client.wait({ endpoint: name, release })).regions;
  expect((await client.volumeContents(volume)).endpoints).toContainEqual({
    endpoint: name,
    replicaBytes: 5,
    compactBytes: 0,
  });
});

test("a deleted volume stores nothing, and keeps its peak", async () => {
  const { client } = service;
  await client.createVolume({ kind: "global", name: "brief" });
  await client.copy(folderWith({ a: "123" }), "vol://brief/", { recursive: true });
  const before = await client.usage();
  await client.deleteVolume("brief");
  const { volumes, total } = await client.usage();
  expect(volumes.find(({ volume }) => volume === "brief (deleted)")).toMatchObject({
    storedBytes: 0,
    peakStoredBytes: 3,
  });
  expect(total.storedBytes).toBe(before.total.storedBytes - 3);
});

test("a bucket's wrong field is named", async () => {
  const endpointUrl = service.client.url;
  const bucket = {
    kind: "external",
    name: "theirs",
    bucket: "weights",
    endpointUrl,
    accessKeyId: "id",
    secretAccessKey: "secret",
  };
  for (const [field, value, words] of [
    ["secretAccessKey", " ", "is blank"],
    ["bucket", "!", "not a bucket's name"],
    ["endpointUrl", endpointUrl.replace("http:", "https:"), "does not speak HTTPS"],
    ["endpointUrl", `${endpointUrl}/weights`, "has the bucket's name"],
  ])
    await expect(service.client.createVolume({ ...bucket, [field]: value })).rejects.toMatchObject({
      field,
      message: expect.stringContaining(words),
    });
});

test("a bucket that hangs is blamed, and not the service", async () => {
  const silent = createServer((socket) => socket.on("error", () => {}).resume()).listen(0, "127.0.0.1");
  onTestFinished(() => void silent.close());
  await once(silent, "listening");
  const bucket = {
    bucket: "weights",
    endpointUrl: `http://127.0.0.1:${silent.address().port}`,
    accessKeyId: "id",
    secretAccessKey: "secret",
  };
  await expect(service.client.createVolume({ kind: "external", name: "silent", ...bucket })).rejects.toMatchObject({
    field: "endpointUrl",
    message: expect.stringMatching(/^The bucket "weights" .* no answer for 8 s/),
  });
});

test.each(["TypeScript", "Python"])("a failure in %s prints its code and what was done", async (language) => {
  const cli = cliWith(service.cli.env, language, ["deploy"]);
  const failure = async (...args) => {
    const { code, stdout } = await cli.run(["deploy", ...args, "--json"]);
    return { status: code, ...JSON.parse(stdout).error };
  };
  expect(await failure("--nonsense")).toMatchObject({ status: 2, code: "wrong_call", hint: expect.any(String) });
  expect(await failure("x", "--from", "y", "--model", "z")).toMatchObject({ status: 2, code: "wrong_call" });
  expect(await failure("x", "--key", "wrong")).toMatchObject({ status: 1, code: "unauthorized" });
  const name = fresh("held");
  const [region] = await service.client.listRegions();
  const { key } = await service.client
    .createAccount(name)
    .then(() => service.client.createKey({ name, role: "write", account: name }));
  await service.clientWith(key).publish(folderWith({ w: "x".repeat(5000) }), name);
  expect(
    await failure(name, "--key", key, "--model", name, "--regions", region.name, "--volume-size", "1KB"),
  ).toMatchObject({
    status: 1,
    code: "rollout_failed",
    done: { endpoint: name, release: expect.stringMatching(/^rel-/), state: "held" },
  });
});

test("a dry run of a retention rule names what would go, and changes nothing", async () => {
  const [{ client }, name] = [service, fresh("model")];
  const { version } = await client.publish(folderWith({ a: "1" }), name);
  await client.publish(folderWith({ a: "2" }), name);
  expect((await client.retain(name, { keep: 1 }, { dryRun: true })).versions).toEqual([version]);
  await client.publish(folderWith({ a: "3" }), name);
  expect(await client.listVersions(name)).toHaveLength(3);
});

test("a dry run of a retention rule also names the versions that only slow pulls still keep", async () => {
  const { name, version } = await service.deployed({ a: "1" }, { lazy: true });
  for (const a of ["2", "3"]) await service.client.publish(folderWith({ a }), name);
  expect(await service.client.retain(name, { keep: 1 }, { dryRun: true })).toMatchObject({
    versions: [],
    later: [version],
  });
});

test("a tag's move that switches a lazy endpoint is in that endpoint's audit log", async () => {
  const { name, release: from } = await service.deployed({ a: "1" }, { lazy: true });
  const [{ release }] = (await service.client.publish(folderWith({ a: "2" }), name)).rollouts;
  expect((await get(`/audit?subject=${name}&action=endpoint.switch`)).items).toMatchObject([
    { details: { release, from, cause: `${name}:main moved by the key "operator"` } },
  ]);
});

test("a worker whose folder another has filled is seen to run its release", async () => {
  const { name, release, dir } = await service.deployed({ a: "1" });
  await service.client.pull(dir, { endpoint: name, worker: "first" });
  await service.client.pull(dir, { endpoint: name, worker: "second" });
  expect((await get(`/endpoints/${name}/workers?worker=second`)).items).toMatchObject([{ release }]);
  await expect(service.client.pull(dir, { endpoint: name, worker: "w".repeat(256) })).rejects.toThrow(
    /WARMSTART_WORKER to a shorter id/,
  );
});
