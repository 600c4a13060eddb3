import { join } from "node:path";
import { ListObjectsV2Command, PutBucketVersioningCommand } from "@aws-sdk/client-s3";
import { expect, inject, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { skipTheWait } from "../support/copies.ts";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { allow_private_buckets: true } });
const { minio } = inject("shared");

/** A bucket with these objects below `top/`, whose folders `ship` publishes and deploys. */
async function bucketWith(objects) {
  const theirs = await usersBucket(minio, Object.fromEntries(Object.entries(objects).map(([k, v]) => [`top/${k}`, v])));
  const register = async (more) =>
    (await service.client.createVolume({ ...theirs.request, name: fresh("theirs"), ...more })).name;
  const name = await register({ prefix: "top" });
  const ship = async (folder) => {
    const { version } = await service.client.publish(`vol://${name}/${folder}`, `${name}:${folder}`);
    const { release } = await service.client.deploy(name, { models: [`${name}@${version}`] });
    await service.client.wait({ endpoint: name, release });
  };
  const listed = async () => (await theirs.s3.send(new ListObjectsV2Command({ Bucket: theirs.bucket }))).Contents;
  return { ...theirs, name, vol: `vol://${name}`, register, ship, listed, refusal: new RegExp(`endpoint "${name}"`) };
}

test("no command and no S3 request destroys what a release needs, through any volume on its bucket", async () => {
  const weights = fresh("weights");
  const { name, register, ship, listed, refusal } = await bucketWith({ "v1/w": weights, "a-spare": "spare" });
  const { client } = service;
  const { s3 } = await s3Access(service);
  const early = { Bucket: name, Key: "v1/w", ...(await s3.createMultipartUpload({ Bucket: name, Key: "v1/w" })) };
  const { ETag } = await s3.uploadPart({ ...early, PartNumber: 1, Body: "other" });
  await ship("v1");
  await client.copy(folderWith({ w: "other", new: "new" }), "vol://global/next", { recursive: true });
  const before = await listed();
  const routes = [
    [name, "v1/"],
    [await register({}), "top/v1/"],
    [await register({ prefix: "top/v1", endpointUrl: minio }), ""],
  ];
  for (const [Bucket, folder] of routes) {
    const [Key, place] = [`${folder}w`, `vol://${Bucket}/${folder}`];
    for (const attempt of [
      () => client.remove(`${place}w`),
      () => client.remove(`vol://${Bucket}`, { recursive: true }),
      () => client.move(`${place}w`, `${place}moved`),
      () => client.move(place, `vol://${name}/moved`),
      () => client.move("vol://global/next", place),
      () => client.copy(folderWith({ a: "", b: "", c: "", d: "", e: "", w: "" }), place, { recursive: true }),
      () => s3.putObject({ Bucket, Key, Body: "other" }),
      () => s3.copyObject({ Bucket, Key, CopySource: "global/next/w" }),
      () => s3.createMultipartUpload({ Bucket, Key }),
      () => s3.deleteObject({ Bucket, Key }),
      () => s3.deleteObjects({ Bucket, Delete: { Objects: [{ Key: "a-spare" }, { Key }] } }),
    ])
      await expect(attempt(), String(attempt)).rejects.toThrow(refusal);
    const same = await client.copy(folderWith({ w: weights }), place, { recursive: true });
    expect(same).toMatchObject({ unchanged: 1 });
  }
  const completion = { ...early, MultipartUpload: { Parts: [{ PartNumber: 1, ETag }] } };
  await expect(s3.completeMultipartUpload(completion)).rejects.toThrow(refusal);
  await s3.abortMultipartUpload(early);
  const upload = { path: "v1/w", size: 1, digest: "0".repeat(64) };
  expect((await service.call("POST", `/volumes/${name}/uploads`, upload)).body.code).toBe("in_use");
  expect(await listed()).toEqual(before);
  expect((await client.pull(scratch(), { endpoint: name })).sources.external).toBe(weights.length);
});

test("a folder is free once no release has it, though the live one has equal files", async () => {
  const folders = ["v1", "v2", "v3"];
  const files = folders.flatMap((folder) => [
    [`${folder}/w`, fresh("w")],
    [`${folder}/tokenizer`, "same"],
  ]);
  const { name, vol, ship, refusal } = await bucketWith(Object.fromEntries(files));
  const remove = (path) => service.client.remove(`${vol}/${path}`, { recursive: true });
  for (const folder of folders) await ship(folder);
  await expect(remove("v2")).rejects.toThrow(/previous release/);
  await skipTheWait(service);
  expect(await remove("v1")).toMatchObject({ files: 2 });
  const race = await Promise.allSettled([remove("v2/tokenizer"), remove("v3/tokenizer")]);
  expect(race.flatMap(({ reason }) => reason?.message ?? [])).toEqual([expect.stringMatching(refusal)]);
  expect((await service.client.pull(scratch(), { endpoint: name })).sources.external).toBeGreaterThan(0);
});

test("another endpoint's worker is not told the name, and a bucket with versions loses nothing", async () => {
  const { name, vol, ship, s3, bucket, put } = await bucketWith({ "v1/w": fresh("w") });
  await ship("v1");
  const { name: endpoint } = await service.deployed({ a: "a" });
  const { key } = await service.client.createKey({ name: "gpu", role: "worker", endpoint, write: [vol] });
  await expect(service.clientWith(key).remove(`${vol}/v1/w`)).rejects.toThrow(/a release of another endpoint/);

  await s3.send(new PutBucketVersioningCommand({ Bucket: bucket, VersioningConfiguration: { Status: "Enabled" } }));
  await put("top/v2/w", "kept");
  await ship("v2");
  await service.client.copy(join(folderWith({ w: "other" }), "w"), `${vol}/v2/w`);
  expect((await service.client.pull(scratch(), { endpoint: name })).sources.external).toBe("kept".length);
});
