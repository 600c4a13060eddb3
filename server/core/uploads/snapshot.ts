// A publish whose files are on a volume already. It names their blobs, and no bytes pass through the client.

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
import { addCopies } from "../copies/states.ts";
import { arrayOf, type Transaction, transact } from "../database.ts";
import { rowsAt } from "../files/lookup.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { touchUpload } from "./lifecycle.ts";
import { checkPaths, keepEmptyBlob, listInUpload } from "./manifest.ts";

/** Adds a page of a volume's files to a publish. Each must still be as the caller listed it. */
export function addSnapshot(ctx: Context, caller: Caller, id: string, files: HeldFile[]): Promise<Missing> {
  checkPaths(files);
  return transact(ctx, async (tx) => addHeldFiles(tx, await touchUpload(tx, caller, id, "open"), files));
}

export async function addHeldFiles(tx: Transaction, publish: UploadRow, files: HeldFile[]): Promise<Missing> {
  if (!publish.sourceId) throw new WarmstartError("invalid", "This publish has no source volume.");
  const source = await lockVolume(tx, publish.sourceId);
  const blobIds = await (source.kind === "external" ? bindObjects : blobsOfFiles)(tx, source, files);
  await lockBlobs(tx, [...blobIds.values()], "keep");
  await listInUpload(
    tx,
    publish.id,
    files.map(({ path, from }) => ({ path, blobId: blobIds.get(from) ?? "" })),
  );
  return { missing: [] };
}

async function blobsOfFiles(tx: Transaction, source: VolumeRow, files: HeldFile[]): Promise<Map<string, string>> {
  const found = await rowsAt(
    tx,
    source.id,
    files.map(({ from }) => from),
  );
  const changed = files.find(({ from, etag }) => found.get(from)?.etag !== etag);
  if (changed) {
    const message = `${formatPlace({ volume: source.name, path: changed.from })} changed while it was being read.`;
    throw new WarmstartError("bad_source", message, "Nothing was made. Try again once nothing is writing to it.");
  }
  return new Map([...found].map(([path, { blobId }]) => [path, blobId]));
}

/** An object that is known by its ETag is not read again. Any other gets a blob, and a job that sums it. */
async function bindObjects(tx: Transaction, source: VolumeRow, files: HeldFile[]): Promise<Map<string, string>> {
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

  const fresh = [...wanted.values()]
    .filter(({ from }) => !blobIds.has(from))
    .map((file) => ({ ...file, blobId: randomUUID() }));
  if (fresh.length === 0) return blobIds;
  await tx.insert(blobs).values(fresh.map(({ blobId: id, size }) => ({ id, accountId, size })));
  await addCopies(
    tx,
    fresh.map(({ blobId, size, from: path, etag }) => ({
      blobId,
      volumeId,
      size,
      role: "home" as const,
      object: { path, etag },
    })),
  );
  await enqueue(
    tx,
    fresh.map(({ blobId }) => newJob("sum", { blobId }, source)),
  );
  for (const { from, blobId } of fresh) blobIds.set(from, blobId);
  return blobIds;
}
