// What every route answers to every caller. A row's `request` aims it at something of the first account, made anew for
// each call that will succeed. `by` is the key that is to own whatever has an owner.
import { createHash } from "node:crypto";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { fresh } from "../../support/files.ts";
import { fillsRequest } from "../../support/fills.ts";
import { CREDENTIALS } from "../../support/servers.ts";
import { CONTENT, manifestEntry } from "./world.ts";

/** Callers with no working key get one answer from each surface, so they have no column. */
export const COLUMNS = ["otherWorker", "worker", "read", "scopedOut", "scopedIn", "write", "operator", "stranger"];

// "own" is a success that shows and changes only what is the caller's.
const ANY_KEY = "     own  ok   ok   ok   ok   ok   ok   own";
const SERVED = "      404  ok   ok   ok   ok   ok   ok   404";
const LISTS = "       404  404  ok   ok   ok   ok   ok   own";
const SHOWS = "       404  404  ok   ok   ok   ok   ok   404";
const IN_PLACE = "    404  ok   403  403  ok   ok   ok   404";
const OWN_WRITE = "   404  ok   403  404  ok   ok   ok   404";
const OWN_PUBLISH = " 404  404  403  404  ok   ok   ok   404";
const IN_SCOPE = "    404  404  403  403  ok   ok   ok   404";
const WRITERS = "     404  404  403  ok   ok   ok   ok   own";
const MAKES = "       404  404  403  403  403  ok   ok   own";
const UNSCOPED = "    404  404  403  403  403  ok   ok   404";
const OPERATORS = "   404  404  403  403  403  403  ok   403";

const FILE = "granted/private.txt";
const MODEL = "private-model";
const newPath = () => `granted/${fresh("private")}`;

function row(route, outcomes, request, more = {}) {
  return { route, outcomes: outcomes.trim().split(/\s+/), request, ...more };
}

/** A row whose route's one parameter is `target`, or what that makes. */
function api(route, outcomes, { target, body, query = "", ...more } = {}) {
  const [method, pattern] = route.split(" ");
  const made = (value, ...args) => (typeof value === "function" ? value(...args) : value);
  const request = async (world, by) => {
    const value = await made(target, world, by);
    return { method, path: pattern.replace(/:\w+/, value) + query, body: await made(body, world, by) };
  };
  return row(route, outcomes, request, more);
}

async function call({ service }, by, method, path, body) {
  const reply = await service.call(method, path, body, by.key);
  if (reply.status !== 200) throw new Error(`${method} ${path}: ${reply.body.detail}`);
  return reply.body;
}

async function newModel({ client, source }) {
  return (await client.publish(source, `${fresh("private-model")}:prod`)).model;
}

async function deletedModel(world) {
  return (await world.client.deleteModel(await newModel(world))).model;
}

async function protectedModel(world) {
  return (await call(world, world.callers.write, "PUT", `/models/${await newModel(world)}/protection`)).model;
}

async function newTag({ client }) {
  return `${MODEL}:${(await client.tag(`${MODEL}:prod`, fresh("private"))).tag}`;
}

async function newEndpoint({ client }) {
  const name = fresh("private-endpoint");
  for (const subdir of ["a", "b"]) await client.deploy(name, { models: [`${MODEL}:prod=${subdir}`], lazy: true });
  return name;
}

async function newCanary({ client }) {
  const name = await newEndpoint({ client });
  await client.deploy(name, { models: [`${MODEL}:prod=c`], canary: 10 });
  return name;
}

async function newFile({ client, source }, volume = "private-data") {
  const path = newPath();
  await client.copy(`${source}/private.txt`, `vol://${volume}/${path}`);
  return path;
}

const VOLUMES = {
  global: () => ({}),
  network: () => ({ region: "us-1", size: 10e9 }),
  external: ({ bucket }) => ({ ...bucket, ...CREDENTIALS }),
};
const newVolume = (kind) => async (world) =>
  (await world.client.createVolume({ kind, name: fresh("private-volume"), ...VOLUMES[kind](world) })).id;

/** The service itself is the receiver, and refuses what it is sent. */
const webhookRequest = ({ service }) => ({ url: `${service.url}/no-receiver`, events: ["copy.lost"] });

const newWebhook = async (world) =>
  (await call(world, world.callers.write, "POST", "/webhooks", webhookRequest(world))).id;

const newKey = async (world, by) =>
  (await call(world, by, "POST", "/keys", { name: fresh("private"), role: "read" })).id;

const newPublish = (request) => async (world, by) =>
  (await call(world, by, "POST", "/publishes", { model: MODEL, tag: fresh("private"), ...request })).id;

const listedPublish = (content) => async (world, by) => {
  const id = await newPublish()(world, by);
  await call(world, by, "POST", `/publishes/${id}/files`, { files: [manifestEntry("private.txt", content)] });
  return id;
};

const newWrite = (content) => async (world, by) =>
  (await call(world, by, "POST", "/volumes/private-data/writes", { files: [manifestEntry(newPath(), content)] })).id;

/** A row for a file that has been begun through the service. */
function inStream(route, aim, more) {
  const [method, pattern] = route.split(" ");
  const request = async (world, by) => {
    const file = { path: newPath(), size: 0 };
    const { id } = await call(world, by, "POST", "/volumes/private-data/streams", file);
    const { query = "", body } = aim({ ...file, id });
    return { method, path: pattern.replace(":name", "private-data") + query, body };
  };
  return row(route, IN_PLACE, request, more);
}

const UNSENT = "private, and never sent";
const unsent = { digests: [manifestEntry("", UNSENT).digest] };
const garbled = { blobs: [{ digest: unsent.digests[0], content: btoa("other bytes") }] };
const storedRange = { base: manifestEntry("").digest, baseOffset: 0, length: 1 };
const firstSource = async ({ client }) => (await client.resolve({ endpoint: "private-chat" })).files[0].sources[0];

async function cacheKey({ client }) {
  return { release: (await client.status("private-chat")).live.id, fingerprint: sha256Hex(fresh("device")) };
}

async function cacheRequest(world) {
  const { path: _, ...sums } = manifestEntry("", UNSENT);
  return { ...(await cacheKey(world)), ...sums };
}

async function sentCache(world, by) {
  const { write } = await call(world, by, "POST", "/endpoints/private-chat/compile-caches", await cacheRequest(world));
  await call(world, by, "POST", `/writes/${write.id}/blobs`, {
    blobs: [{ digest: write.missing[0], content: btoa(UNSENT) }],
  });
  return write.id;
}

const V1 = [
  api("GET /v1/whoami", ANY_KEY),
  api("GET /v1/regions", LISTS),
  api("GET /v1/usage", LISTS),
  api("GET /v1/audit", LISTS),
  api("GET /v1/events", LISTS),
  api("POST /v1/webhooks", MAKES, { body: webhookRequest, records: "webhook.add" }),
  api("GET /v1/webhooks", LISTS),
  api("GET /v1/webhooks/:id/failures", SHOWS, { target: newWebhook }),
  api("POST /v1/webhooks/:id/retry", UNSCOPED, { target: newWebhook, body: {}, records: "webhook.retry" }),
  api("DELETE /v1/webhooks/:id", UNSCOPED, { target: newWebhook, records: "webhook.delete" }),
  api("GET /v1/keys", "404 404 403 ok ok ok ok own"),
  ...["usage", "audit", "keys"].map((list) =>
    api(`GET /v1/${list}`, "404 404 403 403 403 403 ok 403", { query: "?account=third", note: "of another account" }),
  ),
  api("POST /v1/accounts", OPERATORS, { body: () => ({ name: fresh("account") }), records: "account.create" }),
  api("POST /v1/keys", "404 404 403 ok ok ok ok own", { body: { name: "new", role: "read" }, records: "key.create" }),
  api("POST /v1/keys", IN_SCOPE, {
    note: "for a worker",
    body: { name: "new", role: "worker", endpoint: "private-chat" },
    records: "key.create",
  }),
  ...[{ role: "write" }, { role: "read", account: "third" }, { role: "read", rateLimit: 1e9 }].map((wider) =>
    api("POST /v1/keys", OPERATORS, {
      note: JSON.stringify(wider),
      body: { name: "new", ...wider },
      records: "key.create",
    }),
  ),
  api("PUT /v1/keys/:key/expiry", IN_SCOPE, { target: newKey, body: { expiresInMs: 60_000 }, records: "key.expire" }),
  api("PUT /v1/keys/:key/rate-limit", OPERATORS, { target: newKey, body: { rateLimit: 5 }, records: "key.limit" }),
  api("DELETE /v1/keys/:key", IN_SCOPE, { target: newKey, records: "key.revoke" }),
  api("DELETE /v1/keys/:key", "404 404 403 403 403 403 ok 404", {
    note: "of another write key",
    target: async ({ client }) => (await client.createKey({ name: fresh("private"), role: "write" })).name,
    records: "key.revoke",
  }),

  api("POST /v1/endpoints/:name/resolve", SERVED, { target: "private-chat", body: { region: "eu-1" } }),
  api("POST /v1/fills", SERVED, {
    body: ({ service, callers }, by) => fillsRequest(service, by === callers.worker ? "private-chat" : undefined),
  }),
  api("POST /v1/endpoints/:name/reports", SERVED, {
    target: "private-chat",
    body: async ({ client }) => ({ release: (await client.status("private-chat")).live.id, seconds: 1, sources: {} }),
  }),
  api("POST /v1/endpoints/:name/compile-caches/resolve", IN_PLACE, { target: "private-chat", body: cacheKey }),
  api("POST /v1/endpoints/:name/compile-caches", IN_PLACE, { target: "private-chat", body: cacheRequest }),
  api("POST /v1/writes/:id/commit", OWN_WRITE, {
    note: "of a compile cache",
    target: sentCache,
    records: "endpoint.cache",
  }),
  api("GET /v1/cold-starts", LISTS),
  api("GET /v1/cold-starts", SHOWS, { query: "?endpoint=private-chat", note: "of one endpoint" }),
  api("GET /v1/overview", LISTS),
  api("GET /v1/stuck", LISTS),
  api("GET /v1/search", LISTS, { query: "?search=model" }),
  api("GET /v1/volumes/:name/contents", SHOWS, { target: "private-data" }),
  api("GET /v1/endpoints", LISTS),
  api("GET /v1/endpoints/:name", SHOWS, { target: "private-chat" }),
  api("POST /v1/endpoints/:name/watch", SERVED, { target: "private-chat", body: {} }),
  api("GET /v1/endpoints/:name/workers", SHOWS, { target: "private-chat" }),
  api("GET /v1/endpoints/:name/releases", SHOWS, { target: "private-chat" }),
  api("PUT /v1/endpoints/:name", IN_SCOPE, {
    target: newEndpoint,
    body: { models: [`${MODEL}:prod`] },
    records: "endpoint.deploy",
  }),
  api("DELETE /v1/endpoints/:name", IN_SCOPE, { target: newEndpoint, records: "endpoint.delete" }),
  api("POST /v1/endpoints/:name/promote", IN_SCOPE, { target: newCanary, records: "endpoint.promote" }),
  api("POST /v1/endpoints/:name/rollback", IN_SCOPE, { target: newEndpoint, records: "endpoint.rollback" }),
  api("POST /v1/endpoints/:name/warm", IN_SCOPE, { target: "private-chat", records: "endpoint.warm" }),

  api("POST /v1/publishes", "404 404 403 403 ok ok ok own", { body: { model: MODEL, tag: "prod" } }),
  api("POST /v1/publishes", IN_SCOPE, {
    note: "from a volume",
    body: { model: "private-new", source: "private-data" },
  }),
  api("POST /v1/publishes/:id/files", OWN_PUBLISH, { target: newPublish(), body: { files: [manifestEntry("a")] } }),
  api("POST /v1/publishes/:id/snapshot", OWN_PUBLISH, {
    target: newPublish({ source: "private-data" }),
    body: { files: [{ path: "a", from: FILE, size: CONTENT.length, etag: manifestEntry("").digest }] },
  }),
  api("POST /v1/publishes/:id/blobs", OWN_PUBLISH, { target: listedPublish(UNSENT), body: garbled }),
  api("POST /v1/publishes/:id/uploads", OWN_PUBLISH, { target: listedPublish(UNSENT), body: unsent }),
  api("GET /v1/publishes/:id/bases", OWN_PUBLISH, { target: newPublish() }),
  api("POST /v1/publishes/:id/sums", OWN_PUBLISH, { target: newPublish(), body: { ranges: [storedRange] } }),
  api("POST /v1/publishes/:id/patches", OWN_PUBLISH, {
    target: listedPublish(UNSENT),
    body: { digest: unsent.digests[0], offset: 0, segments: [{ ...storedRange, offset: 0, length: UNSENT.length }] },
  }),
  api("POST /v1/publishes/:id/commit", OWN_PUBLISH, { target: listedPublish(), records: "version.publish tag.move" }),
  api("POST /v1/inspections/files", WRITERS, { body: { files: [{ path: "a", size: 1, pieces: [] }] } }),
  api("POST /v1/inspections/listing", WRITERS, { body: { files: "1 a\0" } }),
  // To give up what is not there is no error, and another's is not there.
  api("DELETE /v1/publishes/:id", "404 404 403 own ok ok ok own", { target: newPublish() }),

  api("GET /v1/models", LISTS),
  ...["", "/versions", "/files"].map((part) => api(`GET /v1/models/:ref${part}`, SHOWS, { target: `${MODEL}:prod` })),
  api("POST /v1/models/:ref/resolve", SERVED, { target: `${MODEL}:prod` }),
  api("POST /v1/models/:ref/tags", IN_SCOPE, {
    target: `${MODEL}:prod`,
    body: () => ({ tag: fresh("private") }),
    records: "tag.move",
  }),
  api("DELETE /v1/models/:ref", IN_SCOPE, { target: newModel, records: "version.delete" }),
  api("DELETE /v1/models/:ref", IN_SCOPE, { note: "of a tag", target: newTag, records: "tag.delete" }),
  api("POST /v1/models/:ref/restore", IN_SCOPE, { target: deletedModel, records: "version.restore" }),
  api("POST /v1/models/:ref/rename", UNSCOPED, {
    target: newModel,
    body: () => ({ name: fresh("renamed") }),
    records: "model.rename",
  }),
  api("PUT /v1/models/:ref/retention", IN_SCOPE, { target: newModel, body: { keep: 3 }, records: "retention.set" }),
  api("DELETE /v1/models/:ref/retention", IN_SCOPE, { target: newModel, records: "retention.clear" }),
  api("PUT /v1/models/:ref/protection", IN_SCOPE, { target: newModel, records: "model.protect" }),
  api("DELETE /v1/models/:ref/protection", OPERATORS, { target: protectedModel, records: "model.unprotect" }),
  api("DELETE /v1/models/:ref", "404 404 403 403 403 403 403 404", {
    note: "that is protected",
    target: protectedModel,
  }),

  api("GET /v1/volumes", LISTS),
  api("GET /v1/volumes/:name", SHOWS, { target: "private-bucket" }),
  api("POST /v1/volumes", MAKES, { body: () => ({ kind: "global", name: fresh("new") }), records: "volume.create" }),
  api("PATCH /v1/volumes/:name", UNSCOPED, {
    target: newVolume("network"),
    body: { size: 20e9 },
    records: "volume.change",
  }),
  api("PUT /v1/volumes/:name/key", UNSCOPED, { target: "private-bucket", body: CREDENTIALS, records: "volume.rotate" }),
  api("DELETE /v1/volumes/:name", UNSCOPED, { target: newVolume("global"), records: "volume.delete" }),

  ...["private-data", "private-bucket"].flatMap((target) => [
    api("GET /v1/volumes/:name/files", SERVED, { note: target, target, query: "?folder=granted" }),
    api("GET /v1/volumes/:name/files", SHOWS, { note: `the top of ${target}`, target }),
    api("GET /v1/volumes/:name/path", SERVED, { note: target, target, query: `?path=${FILE}` }),
    api("POST /v1/volumes/:name/reads", SERVED, { note: target, target, body: { paths: [FILE] } }),
    api("POST /v1/volumes/:name/links", SERVED, { note: target, target, body: { path: FILE } }),
    api("POST /v1/volumes/:name/checks", IN_PLACE, { note: target, target, body: { folder: "granted" } }),
    api("POST /v1/volumes/:name/deletions", IN_PLACE, {
      note: target,
      target,
      body: async (world) => ({ files: [{ path: await newFile(world, target) }] }),
      records: "files.delete",
    }),
  ]),
  ...[
    [IN_PLACE, newPath, "inside its place"],
    ["404 404 403 403 403 ok ok 404", () => fresh("private"), "out of its place"],
  ].map(([outcomes, to, note]) =>
    api("POST /v1/volumes/:name/renames", outcomes, {
      note,
      target: "private-data",
      body: async (world) => ({ from: await newFile(world), to: to() }),
      records: "files.rename",
    }),
  ),
  api("POST /v1/volumes/:name/uploads", IN_PLACE, {
    target: "private-bucket",
    body: () => ({ path: newPath(), size: 0, digest: manifestEntry("").digest }),
    records: "files.write",
  }),
  api("POST /v1/volumes/:name/writes", IN_PLACE, { target: "private-data", body: { files: [manifestEntry(FILE)] } }),
  api("POST /v1/volumes/:name/streams", IN_PLACE, {
    target: "private-data",
    body: () => ({ path: newPath(), size: 1 }),
  }),
  inStream("PUT /v1/volumes/:name/streams", ({ id, path }) => ({ query: `?id=${id}&path=${path}&part=1`, body: {} })),
  inStream("POST /v1/volumes/:name/streams/commit", (body) => ({ body }), { records: "files.write" }),
  inStream("DELETE /v1/volumes/:name/streams", ({ id, path }) => ({ query: `?id=${id}&path=${path}` })),
  api("POST /v1/writes/:id/blobs", OWN_WRITE, { target: newWrite(UNSENT), body: garbled }),
  api("POST /v1/writes/:id/uploads", OWN_WRITE, { target: newWrite(UNSENT), body: unsent }),
  api("POST /v1/writes/:id/commit", OWN_WRITE, { target: newWrite(), records: "files.write" }),
  api("DELETE /v1/writes/:id", "own ok 403 own ok ok ok own", { target: newWrite() }),

  api("POST /v1/copies/:id/reports", SERVED, {
    target: async (world) => (await firstSource(world)).copy,
    body: { block: 0 },
  }),
  api("GET /metrics", OPERATORS),
  api("GET /v1/doctor", OPERATORS),
  api("POST /v1/doctor/trials", OPERATORS, { body: { store: "global" } }),
  api("DELETE /v1/doctor/trials/:id", OPERATORS, {
    target: async (world) =>
      (await call(world, world.callers.operator, "POST", "/doctor/trials", { store: "global" })).id,
  }),
  api("POST /v1/gc", OPERATORS),
  // This service has no old secret to rotate from.
  api("POST /v1/secret/rotate", "404 404 403 403 403 403 409 403"),
  // This store is still in the configuration.
  api("DELETE /v1/stores/:name", "404 404 403 403 403 403 409 403", { target: () => "eu-1" }),
  api("POST /v1/checks", OPERATORS),
  api("GET /v1/checks/:id", OPERATORS, {
    target: async (world) => (await call(world, world.callers.operator, "POST", "/checks")).id,
  }),
];

const authentication = { type: "ACCESS_KEY", ...CREDENTIALS };
const RUNPOD_BODIES = {
  global: () => ({}),
  network: () => ({ size: 10, dataCenter: "us-1" }),
  external: ({ bucket }) => ({ connection: { protocol: "S3", ...bucket, authentication } }),
};

const V2 = [
  ...Object.entries(RUNPOD_BODIES).flatMap(([kind, bodyIn]) => {
    const [path, target] = [`/v2/${kind}-volumes`, newVolume(kind)];
    return [
      api(`GET ${path}`, LISTS),
      api(`POST ${path}`, MAKES, { body: (world) => ({ name: "New", ...bodyIn(world) }), records: "volume.create" }),
      api(`GET ${path}/:id`, SHOWS, { target }),
      api(`PATCH ${path}/:id`, UNSCOPED, { target, body: { name: "Renamed" }, records: "volume.change" }),
      api(`DELETE ${path}/:id`, UNSCOPED, { target, records: "volume.delete" }),
    ];
  }),
  api("PUT /v2/external-volumes/:id/authentication", UNSCOPED, {
    target: "private-bucket",
    body: authentication,
    records: "volume.rotate",
  }),
  api("GET /v2/catalog/datacenters", LISTS),
  api("GET /v2/catalog/datacenters/:id", LISTS, { target: "eu-1" }),
];

function hub(action, path, outcomes = SERVED, body = undefined) {
  const method = action.split(" ")[0];
  return ["/hub", "/hub/r/eu-1"].map((note) =>
    row(`Hub ${action}`, outcomes, () => ({ method, path: `${note}/${path}`, body }), { note }),
  );
}

const HUB = [
  hub("GET whoami", "api/whoami-v2", ANY_KEY),
  hub("GET resolve", `${MODEL}/resolve/prod/private.txt`),
  hub("GET raw", `${MODEL}/raw/prod/private.txt`),
  hub("GET api", `api/models/${MODEL}`),
  hub("GET api revision", `api/models/${MODEL}/revision/prod`),
  hub("GET api tree", `api/models/${MODEL}/tree/prod`),
  hub("GET api refs", `api/models/${MODEL}/refs`),
  hub("GET api auth-check", `api/models/${MODEL}/auth-check`),
  hub("POST api paths-info", `api/models/${MODEL}/paths-info/prod`, SERVED, "paths=private.txt"),
].flat();

/** `request` gives the path, or the path with more. */
function s3(operation, outcomes, request, more) {
  const aim = async (world, by) => {
    const aimed = typeof request === "function" ? await request(world, by) : request;
    return { method: operation.split(" ")[0], ...(typeof aimed === "string" ? { path: aimed } : aimed) };
  };
  return row(`S3 ${operation}`, outcomes, aim, more);
}

/** The address of a multipart upload that has one part. */
async function newUpload(Bucket, { s3 }) {
  const Key = newPath();
  const { UploadId } = await s3.createMultipartUpload({ Bucket, Key });
  await s3.uploadPart({ Bucket, Key, UploadId, PartNumber: 1, Body: CONTENT });
  return `/${Bucket}/${Key}?uploadId=${UploadId}`;
}

const PART = `<Part><PartNumber>1</PartNumber><ETag>${createHash("md5").update(CONTENT).digest("hex")}</ETag></Part>`;
const from = (source) => ({ "x-amz-copy-source": source });

function onBucket(bucket) {
  const [file, note, records] = [`/${bucket}/${FILE}`, bucket, "files.write"];
  const inUpload = (more) => async (_, by) => ({ ...more, path: (await newUpload(bucket, by)) + (more?.query ?? "") });
  return [
    s3("HEAD bucket", SERVED, `/${bucket}`, { note }),
    s3("PUT bucket", "501 409 409 409 409 409 - 501", `/${bucket}`, { note }),
    s3("GET bucket", SERVED, `/${bucket}?list-type=2&prefix=granted/`, { note }),
    s3("GET bucket", SHOWS, `/${bucket}`, { note: `the top of ${bucket}` }),
    s3("GET bucket location", SERVED, `/${bucket}?location`, { note }),
    s3("GET bucket uploads", SERVED, `/${bucket}?uploads`, { note }),
    s3("GET object", SERVED, file, { note }),
    s3("HEAD object", SERVED, file, { note }),
    s3("GET object tagging", SERVED, `${file}?tagging`, { note }),
    s3("PUT object", IN_PLACE, () => ({ path: `/${bucket}/${newPath()}`, body: CONTENT }), { note, records }),
    s3("PUT object copy", IN_PLACE, () => ({ path: `/${bucket}/${newPath()}`, headers: from(file) }), {
      note,
      records,
    }),
    s3("DELETE object", IN_PLACE, async (world) => `/${bucket}/${await newFile(world, bucket)}`, {
      note,
      records: "files.delete",
    }),
    // A worker key is told of each key that is not its own, inside a 200.
    s3(
      "POST bucket delete",
      "own ok 403 403 ok ok ok 404",
      async (world) => ({
        path: `/${bucket}?delete`,
        body: `<Delete><Object><Key>${await newFile(world, bucket)}</Key></Object></Delete>`,
      }),
      { note, records: "files.delete" },
    ),
    s3("POST object uploads", IN_PLACE, () => `/${bucket}/${newPath()}?uploads`, { note }),
    s3("PUT object uploadId", IN_PLACE, inUpload({ query: "&partNumber=2", body: CONTENT }), { note }),
    s3("PUT object uploadId copy", IN_PLACE, inUpload({ query: "&partNumber=2", headers: from(file) }), { note }),
    s3("GET object uploadId", IN_PLACE, inUpload(), { note }),
    s3(
      "POST object uploadId",
      IN_PLACE,
      inUpload({ body: `<CompleteMultipartUpload>${PART}</CompleteMultipartUpload>` }),
      { note, records },
    ),
    s3("DELETE object uploadId", IN_PLACE, inUpload(), { note }),
  ];
}

const MODEL_FILE = `/models/${MODEL}/prod/private.txt`;
const READ_ONLY = "403 403 403 403 403 403 - 403";

const S3 = [
  s3("GET service", ANY_KEY, "/"),
  ...["private-data", "private-bucket"].flatMap(onBucket),
  s3("GET bucket", ANY_KEY, "/models", { note: "models" }),
  s3("GET object", SERVED, MODEL_FILE, { note: "models" }),
  s3("PUT object", READ_ONLY, { path: MODEL_FILE, body: "other" }, { note: "models" }),
  s3("DELETE object", READ_ONLY, MODEL_FILE, { note: "models" }),
  s3(
    "PUT object copy",
    "404 404 403 403 403 ok - 404",
    () => ({ path: `/global/${fresh("copy")}`, headers: from(MODEL_FILE) }),
    {
      note: "from models to a volume that every account has",
      records: "files.write",
    },
  ),
];

const pathOf = (url) => url.replace(/^https?:\/\/[^/]+/, "");
const readUrl = async (world) => pathOf((await firstSource(world)).url);

async function partUrl(world) {
  const [{ write }, content] = [world.callers, fresh("part").padEnd(UNSENT.length)];
  const id = await newWrite(content)(world, write);
  const { uploads } = await call(world, write, "POST", `/writes/${id}/uploads`, {
    digests: [manifestEntry("", content).digest],
  });
  return pathOf(uploads[0].parts[0].url);
}

async function linkUrl(world) {
  return pathOf((await call(world, world.callers.read, "POST", "/volumes/private-data/links", { path: FILE })).url);
}

/** Where a key counts for nothing, so that all get the same answer. */
function keyless(route, outcome, note, path, body = undefined) {
  const request = async (world) => ({ method: route.split(" ")[0], path: await path(world), body });
  return row(route, outcome, request, { note, isKeyless: true });
}

const unsigned = (url) => async (world) => (await url(world)).replace(/signature=.*/, "");

const KEYLESS = [
  keyless("GET /healthz", "own", "", () => "/healthz"),
  keyless("GET /console", "own", "", () => "/console"),
  keyless("GET /console/", "own", "", () => "/console/"),
  keyless("GET /v1/openapi.json", "own", "", () => "/v1/openapi.json"),
  keyless("GET /_link/*", "ok", "signed", linkUrl),
  keyless("GET /_link/*", "403", "unsigned", unsigned(linkUrl)),
  keyless("GET /_store/*", "ok", "signed", readUrl),
  keyless("GET /_store/*", "403", "unsigned", unsigned(readUrl)),
  keyless("GET /_store/*", "403", "signed for writing", partUrl),
  keyless("PUT /_store/*", "ok", "signed", partUrl, UNSENT),
  keyless("PUT /_store/*", "403", "unsigned", unsigned(partUrl), UNSENT),
  keyless("PUT /_store/*", "403", "signed for reading", readUrl, UNSENT),
];

export const TABLE = [
  ...[...V1, ...V2, ...HUB, ...KEYLESS].map((each) => ({ ...each, form: "bearer" })),
  ...["header", "presigned"].flatMap((form) => S3.map((each) => ({ ...each, form }))),
];
