// An account with one of everything, and the callers who try it. All that the account names starts with "private".
import { sql } from "drizzle-orm";
import { inject } from "vitest";
import { digestOf, sha256Hex } from "../../../protocol/checksums.ts";
import { preparedRows } from "../../../server/core/database.ts";
import { FaultProxy } from "../../support/fault-proxy.ts";
import { folderWith } from "../../support/files.ts";
import { OPERATOR_KEY } from "../../support/installation.ts";
import { s3Access } from "../../support/s3.ts";
import { CREDENTIALS, createBucket } from "../../support/servers.ts";

export const CONTENT = "private bytes";
const GRANTED = ["vol://private-data/granted", "vol://private-bucket/granted"];

export function manifestEntry(path, content = CONTENT) {
  const chunks = Buffer.from(sha256Hex(content), "hex");
  return { path, size: content.length, digest: digestOf(content.length, chunks), chunks: chunks.toString("base64") };
}

export async function buildWorld(service) {
  const { client } = service;
  const { minio } = inject("shared");
  const bucketProxy = await FaultProxy.start(minio);
  const bucket = { bucket: await createBucket(minio), endpointUrl: bucketProxy.url };
  const source = folderWith({ "private.txt": CONTENT });
  const { version } = await service.withJobs(async () => {
    await client.createVolume({ kind: "global", name: "private-data" });
    await client.createVolume({ kind: "external", name: "private-bucket", ...bucket, ...CREDENTIALS });
    for (const place of GRANTED) await client.copy(source, place, { recursive: true });
    await client.publish(folderWith({ decoy: "another endpoint's" }), "decoy");
    await client.deploy("decoy", { models: ["decoy"] });
    const published = await client.publish(source, "private-model:prod");
    await client.tag("private-model:prod", "main");
    const request = { models: ["private-model:prod"], regions: ["eu-1"], compileCache: true };
    const { release } = await client.deploy("private-chat", request);
    await client.wait({ endpoint: "private-chat", release });
    return published;
  });
  for (const name of ["second", "third"]) await client.createAccount(name);

  const requests = {
    expired: { role: "write", expiresInMs: 1 },
    revoked: { role: "write" },
    otherWorker: { role: "worker", endpoint: "decoy" },
    worker: { role: "worker", endpoint: "private-chat", write: GRANTED },
    read: { role: "read" },
    scopedOut: { role: "write", scope: { tags: ["staging"], endpoints: ["staging"] } },
    scopedIn: { role: "write", scope: { models: ["private-*"], endpoints: ["private-*"] }, write: GRANTED },
    write: { role: "write" },
    stranger: { role: "write", account: "second" },
  };
  const callers = { none: {}, operator: { key: OPERATOR_KEY, accessKeyId: "operator" } };
  for (const [name, request] of Object.entries(requests)) callers[name] = await s3Access(service, { name, ...request });
  const credentials = { accessKeyId: "WS000000000000000000", secretAccessKey: "unknown-secret" };
  callers.unknown = { key: "ws_unknown", s3: callers.write.s3With({ credentials }) };
  await client.revokeKey("revoked");
  await client.createKey({ name: "private-key", role: "read" });

  const [{ id: strangersId }] = await service.rows(sql`select id from accounts where name = 'second'`);
  const ids = await service.rows(sql`
    select id::text from volumes where account_id <> ${strangersId} and name <> 'global'
    union all select r.id from releases r join endpoints e on e.id = endpoint_id where name like 'private%'`);
  const keys = await service.rows(sql`select hash, sealed_secret from keys`);
  return {
    service,
    client,
    callers,
    source,
    bucket,
    bucketProxy,
    strangersId,
    /** What no one outside may learn. */
    marks: [
      "private-",
      "private.txt",
      CONTENT,
      version,
      manifestEntry("").digest,
      bucket.bucket,
      ...ids.map(({ id }) => id),
    ],
    /** What no one at all may be told. */
    secrets: [
      CREDENTIALS.secretAccessKey,
      ...keys.flatMap(Object.values),
      ...Object.values(callers).flatMap(({ key, secretAccessKey }) => [key, secretAccessKey]),
    ].filter(Boolean),
  };
}

/** Written by the clock: counts that are flushed, and probes of the stores. */
const BACKGROUND = [
  "key_uses",
  "ranged_reads",
  "reads",
  "pulls",
  "cold_starts",
  "worker_runs",
  "usage",
  "endpoint_usage",
  "stores",
];

/** Every row of every table, as text. They are many, so they are read again only if any was written or deleted. */
export async function rowsOf(world) {
  const { service } = world;
  world.tables ??= await service.rows(sql`select tablename as name from pg_tables where schemaname = 'public'`);
  const fromAll = (columnOf) =>
    sql.raw(
      world.tables
        .filter(({ name }) => !BACKGROUND.includes(name))
        .map(
          ({ name }) =>
            `select ${columnOf(name)} from "${name}" t ${name === "audit_log" ? "where batch is null" : ""}`,
        )
        .join(" union all "),
    );
  // Each version of a row has a place, and the transaction that wrote it.
  const versions = fromAll(() => "sum(hashtidextended(ctid, xmin::text::bigint))::text");
  const stamp = JSON.stringify(await preparedRows(service.ctx.db, versions));
  if (stamp !== world.lastRead?.stamp) {
    const found = await service.rows(fromAll((name) => `'${name} ' || t::text as row`));
    world.lastRead = { stamp, rows: new Set(found.map(({ row }) => row)) };
  }
  return world.lastRead.rows;
}

async function signed(url, { s3 }, { method, path, headers, body }, isPresigned) {
  const { protocol, hostname, port, host, pathname, searchParams } = new URL(url + path);
  const request = {
    ...{ method, protocol, hostname, port: Number(port), path: pathname, query: Object.fromEntries(searchParams) },
    headers: { host, ...headers, "x-amz-content-sha256": "UNSIGNED-PAYLOAD" },
  };
  const signer = await s3.config.signer();
  if (!isPresigned) return fetch(url + path, { method, body, headers: (await signer.sign(request)).headers });
  const presigned = await signer.presign(request, { expiresIn: 60 });
  return fetch(`${url}${pathname}?${new URLSearchParams(presigned.query)}`, {
    method,
    body,
    headers: presigned.headers,
  });
}

/** `form` is how the key travels: as a bearer, or as SigV4 in the header or the query. */
export async function send({ service: { url } }, caller, request, form) {
  const { method, path, headers } = request;
  const body = typeof request.body === "object" ? JSON.stringify(request.body) : request.body;
  const bearer = caller.key && { authorization: `Bearer ${caller.key}` };
  const response = await (form === "bearer" || !caller.s3
    ? fetch(url + path, { method, body, headers: { ...headers, ...bearer }, redirect: "manual" })
    : signed(url, caller, { ...request, body }, form === "presigned"));
  const shown = [...response.headers].filter(([name]) => !/^(date|content-length)$|request-id$/.test(name));
  return {
    status: response.status,
    text: `${shown.map((pair) => pair.join(": ")).join("\n")}\n\n${await response.text()}`,
  };
}
