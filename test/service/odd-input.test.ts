// The surfaces that have no OpenAPI description. Each request is a sound one with one odd value in it.

import fc from "fast-check";
import { expect, inject, test } from "vitest";
import { inParallel } from "../../protocol/batches.ts";
import { Requester } from "../../protocol/net/requester.ts";
import { s3Signer } from "../../server/stores/s3-location.ts";
import { has } from "../support/available.ts";
import { usersBucket } from "../support/buckets.ts";
import { fence } from "../support/fence.ts";
import { folderWith } from "../support/files.ts";
import { FUZZ } from "../support/properties.ts";
import { s3Access } from "../support/s3.ts";
import { ownService } from "../support/service.ts";

const FILES = { "a/b.txt": "text", empty: "" };
// biome-ignore format: a table
const ODD = [
  "", " ", "0", "-1", "1.5", "NaN", "2147483648", "9999999999", "9".repeat(400), "bytes=5-1", `bytes=0-${"9".repeat(400)}`,
  ".", "..", "../x", "a/..", "/", "//", "a//b", "a/", "a/b.txt/c", "%", "%00", "%ff", "%ed%a0%80", "'", '"', "\\", "<", "_", "*", "?", "#",
  "&#0;", "&#xD800;", "&#x110000;", "&#1;", "&x;", "__proto__", "constructor", "null", "00000000-0000-0000-0000-000000000000",
  "\0", "\x01", "\t", "\r\nx: y", "é", "\uffff", "\u{10ffff}", "a".repeat(256), "é".repeat(600), "a/".repeat(500), "x".repeat(9000),
];

/** A slot is a sound value between guillemets. Gives the requests as they are, and with an odd value in one slot. */
function variants(requests) {
  const slot = /«(.*?)»/g;
  const all = requests.flatMap((request) => {
    const text = JSON.stringify(request);
    return [...text.matchAll(slot)].flatMap(({ index }) =>
      ODD.map((odd) =>
        JSON.parse(text.replace(slot, (_, sound, at) => (at === index ? JSON.stringify(odd).slice(1, -1) : sound))),
      ),
    );
  });
  const sound = requests.map((request) => JSON.parse(JSON.stringify(request).replace(slot, "$1")));
  const numRuns = Math.min(all.length, 400 * FUZZ.scale);
  const [odd] = fc.sample(fc.shuffledSubarray(all, { minLength: numRuns, maxLength: numRuns }), {
    seed: FUZZ.seed,
    numRuns: 1,
  });
  return { sound, odd };
}

const requester = new Requester({ isDirect: true });
const fitForHeader = (headers = {}) =>
  Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, value.replace(/[^\t -~]/g, "").trim()]));

/** Sends the path as it is, where `fetch` would tidy it. */
function send(origin, target, { method, headers, body = "" }) {
  const url = { origin, host: new URL(origin).host, pathname: target, search: "" };
  const bytes = Buffer.from(body);
  return requester.send({
    method,
    url,
    headers: { "content-length": bytes.length, ...headers },
    body: [bytes],
    silenceMs: 60_000,
  });
}

async function expectNoServerError(service, requests, call) {
  const { sound, odd } = variants(requests);
  for (const request of sound) expect((await call(request)).status, JSON.stringify(request)).toBeLessThan(400);
  const failures = [];
  await inParallel(odd, 4, async (request) => {
    const { status, text } = await call(request);
    // 501 is S3's word for what it does not do, and no failure.
    if (status >= 500 && status !== 501) failures.push(`${JSON.stringify(request).slice(0, 200)}: ${status} ${text}`);
  });
  expect.soft(failures).toEqual([]);
  expect(service.logs.filter(({ level }) => level === "error")).toEqual([]);
}

const listing = { prefix: "«a/»", delimiter: "«/»", "max-keys": "«5»" };
const readsOf = (key) => [
  { method: "GET", key: "", query: { ...listing, marker: "«a»", "encoding-type": "«url»" } },
  { method: "GET", key: "", query: { ...listing, "list-type": "2", "start-after": "«a»", "continuation-token": "«»" } },
  {
    method: "GET",
    key: "",
    query: { uploads: "", prefix: "«a»", "key-marker": "«»", "upload-id-marker": "«»", "max-uploads": "«5»" },
  },
  {
    method: "GET",
    key,
    query: { "response-content-type": "«a/b»" },
    headers: { range: "«bytes=0-1»", "if-none-match": "«x»" },
  },
  { method: "HEAD", key, query: { partNumber: "«1»" }, headers: { "if-unmodified-since": "«»", "if-range": "«»" } },
];
const upload = { uploadId: "«UPLOAD»" };
const source = { "x-amz-copy-source": "«BUCKET»/«a/b.txt»" };
const WRITES = [
  {
    method: "PUT",
    key: "«new»",
    body: "x",
    headers: { "content-type": "«a/b»", "x-amz-meta-a": "«b»", "cache-control": "«no-store»" },
  },
  {
    method: "PUT",
    key: "«sum»",
    query: { "x-amz-meta-«a»": "«b»" },
    headers: { "x-amz-checksum-crc32": "«AAAAAA==»" },
  },
  { method: "PUT", key: "«copy»", headers: source },
  { method: "POST", key: "«parts»", query: { uploads: "" }, headers: { "content-type": "«a/b»" } },
  { method: "PUT", key: "«parts»", query: { ...upload, partNumber: "«1»" }, body: "x" },
  {
    method: "PUT",
    key: "parts",
    query: { ...upload, partNumber: "2" },
    headers: { ...source, "x-amz-copy-source-range": "«bytes=0-1»" },
  },
  { method: "GET", key: "parts", query: { ...upload, "part-number-marker": "«0»", "max-parts": "«5»" } },
  {
    method: "POST",
    key: "whole",
    query: { uploadId: "«ANOTHER»" },
    body: "<CompleteMultipartUpload><Part><PartNumber>«1»</PartNumber><ETag>«ETAG»</ETag></Part></CompleteMultipartUpload>",
  },
  {
    method: "POST",
    key: "",
    query: { delete: "" },
    body: "<Delete><Object><Key>«new»</Key><ETag>«»</ETag></Object></Delete>",
  },
  { method: "DELETE", key: "«copy»", headers: { "if-match": "«*»" } },
];

test.each(["global", "models", ...(has.minio ? ["external"] : [])])(
  "the S3 API answers odd input to the bucket %s with no server error",
  { timeout: 90_000 * FUZZ.scale },
  async (Bucket) => {
    const service = await ownService({ direct: true, policy: { allow_private_buckets: true } });
    const users = Bucket === "external" && (await usersBucket(inject("shared").minio, {}));
    const strays = fence(service.ctx, users ? [users.proxy.url] : []);
    if (users) await service.client.createVolume({ ...users.request, name: Bucket });
    const { s3, ...credentials } = await s3Access(service);
    let requests = readsOf("«m»/«main»/«a/b.txt»");
    if (Bucket === "models") await service.client.publish(folderWith(FILES), "m");
    else {
      await s3.putObject({ Bucket, Key: "a/b.txt", Body: "text" });
      const [open, another] = await Promise.all(
        ["parts", "whole"].map((Key) => s3.createMultipartUpload({ Bucket, Key })),
      );
      const { ETag } = await s3.uploadPart({ ...another, PartNumber: 1, Body: "x" });
      const values = { BUCKET: Bucket, UPLOAD: open.UploadId, ANOTHER: another.UploadId, ETAG: JSON.parse(ETag) };
      const text = JSON.stringify([...readsOf("«a/b.txt»"), ...WRITES]);
      requests = JSON.parse(text.replace(/BUCKET|UPLOAD|ANOTHER|ETAG/g, (name) => values[name]));
    }
    const sign = s3Signer({ bucket: Bucket, prefix: "", endpointUrl: service.url, region: "eu-1", credentials });
    await expectNoServerError(service, requests, async ({ key, query = {}, ...request }) => {
      const headers = fitForHeader(request.headers);
      const escaped = Object.keys(query).every((name) => /^[\w-]*$/.test(name)) ? query : {};
      const url = await sign(request.method, key, escaped, { signedAt: Date.now(), lifetimeMs: 600_000 }, headers);
      return send(service.url, url.slice(service.url.length), { ...request, headers });
    });
    expect(strays).toEqual([]);
  },
);

test("files may be named as JavaScript's own properties are", async () => {
  const { client, call } = await ownService({ direct: true });
  await client.copy(folderWith({ constructor: "a", "b.__proto__": "b" }), "vol://global", { recursive: true });
  const { items } = (await call("GET", "/volumes/global/files")).body;
  expect(items.map(({ contentType }) => contentType)).toEqual(["application/octet-stream", "application/octet-stream"]);
});

test("the Hub's routes answer odd input with no server error", { timeout: 90_000 * FUZZ.scale }, async () => {
  const service = await ownService({ direct: true });
  await service.client.publish(folderWith(FILES), "acme/m");
  const { key } = await s3Access(service);
  const api = ["api", "models", "«acme»", "«m»"];
  const pathsInfo = { method: "POST", path: [...api, "paths-info", "«main»"] };
  const requests = [
    {
      method: "GET",
      path: ["r", "«eu-1»", "acme", "«m»", "«resolve»", "«main»", "«a/b.txt»"],
      headers: { range: "«bytes=0-0»" },
    },
    { method: "HEAD", path: ["acme", "m", "resolve", "main", "«empty»"], headers: { range: "«bytes=0-0»" } },
    { method: "GET", path: [...api, "«revision»", "«main»"] },
    { method: "GET", path: [...api, "refs"] },
    { method: "GET", path: [...api, "tree", "«main»", "«»"], query: { recursive: "«1»", limit: "«1»", cursor: "«»" } },
    { ...pathsInfo, body: "paths=«a»&expand=«true»" },
    { ...pathsInfo, body: '{"paths": ["«a»"]}', headers: { "content-type": "«application/json»" } },
  ];
  await expectNoServerError(service, requests, async ({ path, query, ...request }) => {
    // Escapes in the odd values are left as they are, so that broken ones arrive.
    const target = `/hub/${path.map(encodeURIComponent).join("/").replaceAll("%25", "%")}?${new URLSearchParams(query)}`;
    const reply = await send(service.url, target, {
      ...request,
      headers: { ...fitForHeader(request.headers), authorization: `Bearer ${key}` },
    });
    // Node's own clients refuse a reply with 16 KiB of headers.
    expect(JSON.stringify(reply.headers).length).toBeLessThan(8192);
    return reply;
  });
});
