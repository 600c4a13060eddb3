// The weights of a model's last version, which a publish may take bytes from, and the sums by which a client learns
// which of those bytes it has. Nothing holds a base in place: if it goes, its bytes are uploaded after all.

import { and, desc, eq, isNull, sql } from "drizzle-orm";
import { groupBy, inParallel } from "../../../protocol/batches.ts";
import { BLOCK_BYTES, CRC_BYTES, pieceOf } from "../../../protocol/checksums.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { BaseFile, BaseRange, RangeSums } from "../../../protocol/wire/patches.ts";
import { IS_PLAIN } from "../../../schema/blobs.ts";
import { type VersionRow, versions } from "../../../schema/models.ts";
import type { UploadRow } from "../../../schema/uploads.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { objectKey } from "../copies/copies.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { touchUpload } from "./lifecycle.ts";

/** A blob, with a ready copy of it in the store of an upload's home. */
export interface StoredBase {
  digest: string;
  size: number;
  copyId: string;
  volumeId: string;
  store: string;
}

/** A page ends with the file that brings its indexes of tensors to this much, so that it fits the edge runtime. */
const PAGE_INDEX_BYTES = 2 * 2 ** 20;

/** The version of a model that was published last, and has not been deleted. */
export async function lastVersion(db: Database, modelId: string): Promise<VersionRow | undefined> {
  const publishedAt = sql`coalesce((select max(at) from version_publishes where version_id = versions.id), created_at)`;
  const isLive = and(eq(versions.modelId, modelId), isNull(versions.deleteAt));
  return (await db.select().from(versions).where(isLive).orderBy(desc(publishedAt)).limit(1))[0];
}

export async function listBases(ctx: Context, caller: Caller, id: string, page: PageQuery): Promise<Page<BaseFile>> {
  const upload = await touchUpload(ctx.db, caller, id, "open");
  const versionId = upload.target?.previousId;
  if (!versionId) return { items: [] };
  const found = await rows<Omit<BaseFile, "tensors"> & { tensors: string | null; isLast: boolean }>(
    ctx.db,
    sql`
      select path, size::float8, digest, tensors, "isLast" from (
        select path, size, digest, tensors, lead(path) over by_path is null as "isLast",
          sum(octet_length(tensors)) over (by_path rows between unbounded preceding and 1 preceding) as bytes_before
        from version_files f join weight_indexes using (blob_id) join blobs on blobs.id = f.blob_id
        where version_id = ${versionId} and path > ${page.cursor ?? ""} window by_path as (order by path)) listed
      where coalesce(bytes_before, 0) < ${PAGE_INDEX_BYTES} order by path limit ${page.limit}`,
  );
  const items = found.map(({ path, size, digest, tensors }) => ({
    path,
    size,
    digest,
    tensors: tensors === null ? undefined : JSON.parse(tensors),
  }));
  const last = found.at(-1);
  return { items, cursor: last?.isLast === false ? last.path : undefined };
}

/**
 * Those of the ranges' bases that can be read, by digest. Only a write key gets here, and it may read every blob of
 * its account that has no claimant (invariant 10).
 */
export async function findBases(
  db: Database,
  upload: UploadRow,
  ranges: BaseRange[],
): Promise<Map<string, StoredBase>> {
  const digests = new Set(ranges.map(({ base }) => base));
  const query = sql`
    select b.digest, b.size::float8, c.* from blobs b, lateral (
      select id as "copyId", volume_id as "volumeId", store_name as store from copies
      where blob_id = b.id and state = 'ready' and ${IS_PLAIN} and object is null
        and store_name = (select store from volumes where id = ${upload.homeId})
      order by role = 'home' desc limit 1) c
    where b.account_id = ${upload.accountId} and b.digest = any(${arrayOf(digests, "text")}) and b.claimant = ''`;
  return new Map((await rows<StoredBase>(db, query)).map((base) => [base.digest, base]));
}

export function holds(base: StoredBase | undefined, { baseOffset, length }: BaseRange): base is StoredBase {
  return base !== undefined && baseOffset + length <= base.size;
}

/** The CRC32 of each range. That of a whole block is known, and other ranges are read, each block once. */
export async function sumRanges(ctx: Context, caller: Caller, id: string, ranges: BaseRange[]): Promise<RangeSums> {
  const upload = await touchUpload(ctx.db, caller, id, "open");
  const bases = await findBases(ctx.db, upload, ranges);
  const known = await blockSumsAt(ctx.db, upload.accountId, ranges);
  const sums = new Map<BaseRange, number>();
  const toRead: { range: BaseRange; base: StoredBase }[] = [];
  ranges.forEach((range, at) => {
    const base = bases.get(range.base);
    if (!holds(base, range)) return;
    const isWhole = range.length === pieceOf(base.size, BLOCK_BYTES, blockOf(range)).length;
    const sum = known[at];
    if (isWhole && sum) sums.set(range, Number.parseInt(sum, 16));
    else toRead.push({ range, base });
  });
  const byBlock = groupBy(toRead, ({ range }) => `${range.base} ${blockOf(range)}`);
  await inParallel(byBlock.values(), STORE_CALLS_AT_ONCE, async (some) => {
    const start = Math.min(...some.map(({ range }) => range.baseOffset));
    const end = Math.max(...some.map(({ range }) => range.baseOffset + range.length));
    const bytes = await readSpan(ctx, some[0].base, start, end - start).catch(() => undefined);
    if (!bytes) return;
    for (const { range } of some)
      sums.set(range, ctx.crc32(bytes.subarray(range.baseOffset - start).subarray(0, range.length)));
  });
  return { crc32: ranges.map((range) => sums.get(range) ?? null) };
}

function blockOf({ baseOffset }: BaseRange): number {
  return Math.floor(baseOffset / BLOCK_BYTES);
}

/** In hex, the CRC32 of the block that each range is in. A large blob's sums are megabytes, so only these are fetched. */
async function blockSumsAt(db: Database, accountId: string, ranges: BaseRange[]): Promise<(string | null)[]> {
  const digests = ranges.map(({ base }) => base);
  const starts = ranges.map((range) => String(blockOf(range) * CRC_BYTES + 1));
  const query = sql`
    select encode(substring(b.block_sums from wanted.start::int for ${sql.raw(String(CRC_BYTES))}), 'hex') as sum
    from unnest(${arrayOf(digests, "text")}, ${arrayOf(starts, "text")}) with ordinality wanted(digest, start, place)
    left join blobs b on b.account_id = ${accountId} and b.digest = wanted.digest and b.claimant = ''
    order by place`;
  return (await rows<{ sum: string | null }>(db, query)).map(({ sum }) => sum);
}

async function readSpan(ctx: Context, base: StoredBase, offset: number, length: number): Promise<Buffer> {
  await ctx.pacer?.turn({ bytes: length });
  ctx.memory.tally.use(base.volumeId, { reads: 1 });
  const bytes = Buffer.allocUnsafe(length);
  let filled = 0;
  for await (const piece of storeNamed(ctx, base.store).read(objectKey(base.copyId), { offset, length }, "borrowed")) {
    bytes.set(piece, filled);
    filled += piece.length;
  }
  return bytes;
}
