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
import { type CopyRow, copies } from "../../../schema/blobs.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { lockVolume } from "../accounts/volumes.ts";
import { lockBlobs } from "../blobs/blobs.ts";
import { BlockSums } from "../blobs/sums.ts";
import { indexWeights, sniffWeights } from "../blobs/weights.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { adoptCopy, replaceDamaged } from "../copies/checks.ts";
import { objectKey, type Placed } from "../copies/copies.ts";
import { moveCopies } from "../copies/states.ts";
import { arrayOf, isAnyOf, only, type Transaction, transact } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { copiesToWrite } from "./parts.ts";

/** A copy whose object holds the right bytes, with what was learnt from them. */
interface Stored extends Placed {
  blockSums: Buffer;
  header?: Header;
}

/** After this many, the store is taken to be failing, and is spared the rest of the batch. */
const MOST_FAILURES = STORE_CALLS_AT_ONCE;

/** True of a row in `copies` whose blob is a claim to content that the account has a blob for. */
const HAS_TWIN = sql`exists (
  select from blobs claim join blobs twin using (account_id, digest)
  where claim.id = copies.blob_id and claim.claimant <> '' and twin.claimant = '' offset 0)`;

/** Makes ready copies of the blobs that an upload lacks, of those that are sent. */
export async function storeSmallBlobs(ctx: Context, caller: Caller, id: string, sent: SmallBlob[]): Promise<Declined> {
  const contents = new Map(sent.map(({ digest, content }) => [digest, Buffer.from(content, "base64")]));
  const writing = await copiesToWrite(ctx, caller, id, [...contents.keys()]);
  const stored = await putObjects(ctx, writing, contents);
  const accepted = new Set(stored.length > 0 ? await transact(ctx, (tx) => acceptAll(ctx, tx, stored)) : []);
  // A merge takes many statements under the volume's lock, so each has a transaction of its own.
  for (const claim of stored.filter(({ blob, copy }) => blob.claimant !== "" && !accepted.has(copy.id)))
    if (await transact(ctx, (tx) => acceptAndMerge(ctx, tx, claim))) accepted.add(claim.copy.id);
  return { declined: writing.flatMap(({ blob, copy }) => (accepted.has(copy.id) ? [] : (blob.digest ?? []))) };
}

/** Invariant 2: only bytes that have their blob's digest go to the store, which makes sure that they arrive. */
async function putObjects(ctx: Context, writing: Placed[], contents: Map<string, Buffer>): Promise<Stored[]> {
  const stored: Stored[] = [];
  const problems: string[] = [];
  await inParallel(writing, STORE_CALLS_AT_ONCE, async (placed) => {
    const { blob, copy, volume } = placed;
    const bytes = contents.get(blob.digest ?? "");
    if (!bytes || copy.uploadId !== null || problems.length >= MOST_FAILURES) return;
    if (digestOf(bytes.length, createHash("sha256").update(bytes).digest()) !== blob.digest) return;
    try {
      await storeNamed(ctx, volume.store).putBytes(objectKey(copy.id), bytes);
    } catch (error) {
      return void problems.push(messageOf(error));
    }
    ctx.memory.tally.use(volume.id, { writes: 1 });
    const blocks = new BlockSums(bytes.length, ctx.crc32);
    blocks.update(bytes);
    stored.push({ ...placed, blockSums: blocks.sums, header: sniffWeights(bytes)?.readHeader(bytes) });
  });
  if (problems.length > 0) ctx.log("warn", "a store failed to take small files", { problem: problems[0] });
  return stored;
}

/** Puts copies in service, apart from claims that have to be merged. Gives their ids. */
async function acceptAll(ctx: Context, tx: Transaction, stored: Stored[]): Promise<string[]> {
  const { volume } = only(stored);
  // Whoever makes a new reference to a claim, or a blob for its content, holds this lock too.
  if (stored.some(({ blob }) => blob.claimant !== "")) await lockVolume(tx, volume.id);
  const blobIds = stored.map(({ blob }) => blob.id);
  await lockBlobs(tx, blobIds, "change");
  const accepted = await accept(tx, stored, sql`not ${HAS_TWIN}`);
  const acceptedIds = accepted.map(({ id }) => id);
  const ready = stored.filter(({ copy }) => acceptedIds.includes(copy.id));
  const readyIds = ready.map(({ blob }) => blob.id);
  const sums = ready.map(({ blockSums }) => blockSums.toString("hex"));
  await tx.execute(sql`
    update blobs set block_sums = decode(taken.sums, 'hex'), claimant = ''
    from unnest(${arrayOf(readyIds, "uuid")}, ${arrayOf(sums, "text")}) taken(id, sums) where blobs.id = taken.id`);
  const isDamaged = and(isAnyOf(copies.blobId, readyIds), eq(copies.volumeId, volume.id), eq(copies.state, "damaged"));
  const damaged = await tx.select({ blobId: copies.blobId }).from(copies).where(isDamaged);
  for (const copy of accepted)
    if (damaged.some(({ blobId }) => blobId === copy.blobId)) await replaceDamaged(ctx, tx, copy);
  return acceptedIds;
}

async function acceptAndMerge(ctx: Context, tx: Transaction, claim: Stored): Promise<boolean> {
  await lockVolume(tx, claim.volume.id);
  if ((await accept(tx, [claim])).length === 0) return false;
  await adoptCopy(ctx, tx, claim, { chunkSums: claim.blob.chunkSums, blockSums: claim.blockSums });
  return true;
}

async function accept(tx: Transaction, stored: Stored[], where?: SQL): Promise<CopyRow[]> {
  const ids = stored.map(({ copy }) => copy.id);
  const isAsFound = and(isAnyOf(copies.id, ids), isNull(copies.uploadId), where);
  const accepted = await moveCopies(tx, "acceptStreamed", isAsFound, { writtenBytes: copies.size }).returning();
  const weights = stored.filter(({ copy, header }) => header && accepted.some(({ id }) => id === copy.id));
  await indexWeights(tx, weights);
  return accepted;
}
