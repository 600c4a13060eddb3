// What the S3 API and the Hub's routes answer as a tag moves.

import { createHmac } from "node:crypto";
import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true });
const Bucket = "models";

const statusOf = (reply) =>
  reply.then(
    ({ $metadata }) => $metadata.httpStatusCode,
    ({ $metadata }) => $metadata.httpStatusCode,
  );

async function timesUnder(s3, Prefix) {
  const { Contents } = await s3.listObjectsV2({ Bucket, Prefix });
  return Object.fromEntries(Contents.map(({ Key, LastModified }) => [Key.slice(Prefix.length), +LastModified]));
}

describe("a file under a tag has the time of the switch that changed it", () => {
  test("also when the tag goes there and back at once", async () => {
    const { client } = service;
    const name = fresh("model");
    const publish = (text, tag) =>
      client.publish(folderWith({ w: text, same: "s", "code/a.py": text }), `${name}:${tag}`, { pack: ["code"] });
    await publish("a", "a");
    await publish("b", "b");
    await client.tag(`${name}:a`, "prod");
    const { s3 } = await s3Access(service);
    const before = await timesUnder(s3, `${name}/prod/`);
    await client.tag(`${name}:b`, "prod");
    const lastSwitch = Date.now();
    await client.tag(`${name}:a`, "prod");

    const after = await timesUnder(s3, `${name}/prod/`);
    expect(after.w).toBeGreaterThan(Math.max(before.w, lastSwitch));
    expect(after.w).toBeLessThanOrEqual(Date.now());
    expect(after).toEqual({ w: after.w, "code.tar": after.w, same: before.same });
    expect(await timesUnder(s3, `${name}/`)).toMatchObject({ "prod/w": after.w, "prod/same": before.same });
    const head = (path, more) => s3.headObject({ Bucket, Key: `${name}/prod/${path}`, ...more });
    expect(+(await head("w")).LastModified).toBe(after.w);
    const since = new Date(before.w);
    expect([
      await statusOf(head("w", { IfModifiedSince: since })),
      await statusOf(head("w", { IfUnmodifiedSince: since })),
      await statusOf(head("same", { IfModifiedSince: since })),
    ]).toEqual([200, 412, 304]);
  });

  test("for a worker key, that is its endpoint's switch, also to a tag that it only allows", async () => {
    const { client } = service;
    const [name, other] = [fresh("model"), fresh("model")];
    const first = await client.publish(folderWith({ w: "1", same: "s" }), name);
    await client.publish(folderWith({ w: "2", same: "s" }), name);
    await client.publish(folderWith({ other }), other);
    const deploy = (model) => client.deploy(name, { models: [model], allow: [name], now: true });
    await deploy(`${name}@${first.version}`);
    const { s3 } = await s3Access(service, { role: "worker", endpoint: name });
    const before = await timesUnder(s3, `${name}/main/`);
    await deploy(name);
    await client.rollback(name);
    const back = await timesUnder(s3, `${name}/main/`);
    expect([back.w > before.w, back.same]).toEqual([true, before.same]);
    await deploy(other);
    expect((await timesUnder(s3, `${name}/main/`)).w).toBeGreaterThan(back.w);
  });
});

describe("ranges of one download never come from two contents", () => {
  const overS3 = async (name) => {
    const { s3 } = await s3Access(service);
    return (Range) =>
      bytesOf(s3.getObject({ Bucket, Key: `${name}/main/w`, Range })).then(
        String,
        ({ $metadata }) => $metadata.httpStatusCode,
      );
  };
  const overHub = async (name) => {
    const { env, key } = await s3Access(service);
    return async (range, more) => {
      const headers = { authorization: `Bearer ${key}`, ...(range && { range }), ...more };
      const response = await fetch(`${env.HF_ENDPOINT}/${name}/resolve/main/w`, { headers });
      return response.ok ? response.text() : response.status;
    };
  };
  async function setUp(connect) {
    const name = fresh("model");
    const publish = (w) => service.client.publish(folderWith({ w }), name);
    await publish("aaaaaa");
    return { publish, read: await connect(name) };
  }

  test.each([
    ["S3", overS3],
    ["Hub", overHub],
  ])("over the %s protocol, the rest is refused, and a whole file is the new one", async (_, connect) => {
    const { publish, read } = await setUp(connect);
    expect(await read("bytes=0-1")).toBe("aa");
    await publish("bbbbbb");
    expect([await read("bytes=2-3"), await read(), await read("bytes=4-5")]).toEqual([412, "bbbbbb", 412]);
  });

  test("a new reader on the same host has to retry while an old one may go on", async () => {
    const { publish, read } = await setUp(overS3);
    await read("bytes=0-1");
    await publish("bbbbbb");
    expect([await read("bytes=0-1"), await read("bytes=2-3")]).toEqual([503, 412]);
  });

  test("a reader that had finished starts on the new file", async () => {
    const { publish, read } = await setUp(overS3);
    expect([await read("bytes=0-2"), await read("bytes=3-5")]).toEqual(["aaa", "aaa"]);
    await publish("bbbbbb");
    expect([await read("bytes=0-2"), await read("bytes=3-5")]).toEqual(["bbb", "bbb"]);
  });

  test("a first range that comes last is refused too", async () => {
    const { publish, read } = await setUp(overS3);
    expect(await read("bytes=3-5")).toBe("aaa");
    await publish("bbbbbb");
    expect(await read("bytes=0-2")).toBe(412);
  });

  test("another host starts on the new file, and is no cover for a reader of the old one", async () => {
    const { publish, read } = await setUp(overHub);
    const from = (host, range) => read(range, { "x-forwarded-for": `192.0.2.${host}` });
    await from(1, "bytes=0-1");
    await publish("bbbbbb");
    const replies = [await from(2, "bytes=0-1"), await from(1, "bytes=2-3"), await from(2, "bytes=2-3")];
    // The third address has begun nothing, so it may be the first reader's.
    expect([...replies, await from(3, "bytes=2-3")]).toEqual(["bb", 412, "bb", 412]);
  });

  test("on a volume, a download in parts fails at an overwrite, and random access sees it", async () => {
    const { s3 } = await s3Access(service);
    const file = { Bucket: "global", Key: fresh("file") };
    const { s3: other } = await s3Access(service);
    const write = (seed, by = other) => by.putObject({ ...file, Body: seeded(seed, 2 * MIB) });
    const read = (Range) =>
      statusOf(s3.getObject({ ...file, Range }).then(async (reply) => (await bytesOf(reply)) && reply));
    await write("a");
    await read("bytes=0-9");
    await write("b");
    expect([await read("bytes=10-19"), await read(`bytes=0-${MIB - 1}`)]).toEqual([206, 206]);
    await write("c");
    expect(await read(`bytes=${MIB}-`)).toBe(412);
    await write("d", s3);
    expect([await read(`bytes=${MIB}-`), await read(`bytes=0-${MIB - 1}`)]).toEqual([206, 206]);
    await write("e");
    expect(await read("bytes=10-19")).toBe(206);
  });

  test("a Hub download that began with an open range is not resumed on the new file", async () => {
    const { publish, read } = await setUp(overHub);
    expect(await read("bytes=0-")).toBe("aaaaaa");
    await publish("bbbbbb");
    await service.rows(sql`update ranged_reads set active_at = active_at - interval '1 minute'`);
    expect(await read("bytes=3-")).toBe(412);
  });
});

test("a URL signed with Signature V2 lasts a week at most", async () => {
  const { name } = await service.deployed({ w: "w" });
  const { accessKeyId: AWSAccessKeyId, secretAccessKey } = await s3Access(service);
  const path = `/models/${name}/main/w`;
  const get = async (seconds) => {
    const Expires = String(Math.floor(Date.now() / 1000) + seconds);
    const Signature = createHmac("sha1", secretAccessKey).update(`GET\n\n\n${Expires}\n${path}`).digest("base64");
    return (await fetch(`${service.url}${path}?${new URLSearchParams({ AWSAccessKeyId, Expires, Signature })}`)).text();
  };
  expect(await get(7 * 86_400)).toBe("w");
  expect(await get(7 * 86_400 + 600)).toContain("a week at most");
});
