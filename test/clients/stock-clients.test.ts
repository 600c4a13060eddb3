// Other people's clients, unmodified.

import { createReadStream } from "node:fs";
import { basename, join } from "node:path";
import * as hub from "@huggingface/hub";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { has } from "../support/available.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { contentsOf, folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { succeed } from "../support/processes.ts";
import { bytesOf, python, s3Access } from "../support/s3.ts";
import { requireProgram } from "../support/servers.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true });
const AWS_CLIS = [[1, `${PYTHON_ENVIRONMENTS.clients}/bin/aws`], ...(has.aws2 ? [[2, requireProgram("aws2")]] : [])];
const FILES = {
  "small.txt": "small",
  "a b+c%20é#模型=&.txt": "odd",
  empty: "",
  "deep/er/note.txt": "deep",
  "big.bin": seeded("big", 17 * MIB + 1),
};

let source;
let expected;
beforeAll(async () => {
  source = folderWith(FILES);
  expected = await contentsOf(source);
});

async function setUp(region) {
  const { name: bucket } = await service.client.createVolume({ kind: "global", name: fresh("bucket") });
  const access = await s3Access(service, { role: "write" }, region);
  const run = (program, ...args) =>
    succeed(program.includes("/") ? program : requireProgram(program), args, { env: access.env });
  const stamps = async () =>
    (await service.client.list(`vol://${bucket}`, { recursive: true })).map(({ modifiedAt }) => modifiedAt);
  return { ...access, bucket, run, stamps, back: scratch() };
}

/** What a client wrote, Warmstart's own reads and publishes. */
async function expectStored(bucket, back) {
  const dir = scratch();
  await service.client.copy(`vol://${bucket}/data`, dir, { recursive: true });
  expect([await contentsOf(back), await contentsOf(dir)]).toEqual([expected, expected]);
  const { version } = await service.client.publish(`vol://${bucket}/data`, fresh("model"));
  expect((await service.client.publish(source, fresh("model"))).version).toBe(version);
}

test.each(AWS_CLIS)("AWS CLI %i: cp, sync, ls, checksums, presign and rm", async (major, AWS) => {
  const { bucket, run, s3, back } = await setUp("us-east-1");
  await run(AWS, "s3", "sync", source, `s3://${bucket}/data`);
  expect(await run(AWS, "s3", "sync", source, `s3://${bucket}/data`)).toBe("");
  await run(AWS, "s3", "cp", "--recursive", `s3://${bucket}/data`, `s3://${bucket}/copy`);
  await run(AWS, "s3", "sync", `s3://${bucket}/copy`, back);
  expect(await run(AWS, "s3", "sync", `s3://${bucket}/copy`, back)).toBe("");
  await expectStored(bucket, back);
  expect(await run(AWS, "s3", "ls", `s3://${bucket}/data/`)).toMatch(/PRE deep\/.*3 a b\+c%20é#模型=&.txt/s);
  for (const Key of ["data/small.txt", "data/big.bin"]) {
    expect(await s3.headObject({ Bucket: bucket, Key, ChecksumMode: "ENABLED" })).toHaveProperty(
      major === 1 ? "ChecksumCRC32" : "ChecksumCRC64NVME",
      expect.any(String),
    );
  }
  const url = await run(AWS, "s3", "presign", `s3://${bucket}/data/a b+c%20é#模型=&.txt`);
  expect(await (await fetch(url.trim())).text()).toBe("odd");
  expect((await fetch(url.trim().replace("/data/", "/copy/"))).status).toBe(403);
  await run(AWS, "s3", "rm", "--recursive", `s3://${bucket}/`);
  expect(await service.client.list(`vol://${bucket}`)).toEqual([]);
});

test("boto3", async () => {
  const { bucket, env, back } = await setUp();
  expect(await python("clients", "with_boto3.py", [source, bucket, back], env)).toEqual({
    presigned: "small",
    metadata: { run: "42" },
  });
  await expectStored(bucket, back);
});

test("the AWS SDK for JavaScript", async () => {
  const { bucket: Bucket, s3, back } = await setUp();
  for (const path of Object.keys(FILES).filter((path) => path !== "big.bin"))
    await s3.putObject({ Bucket, Key: `data/${path}`, Body: createReadStream(join(source, path)) });
  const big = { Bucket, Key: "data/big.bin" };
  const { UploadId } = await s3.createMultipartUpload(big);
  const Parts = [];
  for (const [at, Body] of [FILES["big.bin"].subarray(0, 6e6), FILES["big.bin"].subarray(6e6)].entries()) {
    Parts.push({
      PartNumber: at + 1,
      ETag: (await s3.uploadPart({ ...big, UploadId, PartNumber: at + 1, Body })).ETag,
    });
  }
  await s3.completeMultipartUpload({ ...big, UploadId, MultipartUpload: { Parts } });
  for (const { Key } of (await s3.listObjectsV2({ Bucket })).Contents)
    folderWith({ [Key.slice(5)]: await bytesOf(s3.getObject({ Bucket, Key })) }, back);
  await expectStored(Bucket, back);
});

test("s5cmd", async () => {
  const { bucket, run, back } = await setUp();
  await run("s5cmd", "sync", "--part-size", "5", `${source}/*`, `s3://${bucket}/data/`);
  expect(await run("s5cmd", "sync", `${source}/*`, `s3://${bucket}/data/`)).toBe("");
  await run("s5cmd", "cp", "--part-size", "5", `s3://${bucket}/data/*`, `${back}/`);
  await expectStored(bucket, back);
  await run("s5cmd", "rm", `s3://${bucket}/*`);
  expect(await service.client.list(`vol://${bucket}`)).toEqual([]);
});

test("rclone: sync and check, also of what Warmstart's own client wrote", async () => {
  const { bucket, run, stamps, back } = await setUp();
  const sync = () => run("rclone", "sync", "--s3-upload-cutoff=5M", source, `ws:${bucket}/data`);
  await sync();
  const before = await stamps();
  await sync();
  expect(await stamps()).toEqual(before);
  await run("rclone", "check", source, `ws:${bucket}/data`);
  await run("rclone", "sync", `ws:${bucket}/data`, back);
  await expectStored(bucket, back);
  await service.client.copy(source, `vol://${bucket}/native`, { recursive: true });
  await run("rclone", "check", "--download", source, `ws:${bucket}/native`);
  const { name } = await service.deployed(FILES);
  await run("rclone", "check", "--download", source, `ws:models/${name}/main`);
});

test("rclone, behind a proxy that rewrites the Accept-Encoding that it has signed, as Cloudflare does", async () => {
  const { bucket, env, back } = await setUp();
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const signed = new Set();
  proxy.rule = ({ headers }) => {
    if (headers.authorization.includes("accept-encoding")) signed.add(headers["accept-encoding"]);
    headers["accept-encoding"] = "gzip, br";
  };
  const options = { env: { ...env, RCLONE_CONFIG_WS_ENDPOINT: proxy.url } };
  await succeed(requireProgram("rclone"), ["sync", "--s3-upload-cutoff=5M", source, `ws:${bucket}/data`], options);
  await succeed(requireProgram("rclone"), ["sync", `ws:${bucket}/data`, back], options);
  expect(await contentsOf(back)).toEqual(expected);
  expect([...signed].sort()).toEqual(["gzip", "identity"]);
  expect(proxy.requests.filter(({ status }) => status === 403)).toEqual([]);
});

describe("the Hub's clients", () => {
  async function published() {
    const name = `acme/${fresh("model")}`;
    const { version } = await service.client.publish(source, name);
    await service.client.tag(name, "prod");
    const { digest } = (await service.client.listFiles(name)).find(({ path }) => path === "big.bin");
    return { name, version, digest, ...(await s3Access(service, { role: "read" })) };
  }

  test("huggingface_hub", async () => {
    const { name, version, digest, env } = await published();
    const { whole, patterned, ...found } = await python("clients", "with_hub.py", [name, scratch()], env);
    expect([basename(whole), await contentsOf(whole)]).toEqual([version, expected]);
    expect(pathsIn(patterned)).toEqual(["a b+c%20é#模型=&.txt", "small.txt"]);
    expect(found).toEqual({
      one: "small",
      etag: digest,
      top: ["a b+c%20é#模型=&.txt", "big.bin", "deep", "empty", "small.txt"],
      globbed: 3,
      middle: FILES["big.bin"].toString("hex", 1e6, 1e6 + 16),
      tags: ["main", "prod"],
      errors: ["RepositoryNotFoundError", "RevisionNotFoundError", "RemoteEntryNotFoundError"],
    });
  });

  test("@huggingface/hub", async () => {
    const { name, version, digest, key, env } = await published();
    const options = { repo: name, hubUrl: env.HF_ENDPOINT, accessToken: key };
    const snapshot = await hub.snapshotDownload({ ...options, cacheDir: scratch() });
    expect([basename(snapshot), await contentsOf(snapshot)]).toEqual([version, expected]);
    expect(await hub.fileDownloadInfo({ ...options, path: "big.bin" })).toMatchObject({
      etag: `"${digest}"`,
      size: 17 * MIB + 1,
    });
    expect(await hub.downloadFile({ ...options, path: "nope" })).toBeNull();
    await expect(hub.modelInfo({ ...options, name: "no/such" })).rejects.toBeInstanceOf(hub.HubApiError);
  });
});
