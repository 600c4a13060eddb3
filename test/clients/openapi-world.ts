// What exists before schemathesis starts, and how its hooks may name that.

import { randomUUID } from "node:crypto";
import { range } from "../../protocol/batches.ts";
import { digestOf, sha256Hex } from "../../protocol/checksums.ts";
import { folderWith, seeded } from "../support/files.ts";
import { fillsRequest } from "../support/fills.ts";
import { CREDENTIALS } from "../support/servers.ts";
import { safetensors } from "../support/weights.ts";

const TENSOR = "model.layers.0.weight";
const weights = (seed) => safetensors({ [TENSOR]: ["F32", [100, 200], seeded(seed, 80_000)] });
export const FILES = { "config.json": "{}", "model.safetensors": weights(1), "a/b.txt": "text" };

function manifestFile(path, content) {
  const [size, chunk] = [content.length, Buffer.from(sha256Hex(content), "hex")];
  return { path, size, digest: digestOf(size, chunk), chunks: chunk.toString("base64") };
}

export async function furnish(service, { bucket, request: external }) {
  const { client, call, rows } = service;
  const made = async (method, path, body) => {
    const reply = await call(method, path, body);
    if (reply.status !== 200) throw new Error(`${method} ${path}: ${JSON.stringify(reply.body)}`);
    return reply.body;
  };
  const source = folderWith(FILES);
  const volume = async (request) => (await made("POST", "/volumes", request)).id;
  const network = { kind: "network", region: "eu-1", size: 2 ** 50 };
  const volumes = {};
  for (const request of [{ kind: "global" }, network, external]) {
    const { kind } = request;
    volumes[kind] = await volume({ ...request, name: `${kind}-kept` });
    volumes[`${kind}Spare`] = await volume({ ...request, name: `${kind}-spare` });
    if (kind !== "external") await client.copy(source, `vol://${kind}-kept`, { recursive: true });
  }
  const doomedVolume = await volume({ kind: "global", name: "doomed" });
  const { version } = await client.publish(source, "acme/llama:old");
  await client.publish(folderWith({ ...FILES, "model.safetensors": weights(2) }), "acme/llama");
  for (const name of ["doomed", "restored", "retained", "protected", "renamed"]) await client.publish(source, name);
  await made("DELETE", "/models/restored");
  const releases = [];
  for (const [endpoint, model] of [
    ["chat", "acme/llama:old"],
    ["chat", "acme/llama"],
    ["changing", "acme/llama"],
    ["doomed", "acme/llama"],
  ]) {
    const { release } = await client.deploy(endpoint, { models: [model], regions: ["eu-1"] });
    await client.wait({ endpoint, release });
    releases.push(release);
  }

  for (const model of ["acme/llama:old", "acme/llama"])
    await client.deploy("trying", { models: [model], canary: 10, now: true });

  const [held, absent] = [manifestFile("held.txt", "text"), manifestFile("absent.txt", "not sent")];
  const { release } = await client.deploy("compiling", { models: ["acme/llama"], compileCache: true });
  const cacheKey = { release, fingerprint: held.digest };
  const { file } = await made("GET", "/volumes/global-kept/path?path=config.json");
  const listed = { path: "FRESH", from: file.path, size: file.size, etag: file.etag };
  const publish = async (request, files) => {
    const { id } = await made("POST", "/publishes", { model: "open", ...request });
    if (files) await made("POST", `/publishes/${id}/files`, { files });
    return id;
  };
  const write = async (name, files) => (await made("POST", `/volumes/${name}/writes`, { files })).id;
  const stream = async (path) => ({
    path,
    id: (await made("POST", "/volumes/global-kept/streams", { path, size: 2 })).id,
  });
  const whole = await stream("streamed");
  await made("PUT", `/volumes/global-kept/streams?${new URLSearchParams({ ...whole, part: "1" })}`, {});
  const stored = { base: manifestFile("", weights(1)).digest, baseOffset: 0, length: absent.size };
  const plan = await made("POST", "/endpoints/chat/resolve", { region: "eu-1" });
  const keys = [];
  for (const number of range(0, 3)) keys.push(await client.createKey({ name: `spare-${number}`, role: "read" }));
  // The service itself is the receiver, and refuses what it is sent.
  const webhook = { url: `${service.url}/no-receiver`, events: ["release.rolled_back"] };
  const webhooks = [(await made("POST", "/webhooks", webhook)).id, (await made("POST", "/webhooks", webhook)).id];
  await rows("insert into stores (name) values ('removed')");
  const authentication = { type: "ACCESS_KEY", ...CREDENTIALS };
  const perKind = (entry) => Object.fromEntries(["global", "network", "external"].map(entry));

  return {
    bucket,
    endpointUrl: external.endpointUrl,
    receiverUrl: webhook.url,
    /** For the parameter that follows each start of a path. The first suits a sound call. */
    targets: {
      "/v1/endpoints": ["chat", "changing", "-"],
      "/v1/models": ["acme%2Fllama", "acme%2Fllama:old", `acme%2Fllama@${version}`, "retained"],
      "/v1/volumes": [volumes.global, volumes.network, volumes.external],
      "/v1/publishes": [
        await publish({}, [absent]),
        await publish({}, [held]),
        await publish({ source: "global-kept" }),
      ],
      "/v1/writes": [await write("global-kept", [absent]), await write("global-kept", [held])],
      "/v1/copies": [...plan.files.flatMap(({ sources }) => sources.flatMap(({ copy }) => copy ?? [])), randomUUID()],
      "/v1/checks": [(await made("POST", "/checks", {})).id],
      "/v1/doctor/trials": [(await made("POST", "/doctor/trials", { store: "global" })).id],
      "/v2/catalog/datacenters": ["eu-1"],
      "/v1/webhooks": [webhooks[0]],
      "/v1/stores": ["removed", "eu-1"],
      "/v1/keys": keys.slice(1).map(({ id }) => id),
      ...perKind((kind) => [`/v2/${kind}-volumes`, [volumes[kind]]]),
    },
    /** The same for the calls that would use up what the others need, or that need something else. */
    overrides: {
      "DELETE /v1/endpoints": ["doomed"],
      "POST /v1/endpoints/{name}/compile-caches": ["compiling", "chat"],
      "POST /v1/endpoints/{name}/promote": ["trying", "chat"],
      "PUT /v1/endpoints": ["changing", "another"],
      "PUT /v1/models/{ref}/protection": ["protected"],
      "DELETE /v1/models/{ref}/protection": ["protected"],
      "DELETE /v1/models/{ref}/": ["retained"],
      "DELETE /v1/models": ["doomed", "doomed:main", "retained:old"],
      "PUT /v1/models": ["retained"],
      "POST /v1/models/{ref}/rename": ["renamed"],
      "POST /v1/models/{ref}/restore": ["restored", "doomed"],
      "DELETE /v1/keys": [keys[0].id, "spare-0"],
      "DELETE /v1/webhooks": [webhooks[1]],
      "PUT /v1/volumes/{name}/streams": [volumes.global],
      "DELETE /v1/volumes/{name}/streams": [volumes.global],
      "DELETE /v1/volumes": [doomedVolume],
      "PUT /v1/volumes": [volumes.external],
      "POST /v1/volumes/{name}/uploads": [volumes.external, volumes.global],
      "POST /v1/publishes/{id}/snapshot": [
        await publish({ source: "global-kept" }),
        await publish({ source: "external-kept" }),
      ],
      "DELETE /v1/publishes": [await publish({}, [absent])],
      "DELETE /v1/writes": [await write("global-kept", [absent])],
      ...perKind((kind) => [`DELETE /v2/${kind}`, [volumes[`${kind}Spare`]]]),
    },
    /** Real values for fields, by name. */
    fields: {
      ...Object.fromEntries(Object.entries(CREDENTIALS).map(([name, value]) => [name, [value]])),
      account: ["default"],
      action: ["tag", "tag.move"],
      bucket: [bucket],
      dataCenter: ["eu-1"],
      digests: [[absent.digest]],
      endpoint: ["chat"],
      folder: ["a", ""],
      from: ["a/b.txt", "a"],
      model: ["acme/llama", "FRESH"],
      models: [["acme/llama"], ["acme/llama:old=sub", "retained"]],
      name: ["FRESH"],
      names: [[TENSOR]],
      path: ["config.json", "a", "FRESH"],
      paths: [["config.json"]],
      region: ["eu-1", "us-1"],
      regions: [["eu-1"], ["eu-1", "us-1"]],
      release: releases,
      repo: ["acme/repo"],
      source: [volumes.global, volumes.external],
      subject: ["acme/llama", "vol://global-kept"],
      tag: ["FRESH"],
      to: [releases[0], "FRESH"],
      volume: ["global"],
    },
    /** For the sound calls that need one. */
    queries: {
      "PUT /v1/volumes/{name}/streams": { ...(await stream("growing")), part: 1 },
      "DELETE /v1/volumes/{name}/streams": await stream("given-up"),
    },
    /** Sound bodies, which generation would hardly find. FRESH becomes a new name each time. */
    bodies: {
      "POST /v1/accounts": [{ name: "FRESH" }],
      "POST /v1/keys": [
        { name: "FRESH", role: "read" },
        { name: "FRESH", role: "worker", endpoint: "chat", read: ["vol://global/a"], write: ["vol://global/b"] },
        {
          name: "FRESH",
          role: "write",
          scope: { models: ["acme/*"], tags: ["v*"], endpoints: ["chat"] },
          expiresInMs: 60_000,
          rateLimit: 5,
        },
      ],
      "PUT /v1/keys/{key}/expiry": [{ expiresInMs: 86_400_000 }],
      "PUT /v1/keys/{key}/rate-limit": [{ rateLimit: 5 }, { rateLimit: null }],
      "POST /v1/fills": [await fillsRequest(service)],
      "POST /v1/webhooks": [webhook],
      "POST /v1/webhooks/{id}/retry": [{}, { event: "evt_1" }],
      "POST /v1/gc": [{}, { dryRun: true, dueBy: "2026-01-01T00:00:00Z" }],
      "POST /v1/checks": [{}],
      "POST /v1/doctor/trials": [{ store: "global" }],
      "POST /v1/copies/{id}/reports": [{ block: 0 }],
      "PUT /v1/endpoints/{name}": [
        { models: ["acme/llama:old"] },
        { models: ["acme/llama"], regions: ["us-1"], volumeSize: 1e9, lazy: true, pin: ["*.json"], allow: ["acme/*"] },
      ],
      "POST /v1/endpoints/{name}/promote": [{}],
      "POST /v1/endpoints/{name}/rollback": [{}, { to: releases[0] }],
      "POST /v1/endpoints/{name}/watch": [{ worker: "w", release: plan.release, known: "rel-0" }],
      "POST /v1/endpoints/{name}/reports": [
        { release: plan.release, region: "eu-1", seconds: 1.5, sources: { network: 100 }, failed: false },
      ],
      "POST /v1/endpoints/{name}/compile-caches/resolve": [cacheKey],
      "POST /v1/endpoints/{name}/compile-caches": [
        { ...cacheKey, size: absent.size, digest: absent.digest, chunks: absent.chunks },
      ],
      "POST /v1/endpoints/{name}/warm": [{}, { include: ["*.json"], exclude: ["a"] }],
      ...Object.fromEntries(
        ["endpoints/{name}", "models/{ref}"].map((subject) => [
          `POST /v1/${subject}/resolve`,
          [
            { region: "eu-1", paths: ["config.json"], have: "none" },
            { include: ["*.json"], layout: "hf", chunks: true },
            { tensors: { patterns: ["*"], names: [TENSOR], layers: [0, 1], rank: 0, worldSize: 2, split: "slices" } },
          ],
        ]),
      ),
      "POST /v1/models/{ref}/tags": [{ tag: "FRESH" }, { tag: "old", ifVersion: version }],
      "POST /v1/models/{ref}/rename": [{ name: "FRESH" }],
      "PUT /v1/models/{ref}/retention": [{ keep: 5, tags: ["nightly-*"] }],
      "POST /v1/publishes": [
        { model: "FRESH", tag: "v1", labels: { a: "b" } },
        { model: "FRESH", hub: { repo: "acme/repo", revision: "main", token: "t", include: ["*"] } },
      ],
      "POST /v1/publishes/{id}/files": [{ files: [{ ...held, path: "FRESH" }] }],
      "POST /v1/publishes/{id}/snapshot": [{ files: [listed] }],
      "POST /v1/publishes/{id}/blobs": [{ blobs: [{ digest: absent.digest, content: btoa("other bytes") }] }],
      "POST /v1/publishes/{id}/uploads": [{ digests: [absent.digest] }],
      "POST /v1/publishes/{id}/sums": [{ ranges: [stored] }],
      "POST /v1/publishes/{id}/patches": [{ digest: absent.digest, offset: 0, segments: [{ ...stored, offset: 0 }] }],
      "POST /v1/volumes/{name}/streams": [{ path: "FRESH", size: 1 }],
      "POST /v1/volumes/{name}/streams/commit": [{ ...whole, size: 2 }],
      "POST /v1/publishes/{id}/commit": [{}, { version }],
      "POST /v1/inspections/files": [
        { files: [{ path: "a.gguf", size: 9, pieces: [] }] },
        { files: [{ path: "a.index.json", size: 2, pieces: [{ offset: 0, content: btoa("{}") }] }] },
      ],
      "POST /v1/inspections/listing": [
        { files: "9 a.safetensors\0", summaries: { "a.safetensors": '{"tensors":[]}' } },
      ],
      "POST /v1/writes/{id}/blobs": [{ blobs: [{ digest: absent.digest, content: btoa("other bytes") }] }],
      "POST /v1/writes/{id}/uploads": [{ digests: [absent.digest] }],
      "POST /v1/volumes": [{ kind: "global" }, network, { ...external, prefix: "a", s3Region: "us-east-1" }].map(
        (request) => ({ ...request, name: "FRESH" }),
      ),
      "PATCH /v1/volumes/{name}": [{}, { size: 2 ** 50 }, { name: "FRESH" }],
      "PUT /v1/volumes/{name}/key": [CREDENTIALS],
      "POST /v1/volumes/{name}/reads": [{ paths: ["config.json"] }],
      "POST /v1/volumes/{name}/links": [{ path: "config.json", expiresInMs: 60_000 }],
      "POST /v1/volumes/{name}/checks": [{ folder: "a" }, { files: [{ path: "none", digest: absent.digest }] }],
      "POST /v1/volumes/{name}/renames": [
        { from: "a", to: "FRESH" },
        { from: "model.safetensors", to: "FRESH", ifEtag: "x" },
      ],
      "POST /v1/volumes/{name}/deletions": [
        { files: [{ path: "none" }] },
        { files: [{ path: "config.json", ifEtag: "x" }] },
      ],
      "POST /v1/volumes/{name}/uploads": [{}, { uploadId: "x", ifEtag: "x", contentType: "text/plain" }].map(
        (terms) => ({
          path: "FRESH",
          size: absent.size,
          digest: absent.digest,
          ...terms,
        }),
      ),
      "POST /v1/volumes/{name}/writes": [
        { files: [{ ...held, path: "FRESH" }] },
        { files: [{ ...absent, ifEtag: "x", contentType: "text/plain" }] },
        { source: volumes.global, files: [listed] },
      ],
      "POST /v2/global-volumes": [{ name: "FRESH" }],
      "POST /v2/network-volumes": [{ name: "FRESH", size: 10, dataCenter: "eu-1" }],
      "POST /v2/external-volumes": [
        { name: "FRESH", connection: { protocol: "S3", bucket, prefix: "", authentication } },
      ],
      ...perKind((kind) => [`PATCH /v2/${kind}-volumes/{id}`, [{ name: "FRESH" }]]),
      "PUT /v2/external-volumes/{id}/authentication": [authentication],
    },
  };
}
