// Small blobs come through the service, many to a request. It checks each against its digest and stores it with one call,
// so no job has to read it back, and a batch takes as few statements as one blob does.
//
// Writers of the same blob share its copy. Those who come this way write the same checked bytes, in any order. One who
// sends parts has URLs that can bring any bytes, so a copy that has an upload is left to that, and to its check:
//
//   here     sees no upload ── stores the object ── accepts, unless there is an upload by now
//   parts                      begins an upload ── records it, unless the copy is ready by now

import { createHash } from "node:crypto";
import { and, eq, isNull, type SQL, sql } from "drizzle-orm";
import { inParallel } from "../../../protocol/batches.ts";
import { digestOf } from "../../../protocol/checksums.ts";
import { messageOf } from "../../../protocol/errors.ts";
import type { Header } from "../../../protocol/formats/weight-files.ts";
import type { Declined, SmallBlob } from "../../../protocol/wire/publishes.ts";
import { copies, IS_CLAIM } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import { BlockSums } from "../blobs/sums.ts";
import { indexWeights, sniffWeights } from "../blobs/weights.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { adoptCopy, replaceDamaged } from "../copies/checks.ts";
import { findCopies, objectKey } from "../copies/copies.ts";
import { moveCopies } from "../copies/states.ts";
import { arrayOf, type Database, isAnyOf, only, rows, type Transaction, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { reserveCopies } from "./parts.ts";

/** A copy that is yet to be written, with its blob. Whole rows would cost more to fetch than the blob does to store. */
interface Wanted {
  copyId: string;
  hasUpload: boolean;
  blobId: string;
  size: number;
  digest: string;
  isClaim: boolean;
}

/** One whose object holds the right bytes, with what was learnt from them. */
interface Stored extends Wanted {
  blockSums: Buffer;
  header?: Header;
}

/** After this many, the store is taken to be failing, and is spared the rest of the batch. */
const MOST_FAILURES = STORE_CALLS_AT_ONCE;

/** True of a row in `copies` whose blob is a claim to content that the account has a blob for. */
const HAS_TWIN = sql`exists (
  select from blobs claim join blobs twin using (account_id, digest)
  where claim.id = copies.blob_id and claim.claimant <> '' and twin.claimant = '' offset 0)`;

/** True of a row in `copies` whose blob has a damaged copy on the same volume. */
const IS_BESIDE_DAMAGED = sql`(copies.volume_id, 'damaged') in (
  select volume_id, state from copies other where other.blob_id = copies.blob_id offset 0)`;

/** Makes ready copies of the blobs that an upload lacks, of those that are sent. */
export async function storeSmallBlobs(ctx: Context, caller: Caller, id: string, sent: SmallBlob[]): Promise<Declined> {
  const contents = new Map(sent.map(({ digest, content }) => [digest, Buffer.from(content, "base64")]));
  const { home, blobIds } = await reserveCopies(ctx, caller, id, [...contents.keys()]);
  const wanted = await copiesToWrite(ctx.db, home, blobIds);
  const stored = await putObjects(ctx, home, wanted, contents);
  const accepted = new Set(stored.length > 0 ? await transact(ctx, (tx) => acceptAll(ctx, tx, home, stored)) : []);
  // A merge takes many statements under the volume's lock, so each has a transaction of its own.
  for (const claim of stored.filter(({ isClaim, copyId }) => isClaim && !accepted.has(copyId)))
    if (await transact(ctx, (tx) => acceptAndMerge(ctx, tx, home, claim))) accepted.add(claim.copyId);
  return { declined: wanted.flatMap(({ copyId, digest }) => (accepted.has(copyId) ? [] : digest)) };
}

function copiesToWrite(db: Database, home: VolumeRow, blobIds: string[]): Promise<Wanted[]> {
  const query = sql`
    select c.id as "copyId", c.upload_id is not null as "hasUpload",
      b.id as "blobId", b.size::float8, b.digest, ${IS_CLAIM} as "isClaim"
    from blobs b, lateral (select * from copies where blob_id = b.id offset 0) c
    where ${isAnyOf(sql`b.id`, blobIds)} and c.volume_id = ${home.id} and c.role = 'home' and c.state = 'writing'`;
  return rows<Wanted>(db, query);
}

/** Invariant 2: only bytes that have their blob's digest go to the store, which makes sure that they arrive. */
async function putObjects(
  ctx: Context,
  home: VolumeRow,
  wanted: Wanted[],
  contents: Map<string, Buffer>,
): Promise<Stored[]> {
  const stored: Stored[] = [];
  const problems: string[] = [];
  await inParallel(wanted, STORE_CALLS_AT_ONCE, async (each) => {
    const bytes = contents.get(each.digest);
    if (!bytes || each.hasUpload || problems.length >= MOST_FAILURES) return;
    await ctx.pacer?.turn({ bytes: bytes.length });
    if (digestOf(bytes.length, createHash("sha256").update(bytes).digest()) !== each.digest) return;
    try {
      await storeNamed(ctx, home.store).putBytes(objectKey(each.copyId), bytes);
    } catch (error) {
      return void problems.push(messageOf(error));
    }
    const blocks = new BlockSums(bytes.length, ctx.crc32);
    blocks.update(bytes);
    stored.push({ ...each, blockSums: blocks.sums, header: sniffWeights(bytes)?.readHeader(bytes) });
  });
  if (stored.length > 0) ctx.memory.tally.use(home.id, { writes: stored.length });
  if (problems.length > 0) ctx.log("warn", "a store failed to take small files", { problem: problems[0] });
  return stored;
}

/** Puts copies in service, apart from claims that have to be merged. Gives their ids. */
async function acceptAll(ctx: Context, tx: Transaction, home: VolumeRow, stored: Stored[]): Promise<string[]> {
  const hasClaims = stored.some(({ isClaim }) => isClaim);
  // Whoever makes a new reference to a claim, or a blob for its content, holds this lock too.
  if (hasClaims) await lockVolume(tx, home.id);
  const blobIds = stored.map(({ blobId }) => blobId);
  await lockBlobs(tx, blobIds, "change");
  const ready = await accept(tx, stored, hasClaims ? sql`not ${HAS_TWIN}` : undefined);
  const [readyBlobIds, readyIds] = [ready.map(({ blobId }) => blobId), ready.map(({ copyId }) => copyId)];
  const sums = ready.map(({ blockSums }) => blockSums.toString("hex"));
  const ids = arrayOf(readyBlobIds, "uuid");
  await tx.execute(sql`
    update blobs set block_sums = decode((${arrayOf(sums, "text")})[array_position(${ids}, id)], 'hex'),
      claimant = case when ${IS_CLAIM} then '' else claimant end
    where id = any(${ids})`);
  const replacing = await tx
    .select()
    .from(copies)
    .where(and(isAnyOf(copies.id, readyIds), IS_BESIDE_DAMAGED));
  for (const copy of replacing) await replaceDamaged(ctx, tx, copy);
  return readyIds;
}

async function acceptAndMerge(ctx: Context, tx: Transaction, home: VolumeRow, claim: Stored): Promise<boolean> {
  await lockVolume(tx, home.id);
  if ((await accept(tx, [claim])).length === 0) return false;
  const placed = only(await findCopies(tx, eq(copies.id, claim.copyId)));
  await adoptCopy(ctx, tx, placed, { chunkSums: placed.blob.chunkSums, blockSums: claim.blockSums });
  return true;
}

/** Gives those that were still being written, and had no upload. */
async function accept(tx: Transaction, stored: Stored[], where?: SQL): Promise<Stored[]> {
  const ids = stored.map(({ copyId }) => copyId);
  const isAsFound = and(isAnyOf(copies.id, ids), isNull(copies.uploadId), where);
  const moving = moveCopies(tx, "acceptStreamed", isAsFound, { writtenBytes: copies.size });
  const moved = new Set((await moving.returning({ id: copies.id })).map(({ id }) => id));
  const accepted = stored.filter(({ copyId }) => moved.has(copyId));
  await indexWeights(tx, accepted);
  return accepted;
}
