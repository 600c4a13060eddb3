// Adds files to an upload's manifest, and finds or makes their blobs: files that the client describes by their sums,
// and files that are on a volume already.

import { randomUUID } from "node:crypto";
import { and, eq, or, type SQL, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { checkFileCount } from "../../../protocol/bounds.ts";
import { chunkCount, digestOf, type FileKind, SHA256_BYTES } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkPath, checkPathOf, collisionIn, pathsOf, withoutFolders } from "../../../protocol/paths.ts";
import { formatPlace } from "../../../protocol/places.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { HeldFile, ManifestFile, Missing } from "../../../protocol/wire/publishes.ts";
import { blobs, CACHE_CLAIMANT, copies } from "../../../schema/blobs.ts";
import { type UploadRow, uploadFiles } from "../../../schema/uploads.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { isReadableBy } from "../accounts/grants.ts";
import { lockVolume, volumeById } from "../accounts/volumes.ts";
import { lockBlobs, markForCollection } from "../blobs/blobs.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { addCopies, type NewCopy } from "../copies/states.ts";
import { arrayOf, asJson, isAnyOf, only, rows, type Transaction, transact } from "../database.ts";
import { rowsAt } from "../files/lookup.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import type { VerifiedBlobs } from "../volumes/eviction.ts";
import { prepareRoom, reserveHomes } from "../volumes/room.ts";
import { checkIsSentByClient, isPublish, touchUpload } from "./lifecycle.ts";
import { isAtHome, sourceChanged } from "./pending.ts";

type NewBlob = Pick<ManifestFile, "size" | "digest" | "chunks" | "sha256"> & { claimant: string };

export const EMPTY_FILE = { size: 0, chunks: "", digest: digestOf(0, new Uint8Array()) };

export function checkNoCollision(paths: string[]): void {
  const collision = collisionIn(paths);
  if (collision) throw new WarmstartError("invalid", `In the manifest, ${collision}.`);
}

export function checkPaths(files: { path: string; kind?: FileKind }[]): void {
  files.forEach(checkPathOf);
  checkNoCollision(pathsOf(files));
}

/** Adds a page of the client's files to an upload. */
export async function addFiles(ctx: Context, caller: Caller, id: string, files: ManifestFile[]): Promise<Missing> {
  await ctx.pacer?.turn({ files: files.length });
  checkPaths(files);
  const upload = await touchUpload(ctx.db, caller, id, "open");
  if (upload.kind === "cache") throw new WarmstartError("invalid", "This saves a compile cache, which is one file.");
  if (!isPublish(upload) && files.some(({ kind }) => kind === "folder"))
    throw new WarmstartError("invalid", "Only a version lists folders, and this is a write of files.");
  const bytes = sum(files, ({ size }) => size);
  const verified = await prepareRoom(ctx, await volumeById(ctx.db, upload.homeId), bytes);
  return transact(ctx, async (tx) =>
    addLocalFiles(ctx, tx, caller, await touchUpload(tx, caller, id, "open"), files, verified),
  );
}

/** Lists files that the client has, and says which of their blobs it must send. */
export async function addLocalFiles(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  upload: UploadRow,
  files: ManifestFile[],
  verified: VerifiedBlobs,
): Promise<Missing> {
  if (withoutFolders(files).length > 0) checkIsSentByClient(upload);
  const home = await lockVolume(tx, upload.homeId);
  const wanted = await withClaimants(tx, caller, upload, files.map(toBlob));
  const ids = await keepBlobs(tx, caller.accountId, wanted);
  const entries = files.map(({ path, kind = "file", digest }) => ({ path, kind, blobId: ids.get(digest) ?? "" }));
  await addToManifest(tx, upload.id, entries);
  // So that a full volume refuses before any byte is sent.
  if (home.kind === "network") await reserveHomes(ctx, tx, home, [...ids.values()], verified);
  const isLacking = and(isAnyOf(blobs.id, [...ids.values()]), sql`not ${isAtHome(upload)}`);
  const lacking = await tx.select({ digest: blobs.digest }).from(blobs).where(isLacking);
  return { missing: lacking.flatMap(({ digest }) => digest ?? []) };
}

/**
 * A file replaces one that was inherited. Otherwise a path keeps its first blob, so a page may be repeated. A file with
 * no kind is from a source that has no modes, and is an executable if it replaces one.
 */
export async function addToManifest(
  tx: Transaction,
  uploadId: string,
  files: { path: string; kind?: FileKind; blobId: string }[],
): Promise<void> {
  const isReplaced = sql`upload_id = ${uploadId} and is_inherited and path = any(${arrayOf(pathsOf(files), "text")})`;
  const replaced = await tx.delete(uploadFiles).where(isReplaced).returning();
  const kept = new Set(files.map(({ blobId }) => blobId));
  const dropped = replaced.map(({ blobId }) => blobId).filter((blobId) => !kept.has(blobId));
  if (dropped.length > 0) await markForCollection(tx, dropped);

  const executables = new Set(pathsOf(replaced.filter(({ kind }) => kind === "executable")));
  const kindAt = (path: string): FileKind => (executables.has(path) ? "executable" : "file");
  const entries = files.map(({ path, kind = kindAt(path), blobId }) => ({ path, kind, blob: blobId }));
  const adding = sql`
    with added as (
      insert into upload_files (upload_id, path, kind, blob_id)
      select ${uploadId}::uuid, * from jsonb_to_recordset(${asJson(entries)}) given(path text, kind text, blob uuid)
      on conflict do nothing returning 1)
    update uploads set files = files + (select count(*) from added) - ${replaced.length} where id = ${uploadId} returning files`;
  const [total] = await rows<{ files: number }>(tx, adding);
  checkFileCount(total?.files ?? 0, "The manifest");
}

function toBlob({ path, kind, size, digest, chunks, sha256 }: ManifestFile): NewBlob {
  const name = JSON.stringify(path);
  if (kind === "folder" && size > 0) throw new WarmstartError("invalid", `${name} is a folder, so its size must be 0.`);
  const chunkSums = Buffer.from(chunks, "base64");
  if (chunkSums.length !== chunkCount(size) * SHA256_BYTES || digestOf(size, chunkSums) !== digest)
    throw new WarmstartError("invalid", `The digest of ${name} does not follow from its size and chunk sums.`);
  return { size, digest, claimant: "", chunks: chunkSums.toString("base64"), sha256 };
}

/** True of the rows in `blobs` that have the digests and claimants of these. */
function isAmong(accountId: string, wanted: NewBlob[]): SQL | undefined {
  const byClaimant = [...groupBy(wanted, ({ claimant }) => claimant)].map(([claimant, some]) => {
    const digests = some.map(({ digest }) => digest);
    return and(eq(blobs.claimant, claimant), sql`digest = any(${arrayOf(digests, "text")})`);
  });
  return and(eq(blobs.accountId, accountId), or(...byClaimant));
}

async function withClaimants(
  tx: Transaction,
  caller: Caller,
  upload: UploadRow,
  wanted: NewBlob[],
): Promise<NewBlob[]> {
  if (upload.kind === "cache") return wanted.map((blob) => ({ ...blob, claimant: CACHE_CLAIMANT + upload.id }));
  return caller.role === "worker" ? asClaims(tx, caller, wanted) : wanted;
}

/** Knowing a digest must not give a worker the content. So for each blob that it cannot read, it gets one of its own to send. */
async function asClaims(tx: Transaction, worker: Caller, wanted: NewBlob[]): Promise<NewBlob[]> {
  const isReadable = and(isAmong(worker.accountId, wanted), isReadableBy(worker));
  const found = await tx.select({ digest: blobs.digest }).from(blobs).where(isReadable);
  const readable = new Set(found.map(({ digest }) => digest));
  return wanted.map((blob) =>
    blob.size === 0 || readable.has(blob.digest) ? blob : { ...blob, claimant: worker.keyId },
  );
}

/** Finds or adds the blobs, and keeps them from being collected until the transaction ends. Gives their ids by digest. */
async function keepBlobs(tx: Transaction, accountId: string, wanted: NewBlob[]): Promise<Map<string, string>> {
  const digests = new Set(wanted.map(({ digest }) => digest));
  const ordered = wanted.toSorted((a, b) => (a.digest < b.digest ? -1 : 1));
  // A blob can be collected between the insert that finds it and the lock. The next round adds it anew.
  for (;;) {
    await tx.execute(sql`
      insert into blobs (account_id, size, digest, claimant, chunk_sums, sha256)
      select ${accountId}::uuid, size, digest, claimant, decode(chunks, 'base64'), sha256
      from jsonb_to_recordset(${asJson(ordered)}) given(size bigint, digest text, claimant text, chunks text, sha256 text)
      on conflict do nothing`);
    const kept = await tx
      .select({ id: blobs.id, digest: blobs.digest })
      .from(blobs)
      .where(isAmong(accountId, wanted))
      .orderBy(blobs.id)
      .for("share");
    if (kept.length === digests.size) return new Map(kept.map(({ id, digest }) => [digest ?? "", id]));
  }
}

export async function keepEmptyBlob(tx: Transaction, accountId: string): Promise<string> {
  return only([...(await keepBlobs(tx, accountId, [toBlob({ ...EMPTY_FILE, path: "" })])).values()]);
}

/** Adds a page of the source volume's files, by naming their blobs. Each must still be as the caller listed it. */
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
