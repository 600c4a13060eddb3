// Finding and saving compile caches. One comes in as an upload of kind `cache`, to the account's global volume.
// It holds code, so its blob is never merged with the account's others, and only its row in `compile_caches` leads to it.

import { and, eq, isNull, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { MAX_COMPILE_CACHE_BYTES, MAX_COMPILE_CACHES } from "../../../protocol/limits.ts";
import { formatSize } from "../../../protocol/quantities.ts";
import type {
  CompileCacheKey,
  CompileCacheRequest,
  FoundCompileCache,
  OpenCompileCache,
} from "../../../protocol/wire/compile-caches.ts";
import type { WriteCommit } from "../../../protocol/wire/files.ts";
import { blobs } from "../../../schema/blobs.ts";
import { compileCaches } from "../../../schema/compile-caches.ts";
import { type EndpointRow, endpoints, IS_READABLE, releases } from "../../../schema/endpoints.ts";
import { type UploadRow, uploads } from "../../../schema/uploads.ts";
import { GLOBAL_VOLUME, lockAccount } from "../accounts/accounts.ts";
import { findEndpoint, requireEndpoint } from "../accounts/endpoints.ts";
import { requireEndpointInScope } from "../accounts/scope.ts";
import { requireVolume } from "../accounts/volumes.ts";
import { logChange } from "../audit/log.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import { type Caller, hiddenFrom, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { readyCopies } from "../copies/copies.ts";
import { dropCompileCaches } from "../copies/references.ts";
import { signingAt, sourceOf } from "../copies/signing.ts";
import { type Database, fromNow, only, rows, type Transaction, transact } from "../database.ts";
import { plannedRead } from "../memory/tally.ts";
import { addUpload, blobsIn, closeUpload, manifestOf } from "./lifecycle.ts";
import { addLocalFiles } from "./manifest.ts";
import { pendingIn } from "./pending.ts";

const PATH = "compile-cache";

/** A worker asks for nothing while it sends. If it is silent for longer than a slow link would explain, another may save. */
const SILENCE = { leastMs: 30_000, bytesPerSecond: 1e6 };

/** The endpoint, if the caller is its worker, or could make a key for one. */
async function endpointFor(db: Database, caller: Caller, name: string): Promise<EndpointRow> {
  if (caller.role === "worker") {
    const endpoint = await findEndpoint(db, caller.accountId, name);
    if (!endpoint || endpoint.id !== caller.endpointId) throw hiddenFrom(caller, `endpoint "${name}"`);
    return endpoint;
  }
  requireRole(caller, "write");
  requireEndpointInScope(caller, name);
  return requireEndpoint(db, caller.accountId, name);
}

/** With `lock`, collection cannot drop the release before the transaction ends. */
async function requireRelease(db: Database, { id, name }: EndpointRow, release: string, lock?: "lock"): Promise<void> {
  const query = sql`
    select from releases r where id = ${release} and endpoint_id = ${id} and ${IS_READABLE} and not is_dropped
    ${lock ? sql`for share` : sql``}`;
  if ((await rows(db, query)).length > 0) return;
  throw new WarmstartError("gone", `The endpoint "${name}" has no release "${release}", or no longer has.`);
}

function isKeyedBy({ release, fingerprint }: CompileCacheKey): SQL | undefined {
  return and(eq(compileCaches.releaseId, release), eq(compileCaches.fingerprint, fingerprint));
}

/** The cache that is saved, or that a worker is still saving. */
async function findHeld(db: Database, key: CompileCacheKey): Promise<typeof compileCaches.$inferSelect | undefined> {
  const sending = sql`${blobs.size} / ${SILENCE.bytesPerSecond}::float8 * interval '1 second'`;
  const isAlive = sql`(${isNull(compileCaches.uploadId)} or touched_at + ${sending} > ${fromNow(-SILENCE.leastMs)})`;
  const [found] = await db
    .select({ cache: compileCaches })
    .from(compileCaches)
    .innerJoin(blobs, eq(blobs.id, compileCaches.blobId))
    .leftJoin(uploads, eq(uploads.id, compileCaches.uploadId))
    .where(and(isKeyedBy(key), isAlive));
  return found?.cache;
}

export async function findCompileCache(
  ctx: Context,
  caller: Caller,
  name: string,
  key: CompileCacheKey,
  origin: string,
): Promise<FoundCompileCache> {
  const endpoint = await endpointFor(ctx.db, caller, name);
  if (!endpoint.compileCache) return { state: "off" };
  await requireRelease(ctx.db, endpoint, key.release);
  const cache = await findHeld(ctx.db, key);
  if (cache?.uploadId) return { state: "saving" };
  const [placed] = cache ? await readyCopies(ctx.db, cache.blobId) : [];
  if (!placed) return { state: "missing" };
  const { size, digest, blockSums } = placed.blob;
  const sources = [await sourceOf(ctx, placed, signingAt(ctx, origin))];
  ctx.memory.tally.use(placed.volume.id, plannedRead(size));
  const sums = { digest: digest ?? "", crc32: blockSums.toString("base64") };
  return { state: "saved", file: { path: PATH, kind: "file", size, ...sums, sources } };
}

/** Lets the first worker that asks send its archive, and turns the others away. */
export function openCompileCache(
  ctx: Context,
  caller: Caller,
  name: string,
  request: CompileCacheRequest,
): Promise<OpenCompileCache> {
  const { accountId, keyId } = caller;
  const { release, fingerprint, ...file } = request;
  if (file.size > MAX_COMPILE_CACHE_BYTES) {
    const [size, most] = [formatSize(file.size, Math.ceil), `${MAX_COMPILE_CACHE_BYTES / 2 ** 30} GiB`];
    throw new WarmstartError("invalid", `The compile cache has ${size}, and one may have ${most} at most.`);
  }
  return transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const endpoint = await endpointFor(tx, caller, name);
    if (!endpoint.compileCache) {
      const hint = `To turn that on: warmstart deploy ${name} --compile-cache`;
      throw new WarmstartError("conflict", `The endpoint "${name}" keeps no compile caches.`, hint);
    }
    await requireRelease(tx, endpoint, release, "lock");
    if (await findHeld(tx, request)) return {};
    await makePlace(tx, request);

    const home = await requireVolume(tx, accountId, GLOBAL_VOLUME);
    const upload = await addUpload(tx, { kind: "cache", accountId, keyId, homeId: home.id });
    const { missing } = await addLocalFiles(ctx, tx, caller, upload, [{ path: PATH, ...file }], new Set());
    const { blobId } = only(await manifestOf(tx, upload.id));
    await tx.insert(compileCaches).values({ releaseId: release, fingerprint, blobId, uploadId: upload.id });
    return { write: { id: upload.id, missing } };
  });
}

/** Ends a save whose worker fell silent. At the limit the oldest cache goes, or those of old images would keep new ones out. */
async function makePlace(tx: Transaction, key: CompileCacheKey): Promise<void> {
  await dropCompileCaches(tx, isKeyedBy(key));
  const oldest = sql`
    select blob_id from compile_caches where release_id = ${key.release}
    order by created_at desc offset ${MAX_COMPILE_CACHES - 1}`;
  await dropCompileCaches(tx, sql`blob_id in (${oldest})`);
}

/** Offers a cache to workers, once it has a ready copy (invariant 2). Needs the upload's lock. */
export async function commitCompileCache(tx: Transaction, caller: Caller, upload: UploadRow): Promise<WriteCommit> {
  await lockBlobs(tx, blobsIn(upload.id), "keep");
  const pending = await pendingIn(tx, upload);
  if (pending) return pending;
  const saving = tx.update(compileCaches).set({ uploadId: null }).where(eq(compileCaches.uploadId, upload.id));
  const { releaseId: release, fingerprint } = only(await saving.returning());
  const { name } = only(
    await tx
      .select({ name: endpoints.name })
      .from(releases)
      .innerJoin(endpoints, eq(endpoints.id, releases.endpointId))
      .where(eq(releases.id, release)),
  );
  const { size: bytes } = only(await manifestOf(tx, upload.id));
  await logChange(tx, caller, "endpoint.cache", name, { release, fingerprint, bytes });
  return closeUpload(tx, upload, { state: "written", unchanged: [] });
}
