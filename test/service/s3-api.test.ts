import { createHash, createHmac } from "node:crypto";
import { createReadStream, readFileSync } from "node:fs";
import { join } from "node:path";
import { CopyObjectCommand, GetObjectCommand, PutObjectCommand } from "@aws-sdk/client-s3";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";
import { sql } from "drizzle-orm";
import { describe, expect, inject, test } from "vitest";
import { sha256Hex } from "../../protocol/checksums.ts";
import { comparePaths } from "../../protocol/paths.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { has } from "../support/available.ts";
import { usersBucket } from "../support/buckets.ts";
import { folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { bytesOf, s3Access } from "../support/s3.ts";
import { CREDENTIALS, createBucket } from "../support/servers.ts";
import { ownService, useService } from "../support/service.ts";

const md5 = (bytes) => createHash("md5").update(bytes).digest("hex");
const codeOfRefusal = (promise) =>
  promise.then(
    () => "succeeded",
    (error) => error.name,
  );

const kinds = [
  ["global volume", {}, () => ({ kind: "global" })],
  ["network volume in a directory", { directories: true }, () => ({ kind: "network", region: "eu-1", size: 1e9 })],
  ...(has.minio ? [["user's bucket", {}, async () => (await usersBucket(inject("shared").minio, {})).request]] : []),
];

describe.each(kinds)("on a %s", (_, options, requestOf) => {
  const service = useService({ ...options, policy: { allow_private_buckets: true } });
  async function setUp() {
    const { name: Bucket } = await service.client.createVolume({ ...(await requestOf()), name: fresh("bucket") });
    return { Bucket, ...(await s3Access(service)) };
  }

  test("an object comes back with its ETag, type and metadata, in ranges and on conditions", async () => {
    const { Bucket, s3 } = await setUp();
    const [object, Body] = [{ Bucket, Key: "dir/a b+é" }, seeded(Bucket, 2 * MIB + 5)];
    const attributes = { ContentType: "text/x-odd", CacheControl: "max-age=1", Metadata: { run: "42" } };
    const { ETag } = await s3.putObject({ ...object, Body, ...attributes });
    expect(ETag).toBe(`"${md5(Body)}"`);
    expect(await s3.headObject(object)).toMatchObject({ ...attributes, ETag, ContentLength: Body.length });
    for (const isSummed of [false, true]) {
      if (isSummed) await service.client.publish(`vol://${Bucket}`, Bucket);
      for (const [Range, from, to] of [
        [undefined, 0],
        ["bytes=1048570-1048580", 1048570, 1048581],
        ["bytes=-3", -3],
        ["bytes=2097152-", 2 * MIB],
      ]) {
        expect((await bytesOf(s3.getObject({ ...object, Range, IfMatch: ETag }))).equals(Body.subarray(from, to))).toBe(
          true,
        );
      }
    }
    const refusals = [
      s3.getObject({ ...object, Range: "bytes=9999999-" }),
      s3.getObject({ ...object, IfMatch: '"other"' }),
      s3.getObject({ ...object, IfUnmodifiedSince: new Date(0) }),
      s3.getObject({ Bucket, Key: "dir" }),
      s3.putObject({ ...object, Body: "x", IfNoneMatch: "*" }),
      s3.putObject({ ...object, Body: "x", IfMatch: '"other"' }),
    ];
    expect(await Promise.all(refusals.map(codeOfRefusal))).toEqual([
      "InvalidRange",
      "PreconditionFailed",
      "PreconditionFailed",
      "NoSuchKey",
      "PreconditionFailed",
      "PreconditionFailed",
    ]);
    await expect(s3.getObject({ ...object, IfNoneMatch: ETag })).rejects.toMatchObject({
      $metadata: { httpStatusCode: 304 },
    });
    await s3.copyObject({ Bucket, Key: "copy", CopySource: encodeURIComponent(`${Bucket}/${object.Key}`) });
    expect(await s3.headObject({ Bucket, Key: "copy" })).toMatchObject({ ...attributes, ETag });
    await s3.putObject({ Bucket, Key: "copy", Body: "new", IfMatch: ETag });
  });

  test("keys are listed in byte order, in pages, by any delimiter, and deleted together", async () => {
    const { Bucket, s3 } = await setUp();
    const keys = ["a-1", "a-2", "b/", "b/1", "b/2/3", "c <&>+.txt", "\uff5e", "😀"];
    for (const Key of keys) await s3.putObject({ Bucket, Key, Body: Buffer.alloc(0) });
    const list = async (options) => {
      const names = [];
      for (let page = { IsTruncated: true }; page.IsTruncated; ) {
        page = await s3.listObjectsV2({
          Bucket,
          MaxKeys: 2,
          ContinuationToken: page.NextContinuationToken,
          ...options,
        });
        names.push(
          ...[...(page.Contents ?? []), ...(page.CommonPrefixes ?? [])]
            .map(({ Key, Prefix }) => Key ?? Prefix)
            .sort(comparePaths),
        );
      }
      return names;
    };
    expect(await list({})).toEqual(keys);
    expect(await list({ Delimiter: "/" })).toEqual(["a-1", "a-2", "b/", ...keys.slice(5)]);
    expect(await list({ Prefix: "a", Delimiter: "-" })).toEqual(["a-"]);
    expect(await list({ Prefix: "c", EncodingType: "url" })).toEqual(["c%20%3C%26%3E%2B.txt"]);
    expect(await list({ StartAfter: "b/1" })).toEqual(keys.slice(4));
    const { Deleted } = await s3.deleteObjects({
      Bucket,
      Delete: { Objects: [...keys, "never/there"].map((Key) => ({ Key })) },
    });
    expect([Deleted.length, await list({})]).toEqual([keys.length + 1, []]);
  });

  test("a multipart upload takes parts of any size and in any order, and copied ones", async () => {
    const { Bucket, s3 } = await setUp();
    const [first, second] = [seeded(`${Bucket}1`, 5 * MIB + 3), seeded(`${Bucket}2`, 6 * MIB)];
    await s3.putObject({ Bucket, Key: "source", Body: second });
    const begin = async (Key) => ({
      Bucket,
      Key,
      UploadId: (await s3.createMultipartUpload({ Bucket, Key })).UploadId,
    });
    const [upload, abandoned] = [await begin("joined"), await begin("other/abandoned")];
    await s3.uploadPart({ ...upload, PartNumber: 9, Body: "last" });
    await s3.uploadPart({ ...upload, PartNumber: 8, Body: "not used" });
    await s3.uploadPart({ ...upload, PartNumber: 2, Body: "replaced" });
    await s3.uploadPart({ ...upload, PartNumber: 2, Body: first });
    expect(
      await codeOfRefusal(s3.uploadPart({ ...upload, PartNumber: 2, Body: "spoilt", ChecksumCRC32: "AAAAAA==" })),
    ).toBe("BadDigest");
    await s3.uploadPartCopy({
      ...upload,
      PartNumber: 5,
      CopySource: `${Bucket}/source`,
      CopySourceRange: `bytes=1-${6 * MIB - 1}`,
    });
    expect(await s3.listMultipartUploads({ Bucket, Delimiter: "/" })).toMatchObject({
      Uploads: [{ Key: "joined" }],
      CommonPrefixes: [{ Prefix: "other/" }],
    });
    const Parts = (await s3.listParts(upload)).Parts.filter(({ PartNumber }) => PartNumber !== 8).map(
      ({ PartNumber, ETag }) => ({ PartNumber, ETag }),
    );
    const complete = (Parts) => s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts } });
    expect(await codeOfRefusal(complete(Parts.toReversed()))).toBe("InvalidPartOrder");
    expect(await codeOfRefusal(complete([{ PartNumber: 2, ETag: "wrong" }]))).toBe("InvalidPart");
    const pieces = [first, second.subarray(1), Buffer.from("last")];
    const ETag = `"${md5(Buffer.from(pieces.map(md5).join(""), "hex"))}-3"`;
    for (const _ of ["once", "repeated"]) expect((await complete(Parts)).ETag).toBe(ETag);
    expect((await bytesOf(s3.getObject(upload))).equals(Buffer.concat(pieces))).toBe(true);
    await s3.abortMultipartUpload(abandoned);
    expect(await codeOfRefusal(s3.uploadPart({ ...abandoned, PartNumber: 1, Body: "late" }))).toBe("NoSuchUpload");
    expect((await s3.listMultipartUploads({ Bucket })).Uploads).toBeUndefined();
  });
});

describe("requests", () => {
  const service = useService();
  const object = { Bucket: "global", Key: "guarded" };

  /** A client that changes each request at one step: `build` is before the signature, and `deserialize` after it. */
  function meddling({ s3With }, step, change, settings) {
    const s3 = s3With({ requestChecksumCalculation: "WHEN_REQUIRED", ...settings });
    s3.middlewareStack.add(
      (next) => async (args) => {
        await change(args.request);
        return next(args);
      },
      { step, priority: "low" },
    );
    return s3;
  }

  const withBody = (body) => (request) => {
    request.body = body;
    request.headers["content-length"] = String(body.length);
    for (const name of Object.keys(request.headers)) if (name.includes("checksum")) delete request.headers[name];
  };

  test("that are wrong get S3's error for it, and change nothing", async () => {
    const [access, reader] = [await s3Access(service), await s3Access(service, { role: "read" })];
    await service.client.createAccount("other");
    const stranger = await s3Access(service, { role: "write", account: "other" });
    const { id } = await service.client.createVolume({ kind: "global", name: "ours" });
    const { s3, s3With, accessKeyId, secretAccessKey } = access;
    await s3.putObject({ ...object, Body: "original" });
    const put = (client, more) => client.putObject({ ...object, Body: "replaced", ...more });
    const deleteWith = (body) =>
      meddling(access, "build", withBody(body)).deleteObjects({ ...object, Delete: { Objects: [] } });
    const presigned = async (options, init) => {
      const url = await getSignedUrl(s3, new PutObjectCommand(object), options);
      throw {
        name: /<Code>(\w+)/.exec(await (await fetch(url, { method: "PUT", body: "replaced", ...init })).text())?.[1],
      };
    };
    const one = "<Object><Key>guarded</Key></Object>";
    for (const [code, attempt] of [
      ["SignatureDoesNotMatch", () => put(s3With({ credentials: { accessKeyId, secretAccessKey: "wrong" } }))],
      ["InvalidAccessKeyId", () => put(s3With({ credentials: { accessKeyId: "WSNOBODY", secretAccessKey } }))],
      ["RequestTimeTooSkewed", () => put(s3With({ systemClockOffset: -3600_000 }))],
      ["AccessDenied", () => presigned({ expiresIn: 60, signingDate: new Date(Date.now() - 120_000) })],
      ["AccessDenied", () => presigned({}, { headers: { "x-amz-copy-source": "global/other" } })],
      ["AccessDenied", () => put(reader.s3)],
      ["AccessDenied", () => reader.s3.deleteObject(object)],
      ["AccessDenied", () => put(s3, { Bucket: "models" })],
      ["NoSuchBucket", () => put(stranger.s3, { Bucket: "ours" })],
      ["NoSuchBucket", () => stranger.s3.listObjectsV2({ Bucket: id })],
      ["BadDigest", () => put(s3, { ContentMD5: Buffer.alloc(16).toString("base64") })],
      ["BadDigest", () => put(s3, { ChecksumSHA256: Buffer.alloc(32).toString("base64") })],
      ["BadDigest", () => put(s3, { ChecksumCRC64NVME: Buffer.alloc(8).toString("base64") })],
      ["XAmzContentSHA256Mismatch", () => put(meddling(access, "deserialize", withBody("REPLACED")))],
      ["MalformedXML", () => deleteWith(`<Delete>${one}`)],
      ["MalformedXML", () => deleteWith(`<!DOCTYPE d [<!ENTITY e "x">]><Delete>${one}</Delete>`)],
      ["MalformedXML", () => deleteWith(`<Delete>${one.repeat(1001)}</Delete>`)],
      ["MaxMessageLengthExceeded", () => deleteWith(`<Delete>${one}${" ".repeat(3 * MIB)}</Delete>`)],
      ["InvalidArgument", () => put(s3, { Key: "a/../guarded" })],
      ["InvalidRequest", () => put(s3, { Key: "guarded/below" })],
      ["KeyTooLongError", () => put(s3, { Key: "k".repeat(1025) })],
      ["NotImplemented", () => put(s3, { ServerSideEncryption: "AES256" })],
      ["NotImplemented", () => s3.putObjectAcl({ ...object, ACL: "public-read" })],
      ["NotImplemented", () => s3.deleteObjectTagging(object)],
    ]) {
      expect([String(attempt), await codeOfRefusal(attempt())]).toEqual([String(attempt), code]);
    }
    expect(String(await bytesOf(s3.getObject(object)))).toBe("original");
    expect(await (await fetch(await getSignedUrl(s3, new GetObjectCommand(object)))).text()).toBe("original");
    expect(await service.client.list("vol://global")).toHaveLength(1);
    expect(JSON.stringify(service.logs)).not.toMatch(/signature=|"error"/i);
  });

  test.each(["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"])(
    "with a trailing %s are verified",
    async (ChecksumAlgorithm) => {
      const { s3 } = await s3Access(service);
      const file = join(folderWith({ f: seeded(ChecksumAlgorithm, MIB + 1) }), "f");
      const reply = await s3.putObject({
        Bucket: "global",
        Key: ChecksumAlgorithm,
        Body: createReadStream(file),
        ChecksumAlgorithm,
      });
      expect(reply).toMatchObject({
        ETag: `"${md5(readFileSync(file))}"`,
        [`Checksum${ChecksumAlgorithm}`]: expect.any(String),
      });
    },
  );

  test("in signed chunks are verified chunk by chunk, as MinIO verifies them", async () => {
    const access = await s3Access(service);
    const content = seeded("chunks", 100_000);
    function send(client, secret, Bucket, spoil = (body) => body) {
      const chunks = [content.subarray(0, 65_536), content.subarray(65_536), Buffer.alloc(0)];
      const framed = (signatureOf) =>
        Buffer.concat(
          chunks.flatMap((chunk) => [
            Buffer.from(`${chunk.length.toString(16)};chunk-signature=${signatureOf(chunk)}\r\n`),
            chunk,
            Buffer.from("\r\n"),
          ]),
        );
      const s3 = meddling(client, "build", ({ headers }) => {
        headers["x-amz-content-sha256"] = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD";
        headers["x-amz-decoded-content-length"] = String(content.length);
        headers["content-length"] = String(framed(() => "0".repeat(64)).length);
      });
      s3.middlewareStack.add(
        (next) => (args) => {
          const { authorization, "x-amz-date": time } = args.request.headers;
          const scope = /Credential=[^/]+\/([^,]+)/.exec(authorization)[1];
          const key = scope
            .split("/")
            .reduce((last, part) => createHmac("sha256", last).update(part).digest(), `AWS4${secret}`);
          let previous = authorization.slice(-64);
          args.request.body = spoil(
            framed((chunk) => {
              previous = createHmac("sha256", key)
                .update(["AWS4-HMAC-SHA256-PAYLOAD", time, scope, previous, sha256Hex(""), sha256Hex(chunk)].join("\n"))
                .digest("hex");
              return previous;
            }),
          );
          return next(args);
        },
        { step: "deserialize" },
      );
      return s3.putObject({ Bucket, Key: "chunked", Body: content });
    }
    const flipped = (body) => body.fill(body[70_000] ^ 1, 70_000, 70_001);
    expect(await codeOfRefusal(send(access, access.secretAccessKey, "global", flipped))).toBe("SignatureDoesNotMatch");
    expect((await send(access, access.secretAccessKey, "global")).ETag).toBe(`"${md5(content)}"`);
    for (const endpoint of has.minio ? [inject("shared").minio] : []) {
      const minio = {
        s3With: (more) => access.s3With({ ...more, endpoint, region: "us-east-1", credentials: { ...CREDENTIALS } }),
      };
      expect((await send(minio, CREDENTIALS.secretAccessKey, await createBucket(endpoint))).ETag).toBe(
        `"${md5(content)}"`,
      );
    }
  });

  test("for a whole object's CRC have it checked against the parts'", async () => {
    const { s3 } = await s3Access(service);
    const [upload, parts] = [{ Bucket: "global", Key: "whole" }, [seeded("p", 5 * MIB), Buffer.from("end")]];
    upload.UploadId = (await s3.createMultipartUpload(upload)).UploadId;
    const Parts = [];
    for (const Body of parts)
      Parts.push({
        PartNumber: Parts.length + 1,
        ETag: (await s3.uploadPart({ ...upload, PartNumber: Parts.length + 1, Body, ChecksumAlgorithm: "CRC64NVME" }))
          .ETag,
      });
    const { ChecksumCRC64NVME } = await s3.putObject({
      Bucket: "global",
      Key: "same",
      Body: Buffer.concat(parts),
      ChecksumAlgorithm: "CRC64NVME",
    });
    const complete = (ChecksumCRC64NVME) =>
      s3.completeMultipartUpload({
        ...upload,
        MultipartUpload: { Parts },
        ChecksumCRC64NVME,
        ChecksumType: "FULL_OBJECT",
      });
    expect(await codeOfRefusal(complete(Buffer.alloc(8).toString("base64")))).toBe("BadDigest");
    await complete(ChecksumCRC64NVME);
    const digests = async () =>
      (await service.client.list("vol://global")).flatMap(
        ({ path, digest }) => (["whole", "same"].includes(path) && digest) || [],
      );
    await until("both are summed", async () => (await digests()).length === 2);
    expect(await service.rows(sql`select from copies where state = 'ready' and size = ${5 * MIB + 3}`)).toHaveLength(1);
  });

  test("that are presigned keep the headers which were moved into the URL", async () => {
    const { s3 } = await s3Access(service);
    await s3.putObject({ Bucket: "global", Key: "from", Body: "copied" });
    const copy = { Bucket: "global", Key: "to", CopySource: "global/from" };
    await fetch(await getSignedUrl(s3, new CopyObjectCommand(copy)), { method: "PUT" });
    expect(String(await bytesOf(s3.getObject(copy)))).toBe("copied");
    await fetch(await getSignedUrl(s3, new PutObjectCommand({ Bucket: "global", Key: "to" })), {
      method: "PUT",
      body: "put",
    });
    expect(String(await bytesOf(s3.getObject(copy)))).toBe("put");
  });

  test("whose bytes the store changes never enter a version", async () => {
    const own = await ownService({ jobs: false });
    await (await s3Access(own)).s3.putObject({ Bucket: "global", Key: "a", Body: "as it was sent" });
    const [store, [{ id }]] = [own.ctx.stores.get("global"), await own.rows(sql`select id from copies`)];
    await store.delete(objectKey(id));
    await store.putObject(objectKey(id), [Buffer.from("AS IT WAS SENT")], 14);
    await expect(own.withJobs(() => own.client.publish("vol://global", "m"))).rejects.toThrow(
      "does not hold the bytes that were sent",
    );
    await own.client.remove("vol://global/a");
    await own.withJobs(() => own.client.collect());
  });

  test("to a full volume are refused, part by part", async () => {
    const { s3 } = await s3Access(service);
    await service.client.createVolume({ kind: "network", name: "small", region: "eu-1", size: MIB });
    const upload = { Bucket: "small", Key: "a" };
    upload.UploadId = (await s3.createMultipartUpload(upload)).UploadId;
    await s3.uploadPart({ ...upload, PartNumber: 1, Body: Buffer.alloc(MIB) });
    expect(await codeOfRefusal(s3.uploadPart({ ...upload, PartNumber: 2, Body: "x" }))).toBe("QuotaExceeded");
    await s3.abortMultipartUpload(upload);
    await s3.putObject({ ...upload, Body: Buffer.alloc(MIB) });
  });

  test("by a worker key reach only its grants", async () => {
    const { name } = await service.deployed({ a: "a" });
    await service.client.createVolume({ kind: "global", name: "granted" });
    const { s3 } = await s3Access(service, { role: "worker", endpoint: name, write: ["vol://granted/out"] });
    await s3.putObject({ Bucket: "granted", Key: "out/a", Body: "a" });
    expect((await s3.listBuckets()).Buckets.map(({ Name }) => Name)).toEqual(["granted", "models"]);
    expect((await s3.listObjectsV2({ Bucket: "granted", Prefix: "out/" })).KeyCount).toBe(1);
    for (const attempt of [
      s3.putObject({ Bucket: "granted", Key: "output", Body: "a" }),
      s3.listObjectsV2({ Bucket: "granted", Prefix: "out" }),
      s3.getObject(object),
      s3.copyObject({ Bucket: "granted", Key: "out/b", CopySource: "global/guarded" }),
    ].map((promise) => promise.catch((error) => error))) {
      expect((await attempt).$metadata.httpStatusCode).toBe(404);
    }
  });
});
