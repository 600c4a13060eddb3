import { and, eq, isNull, sql } from "drizzle-orm";
import { inPages, inParallel } from "../protocol/batches.ts";
import { checkFileCount, checkFileSize } from "../protocol/bounds.ts";
import { badSource, WarmstartError } from "../protocol/errors.ts";
import { inspect, REMOTE_STARTS } from "../protocol/formats/inspect.ts";
import { describeSelection, isNarrowed, selector } from "../protocol/globs.ts";
import {
  clutterAt,
  credentialFinder,
  describeLeftOut,
  isKeySuspect,
  isPrivateKey,
  KEY_HEADER_BYTES,
  onlyCredentials,
} from "../protocol/left-out.ts";
import { PAGE_FILES } from "../protocol/limits.ts";
import { comparePaths } from "../protocol/paths.ts";
import { sum } from "../protocol/quantities.ts";
import { describeUnmatched } from "../protocol/suggest.ts";
import { blobs } from "../schema/blobs.ts";
import { type HubImport, type UploadRow, uploadFiles, uploads } from "../schema/uploads.ts";
import { lockAccount } from "../server/core/accounts/accounts.ts";
import { volumeById } from "../server/core/accounts/volumes.ts";
import type { Context } from "../server/core/context.ts";
import { activeCopies } from "../server/core/copies/copies.ts";
import { readCopy } from "../server/core/copies/objects.ts";
import { releaseBlobs } from "../server/core/copies/references.ts";
import { arrayOf, rows, type Transaction } from "../server/core/database.ts";
import { makeVersion } from "../server/core/endpoints/publishing.ts";
import { HubRepo } from "../server/core/imports/hub.ts";
import { addHubFiles } from "../server/core/imports/listing.ts";
import { RateLimited } from "../server/core/imports/rate-limit.ts";
import { jobKey, type Subjects } from "../server/core/jobs/queue.ts";
import { currentCaller } from "../server/core/keys/authentication.ts";
import { failPublish } from "../server/core/uploads/lifecycle.ts";
import { checkPaths } from "../server/core/uploads/manifest.ts";
import { blobsLacking, bringHome, isAtHome } from "../server/core/uploads/pending.ts";
import { prepareRoom } from "../server/core/volumes/room.ts";
import { STORE_CALLS_AT_ONCE } from "../server/stores/store.ts";
import { AT_ONCE, lookAgain, type Outcome, type Step } from "./runner/step.ts";

/** Lists a repo on the Hub, waits for its downloads, and makes the version, whether or not the publisher is still there. */
export async function importRepo(step: Step<Subjects["import"]>): Promise<Outcome> {
  const { ctx, subject } = step;
  const [publish] = await ctx.db.select().from(uploads).where(eq(uploads.id, subject.publishId));
  const hub = publish?.hub;
  if (!hub) return "done";
  return failingFor(step, publish.id, async () => {
    if (!hub.commit) await list(step, publish, hub);
    else if (await blobsLacking(ctx.db, publish)) return waitForDownloads(step, publish);
    else if (!hub.isInspected) await inspectFiles(step, publish, hub);
    else await step.commit((tx) => finish(ctx, tx, publish));
    return lookAgain(step);
  });
}

/** An import acts for the key that began it, and fails if that has ended since. */
async function finish(ctx: Context, tx: Transaction, publish: UploadRow): Promise<void> {
  await lockAccount(tx, publish.accountId);
  await makeVersion(ctx, tx, await currentCaller(ctx, tx, publish.keyId ?? ""), publish);
}

/** Ends the import if the work is refused for good. Other failures are the job's, and it tries again. */
export async function failingFor(
  step: Step<unknown>,
  publishId: string,
  work: () => Promise<Outcome>,
): Promise<Outcome> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof RateLimited) return { againInMs: error.waitMs };
    if (!(error instanceof WarmstartError) || ["unavailable", "not_found"].includes(error.code)) throw error;
    await step.commit((tx) => failPublish(step.ctx, tx, publishId, error));
    return AT_ONCE;
  }
}

async function list(
  { ctx, commit, isInterrupted }: Step<unknown>,
  publish: UploadRow,
  source: HubImport,
): Promise<void> {
  const repo = new HubRepo(ctx, publish.id, source);
  const pinned = await repo.pinCommit();
  const isSelected = selector(source);
  const all = await repo.listFiles(pinned, isInterrupted);
  const credentialOf = credentialFinder(
    all.map(({ path }) => path),
    source,
  );
  const paths = all.map(({ path }) => path);
  const unmatched = describeUnmatched(source.include, paths);
  const warnings = [...unmatched, ...describeLeftOut([...new Set(paths.flatMap((path) => clutterAt(path) ?? []))])];
  const selected = all.filter(({ path }) => isSelected(path) && clutterAt(path) === undefined);
  const credentials = [...new Set(selected.flatMap(({ path }) => credentialOf(path) ?? []))];
  const files = selected.filter(({ path }) => credentialOf(path) === undefined);
  if (files.length === 0) {
    if (credentials[0] !== undefined) throw onlyCredentials(`hf://${source.repo}`, credentials[0]);
    const which = isNarrowed(source) ? ` that matches ${describeSelection(source)}` : "";
    throw new WarmstartError("bad_source", `hf://${source.repo} has no file${which}.`, warnings.join(" ") || undefined);
  }
  checkFileCount(files.length, `hf://${source.repo}`);
  checkPaths(files);
  for (const { path, size } of files) checkFileSize(size, `hf://${source.repo}/${path}`);
  const verified = await prepareRoom(
    ctx,
    await volumeById(ctx.db, publish.homeId),
    sum(files, ({ size }) => size),
  );
  await commit(async (tx) => {
    const [open] = await tx
      .select()
      .from(uploads)
      .where(and(eq(uploads.id, publish.id), isNull(uploads.result)))
      .for("update");
    if (!open?.target) return;
    let bytes = 0;
    for (const page of inPages(files, PAGE_FILES)) bytes += await addHubFiles(ctx, tx, open, page, verified);
    const target = { ...open.target, labels: { "hf.repo": source.repo, "hf.commit": pinned, ...open.target.labels } };
    await tx
      .update(uploads)
      .set({ target, hub: { ...source, commit: pinned, bytes, credentials, warnings } })
      .where(eq(uploads.id, open.id));
  });
}

async function waitForDownloads(step: Step<unknown>, publish: UploadRow): Promise<Outcome> {
  const { ctx } = step;
  await checkNoneLost(ctx, publish);
  if (publish.target?.base) await bringHome(ctx, await currentCaller(ctx, ctx.db, publish.keyId ?? ""), publish);
  const [last] = await rows<{ key: string }>(
    ctx.db,
    sql`
      select key from upload_files join blobs on blobs.id = blob_id join jobs on key = ${jobKey("download", { blobId: sql`blob_id` })}
      where upload_id = ${publish.id} order by size desc limit 1`,
  );
  return last ? { after: last.key } : lookAgain(step);
}

/** A file that the home had when it was listed has no download, so nothing would bring it back. */
async function checkNoneLost({ db }: Context, publish: UploadRow): Promise<void> {
  const [lost] = await rows<{ path: string }>(
    db,
    sql`
      select path from upload_files join blobs on blobs.id = blob_id
      where upload_id = ${publish.id} and not is_inherited and digest is not null and not ${isAtHome(publish)} limit 1`,
  );
  if (lost)
    throw badSource(`The stored copy of ${JSON.stringify(lost.path)} went bad during the import.`, "Import it again.");
}

/** A private key can have any name, so it is known only once it has been downloaded. */
async function inspectFiles({ ctx, commit }: Step<unknown>, publish: UploadRow, hub: HubImport): Promise<void> {
  const { id, homeId, target } = publish;
  const all = await ctx.db
    .select({ path: uploadFiles.path, isInherited: uploadFiles.isInherited, size: blobs.size, blobId: blobs.id })
    .from(uploadFiles)
    .innerJoin(blobs, eq(blobs.id, uploadFiles.blobId))
    .where(eq(uploadFiles.uploadId, id));
  const listed = all.filter(({ isInherited }) => !isInherited);
  const blobIds = new Map(all.map(({ path, blobId }) => [path, blobId]));
  const read = async ({ path }: { path: string }, length: number, offset = 0): Promise<Buffer> => {
    const pieces: Uint8Array[] = [];
    for (const placed of await activeCopies(ctx.db, homeId, [blobIds.get(path) ?? ""]))
      for await (const piece of readCopy(ctx, placed, { offset, length })) pieces.push(piece);
    return Buffer.concat(pieces);
  };
  const keys = new Set<string>();
  await inParallel(
    listed.filter((file) => isKeySuspect(file, hub)),
    STORE_CALLS_AT_ONCE,
    async (file) => {
      if (isPrivateKey(await read(file, Math.min(file.size, KEY_HEADER_BYTES)))) keys.add(file.path);
    },
  );
  const credentials = [...(hub.credentials ?? []), ...keys].sort(comparePaths);
  const files = listed
    .filter(({ path }) => !keys.has(path))
    .map((file) => ({ ...file, location: `hf://${hub.repo}/${file.path}` }));
  if (files.length === 0) throw onlyCredentials(`hf://${hub.repo}`, credentials[0] ?? "");
  const base = all.flatMap((file) => (file.isInherited ? [{ ...file, location: `${target?.base}/${file.path}` }] : []));
  if (!target?.force)
    await inspect({ files, selection: hub, inherited: { files: base, read } }, { ...REMOTE_STARTS, read }, () => {});
  await commit(async (tx) => {
    await tx
      .update(uploads)
      .set({ hub: { ...hub, credentials, isInspected: true } })
      .where(and(eq(uploads.id, id), isNull(uploads.result)));
    const dropped = await tx
      .delete(uploadFiles)
      .where(and(eq(uploadFiles.uploadId, id), sql`path = any(${arrayOf(keys, "text")})`))
      .returning();
    await releaseBlobs(
      ctx,
      tx,
      dropped.map(({ blobId }) => blobId),
    );
  });
}
