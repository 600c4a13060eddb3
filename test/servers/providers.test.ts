// MinIO, behind a proxy that behaves as other providers do.
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  GetObjectCommand,
  HeadObjectCommand,
  PutBucketLifecycleConfigurationCommand,
  PutBucketVersioningCommand,
  PutObjectCommand,
  UploadPartCommand,
} from "@aws-sdk/client-s3";
import { expect, inject, test } from "vitest";
import { CHUNK_BYTES } from "../../protocol/checksums.ts";
import { fateOfDeleted } from "../../server/stores/s3.ts";
import { usersBucket } from "../support/buckets.ts";
import { cliWith } from "../support/cli.ts";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { s3Access } from "../support/s3.ts";
import { s3Client } from "../support/servers.ts";
import { useService } from "../support/service.ts";

const { minio } = inject("shared");
const service = useService({ regions: ["eu-1"], policy: { allow_private_buckets: true } });

const XML = { "content-type": "application/xml" };
const notImplemented = (status) => ({ status, headers: XML, body: "<Error><Code>NotImplemented</Code></Error>" });
const isConditional = ({ headers }) => "if-match" in headers || "if-none-match" in headers;

async function pulled(model, path) {
  const dir = scratch();
  await service.client.pull(dir, { model });
  return readFileSync(join(dir, path));
}

async function registered(objects, rule) {
  const bucket = await usersBucket(minio, objects);
  bucket.proxy.rule = rule;
  const { name } = await service.client.createVolume({ ...bucket.request, name: fresh("mine") });
  return { ...bucket, name, api: (await s3Access(service)).s3 };
}

test("the type and metadata of a file that comes in parts stay out of the service's store", async () => {
  const { s3 } = await s3Access(service);
  const attributes = { ContentType: "text/html", Metadata: { owner: "me" } };
  await s3.send(new CreateMultipartUploadCommand({ Bucket: "global", Key: fresh("page"), ...attributes }));
  const isBegun = ({ method, url }) => method === "POST" && /[?&]uploads\b/.test(url);
  const { headers } = service.proxies.global.requests.findLast(isBegun);
  expect([headers["content-type"], headers["x-amz-meta-owner"]]).toEqual(["application/octet-stream", undefined]);
});

test.each([
  ["refuses UploadPartCopy, as GCS does", notImplemented(400)],
  ["takes UploadPartCopy for an empty upload", { status: 200, headers: { etag: '"empty"' }, body: "" }],
])("a changed file is sent whole to a store that %s", async (_, answer) => {
  const { global } = service.proxies;
  const isCopy = ({ headers }) => "x-amz-copy-source" in headers;
  global.rule = (seen) => (isCopy(seen) ? answer : seen.url.includes("x-id=") ? { status: 400 } : undefined);
  const [model, start] = [fresh("model"), randomBytes(CHUNK_BYTES)];
  const changed = Buffer.concat([start, Buffer.from("new")]);
  await service.client.publish(folderWith({ weights: Buffer.concat([start, Buffer.from("old")]) }), model);
  await service.client.publish(folderWith({ weights: changed }), model);
  expect(global.requests.some(isCopy)).toBe(true);
  expect((await pulled(model, "weights")).equals(changed)).toBe(true);
});

test("conditions hold on a bucket that takes none on a completion, as GCS does", async () => {
  let meanwhile;
  const { name, api, put, s3, bucket } = await registered({ other: "x" }, (seen) =>
    seen.method === "POST" && isConditional(seen) ? { ...notImplemented(400), before: meanwhile } : undefined,
  );
  const upload = async (Key, Body, condition) => {
    const { UploadId } = await api.send(new CreateMultipartUploadCommand({ Bucket: name, Key }));
    const target = { Bucket: name, Key, UploadId };
    const { ETag } = await api.send(new UploadPartCommand({ ...target, PartNumber: 1, Body }));
    const MultipartUpload = { Parts: [{ PartNumber: 1, ETag }] };
    return api.send(new CompleteMultipartUploadCommand({ ...target, MultipartUpload, ...condition }));
  };
  const read = async (Key) => (await s3.send(new GetObjectCommand({ Bucket: bucket, Key }))).Body.transformToString();
  meanwhile = () => put("raced", "the owner's");
  await expect(upload("raced", "ours", { IfNoneMatch: "*" })).rejects.toMatchObject({ name: "PreconditionFailed" });
  const { ETag } = await upload("new", "one", { IfNoneMatch: "*" });
  await upload("new", "two", { IfMatch: ETag });
  await expect(upload("new", "three", { IfMatch: ETag })).rejects.toMatchObject({ name: "PreconditionFailed" });
  expect([await read("raced"), await read("new")]).toEqual(["the owner's", "two"]);
});

test("conditions hold on a bucket that takes none on a PUT, as B2 does", async () => {
  const rule = (seen) => (seen.method === "PUT" && isConditional(seen) ? notImplemented(501) : undefined);
  const { name, api } = await registered({ other: "x" }, rule);
  const write = (Body) => api.send(new PutObjectCommand({ Bucket: name, Key: "lock", Body, IfNoneMatch: "*" }));
  await write("first");
  await expect(write("second")).rejects.toMatchObject({ name: "PreconditionFailed" });
  const { Body } = await api.send(new GetObjectCommand({ Bucket: name, Key: "lock" }));
  expect(await Body.transformToString()).toBe("first");

  // One that is too large to hold succeeds when it is sent again, as S3's clients do after a 503.
  const other = await registered({ other: "x" }, rule);
  const large = { Bucket: other.name, Key: "large", Body: randomBytes(CHUNK_BYTES + 1), IfNoneMatch: "*" };
  const s3 = (await s3Access(service)).s3With({ maxAttempts: 2 });
  expect((await s3.send(new PutObjectCommand(large))).$metadata.attempts).toBe(2);
});

test("a reply with a weak ETag and no length, as from R2 behind compression, never means an empty object", async () => {
  const compressed = ({ method }) => ({
    editHeaders(headers) {
      if (headers.etag) headers.etag = `W/${headers.etag}`;
      if (method !== "HEAD") return;
      delete headers["content-length"];
      headers["content-encoding"] = "gzip";
    },
  });
  service.proxies.global.rule = compressed;
  const { name, api, proxy } = await registered({ "m/notes.txt": "some text", "m/empty": "" }, compressed);
  const head = await api.send(new HeadObjectCommand({ Bucket: name, Key: "m/notes.txt" }));
  expect([head.ContentLength, head.ContentEncoding, head.ETag]).toEqual([
    9,
    undefined,
    expect.stringMatching(/^"\w+"$/),
  ]);
  const model = fresh("model");
  await service.client.publish(`vol://${name}/m`, model);
  expect([String(await pulled(model, "notes.txt")), String(await pulled(model, "empty"))]).toEqual(["some text", ""]);
  const dir = scratch();
  await cliWith(service.cli.env, "Python").json(["pull", dir, "--model", model]);
  expect(readFileSync(join(dir, "notes.txt"), "utf8")).toBe("some text");
  const { headers } = proxy.requests.find(({ method }) => method === "HEAD");
  expect([headers["accept-encoding"], headers.authorization.includes("accept-encoding")]).toEqual(["identity", false]);

  const own = fresh("model");
  await service.client.publish(folderWith({ notes: "in a store" }), own);
  expect(String(await pulled(own, "notes"))).toBe("in a store");
  const { checks } = await service.client.doctor();
  expect(checks.filter(({ store, status }) => store && status !== "ok")).toEqual([]);
});

test("a provider's demand for virtual-host style is named", async () => {
  const { proxy, request } = await usersBucket(minio, {});
  proxy.rule = () => ({ status: 400, headers: XML, body: "<Error><Code>PathStyleRequestNotAllowed</Code></Error>" });
  await expect(service.client.createVolume({ ...request, name: "path" })).rejects.toThrow("--addressing virtual");
});

test("doctor asks of a bucket that keeps versions for the lifecycle rule that frees their space", async () => {
  const [s3, Bucket] = [s3Client(minio), new URL(service.tables.stores["eu-1"].url).host];
  const lifecycle = async () => (await service.client.doctor()).checks.filter(({ check }) => check === "lifecycle");
  await s3.send(new PutBucketVersioningCommand({ Bucket, VersioningConfiguration: { Status: "Enabled" } }));
  const fix = expect.stringContaining("NoncurrentVersionExpiration");
  expect(await lifecycle()).toMatchObject([{ store: "eu-1", status: "warning", fix }]);

  const rule = {
    ID: "old",
    Status: "Enabled",
    Filter: { Prefix: "some/" },
    NoncurrentVersionExpiration: { NoncurrentDays: 7 },
  };
  await s3.send(new PutBucketLifecycleConfigurationCommand({ Bucket, LifecycleConfiguration: { Rules: [rule] } }));
  expect(await lifecycle()).toMatchObject([{ status: "ok", detail: expect.stringContaining("7 days") }]);

  for (const proxy of Object.values(service.proxies))
    proxy.rule = ({ url }) => (/\?(versioning|lifecycle)/.test(url) ? { status: 403 } : undefined);
  const allow = expect.stringContaining("s3:GetLifecycleConfiguration");
  expect(await lifecycle()).toMatchObject([{ store: "eu-1", status: "warning", fix: allow }]);

  const useless = [
    { Status: "Disabled" },
    { Filter: { Prefix: "other/" } },
    { Filter: { And: { Prefix: "some/", Tags: [{ Key: "a", Value: "b" }] } } },
    { Filter: { ObjectSizeLessThan: 100 } },
    { NoncurrentVersionExpiration: { NoncurrentDays: 7, NewerNoncurrentVersions: 1 } },
    { NoncurrentVersionExpiration: undefined, Expiration: { ExpiredObjectDeleteMarker: true } },
  ].map((change) => ({ ...rule, ...change }));
  expect(fateOfDeleted(useless, "some/prefix/blobs/")).toEqual({ kept: "forever" });
});
