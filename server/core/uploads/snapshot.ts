// Adds files that are on a volume already to an upload. It names their blobs, and no bytes pass through the client.

import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkPath } from "../../../protocol/paths.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { HeldFile, Missing } from "../../../protocol/wire/publishes.ts";
import { blobs, copies } from "../../../schema/blobs.ts";
import type { UploadRow } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { lockVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { lockBlobs } from "../copies/copies.ts";
import { addCopies, type NewCopy } from "../copies/states.ts";
import { arrayOf, type Transaction, transact } from "../database.ts";
import { rowsAt } from "../files/lookup.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { touchUpload } from "./lifecycle.ts";
import { addToManifest, checkPaths, keepEmptyBlob } from "./manifest.ts";
import { sourceChanged } from "./pending.ts";

/** Each file must still be as the caller listed it. */
export function addSnapshot(ctx: Context, caller: Caller, id: string, files: HeldFile[]): Promise<Missing> {
  checkPaths(files);
  return transact(ctx, async (tx) => addHeldFiles(tx, await touchUpload(tx, caller, id, "open"), files));
}

export async function addHeldFiles(tx: Transaction, { id, sourceId }: UploadRow, files: HeldFile[]): Promise<Missing> {
  if (!sourceId) throw new WarmstartError("invalid", "This publish has no source volume.");
  const source = await lockVolume(tx, sourceId);
  const blobIds = await (source.kind === "external" ? blobsOfObjects : blobsOfFiles)(tx, source, files);
  await lockBlobs(tx, [...blobIds.values()], "keep");
  const entries = files.map(({ path, from }) => ({ path, blobId: blobIds.get(from) ?? "" }));
  await addToManifest(tx, id, entries);
  return { missing: [] };
}

async function blobsOfFiles(tx: Transaction, source: VolumeRow, files: HeldFile[]): Promise<Map<string, string>> {
  const paths = files.map(({ from }) => from);
  const found = await rowsAt(tx, source.id, paths);
  const changed = files.find(({ from, etag }) => found.get(from)?.etag !== etag);
  if (!changed) return new Map([...found].map(([path, { blobId }]) => [path, blobId]));
  throw sourceChanged(`${formatPlace({ volume: source.name, path: changed.from })} changed while it was being read.`);
}

/** An object that is known by its ETag is not read again. Any other gets a blob, and a job that sums it. */
async function blobsOfObjects(tx: Transaction, source: VolumeRow, files: HeldFile[]): Promise<Map<string, string>> {
  const { id: volumeId, accountId } = source;
  const wanted = new Map(files.map((file) => [file.from, file]));
  for (const path of wanted.keys()) checkPath(path);
  const isKnown = sql`volume_id = ${volumeId} and object->>'path' = any(${arrayOf(wanted.keys(), "text")}) and state in ('checking', 'ready')`;
  await lockBlobs(tx, sql`select blob_id from copies where ${isKnown}`, "keep");
  const blobIds = new Map<string, string>();
  for (const { object, size, blobId } of await tx.select().from(copies).where(isKnown)) {
    const file = wanted.get(object?.path ?? "");
    if (file && file.etag === object?.etag && file.size === size) blobIds.set(file.from, blobId);
  }
  const empty = files.filter(({ size }) => size === 0);
  const emptyId = empty.length > 0 ? await keepEmptyBlob(tx, accountId) : "";
  for (const { from } of empty) blobIds.set(from, emptyId);

  const fresh: NewCopy[] = [];
  for (const { from: path, size, etag } of wanted.values()) {
    if (blobIds.has(path)) continue;
    const blobId = randomUUID();
    blobIds.set(path, blobId);
    fresh.push({ blobId, volumeId, size, role: "home", object: { path, etag } });
  }
  if (fresh.length === 0) return blobIds;
  await tx.insert(blobs).values(fresh.map(({ blobId: id, size }) => ({ id, accountId, size })));
  await addCopies(tx, fresh);
  const summing = fresh.map(({ blobId }) => newJob("sum", { blobId }, source));
  await enqueue(tx, summing);
  return blobIds;
}
