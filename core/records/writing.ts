import type { SQL } from "drizzle-orm";
import { and, eq, isNotNull, sql } from "drizzle-orm";
import { sha256Hex } from "../../protocol/checksums.ts";
import { messageOf } from "../../protocol/errors.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import {
  CHANGE_FOLDER,
  MANIFEST_FOLDER,
  RECORD_FORMAT,
  type RecordedFile,
  type RecordedPage,
} from "../../protocol/records.ts";
import { waitAtMost } from "../../protocol/waiting.ts";
import { type RecordRow, records } from "../../schema/records.ts";
import type { ByteStream } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { type Database, inBase64, rows } from "../database.ts";
import { downStores, storeNamed } from "../volumes/stores.ts";

/** A page takes no further file once it holds this much, so that the edge runtime can make it. */
const PAGE_BYTES = 2 * 2 ** 20;
/** How long an answer waits for its records. It is well within a client's patience, and the job does the rest. */
const ANSWER_WAITS_MS = 10_000;
const TRIES = 3;

/** Two writers of one key have the same bytes, so the look is only to keep from writing twice. */
async function putOnce(ctx: Context, key: string, text: string): Promise<void> {
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  const bytes = Buffer.from(text);
  async function* body(): ByteStream {
    yield bytes;
  }
  if ((await store.sizeOf(key)) === undefined) await store.putObject(key, body(), bytes.length);
}

function filesAfter(db: Database, { versionId, after }: NonNullable<RecordRow["manifest"]>): Promise<RecordedFile[]> {
  return rows(
    db,
    sql`
      with next as (
        select f.path, f.kind, f.blob_id,
          length(b.chunk_sums) + length(b.block_sums) + coalesce(octet_length(w.tensors), 0) as weight
        from (select * from version_files where version_id = ${versionId} and path > ${after} order by path limit ${PAGE_FILES}) f
        join blobs b on b.id = f.blob_id left join weight_indexes w on w.blob_id = b.id
      ), page as (
        select * from (select *, sum(weight) over (order by path) - weight as before from next) running where before < ${PAGE_BYTES}
      )
      select f.path, f.kind, b.size::float8, b.digest, b.sha256,
        ${inBase64("b.chunk_sums")} as "chunkSums", ${inBase64("b.block_sums")} as "blockSums",
        (select coalesce(json_agg(json_build_object('id', c.id, 'object', c.object) order by c.state desc, c.id), '[]') from copies c
          where c.blob_id = b.id and c.role = 'home' and c.state in ('ready', 'damaged') and c.volume_id =
            (select m.home_id from versions v join models m on m.id = v.model_id where v.id = ${versionId})) as copies,
        (select json_build_object('summary', summary, 'tensors', tensors) from weight_indexes where blob_id = b.id) as weights
      from page f join blobs b on b.id = f.blob_id order by f.path`,
  );
}

/** A record's body is fixed before it is written, and progress counts only from where this writer found it. */
async function writePage(
  ctx: Context,
  { name, body }: RecordRow,
  manifest: NonNullable<RecordRow["manifest"]>,
): Promise<void> {
  const isUnchanged = and(eq(records.name, name), sql`manifest->>'after' = ${manifest.after}`);
  const files = await filesAfter(ctx.db, manifest);
  const last = files.at(-1);
  if (!last || body?.kind !== "model" || !body.manifest) {
    await ctx.db.update(records).set({ manifest: null }).where(isUnchanged);
    return;
  }
  const text = JSON.stringify({ format: RECORD_FORMAT, files } satisfies RecordedPage);
  const hash = sha256Hex(text);
  await putOnce(ctx, MANIFEST_FOLDER + hash, text);
  const longer = { ...body, manifest: { ...body.manifest, pages: [...body.manifest.pages, hash] } };
  await ctx.db
    .update(records)
    .set({ body: longer, manifest: { ...manifest, after: last.path } })
    .where(isUnchanged);
}

/** Writes a record to the global store, after its manifest's pages. False if it stopped before the end. */
export async function writeRecord(
  ctx: Context,
  name: string,
  shouldStop: () => boolean = () => false,
): Promise<boolean> {
  do {
    const [record] = await ctx.db.select().from(records).where(eq(records.name, name));
    if (!record?.body) return true;
    if (record.manifest) {
      await writePage(ctx, record, record.manifest);
    } else {
      await putOnce(ctx, CHANGE_FOLDER + name, JSON.stringify(record.body));
      await ctx.db.update(records).set({ body: null }).where(eq(records.name, name));
      return true;
    }
  } while (!shouldStop());
  return false;
}

export async function unwrittenRecords(db: Database, where?: SQL): Promise<string[]> {
  const found = await db
    .select({ name: records.name })
    .from(records)
    .where(and(isNotNull(records.body), where))
    .orderBy(records.name);
  return found.map(({ name }) => name);
}

/** Writes a model's records, or tries to. It never fails: a rollback must work while the global store is down. */
export async function awaitRecords(ctx: Context, accountId: string, model: string): Promise<void> {
  let isLate = false;
  const write = async (tries: number): Promise<void> => {
    try {
      if ((await downStores(ctx.db)).includes(ctx.configuration.globalStore)) return;
      const ofModel = and(eq(records.accountId, accountId), sql`body->>'model' = ${model}`);
      for (const name of await unwrittenRecords(ctx.db, ofModel))
        if (!isLate) await writeRecord(ctx, name, () => isLate);
    } catch (error) {
      if (tries > 1 && !isLate) return write(tries - 1);
      ctx.log("warn", "a record is left to its job", { model, problem: messageOf(error) });
    }
  };
  await waitAtMost(ANSWER_WAITS_MS, write(TRIES));
  isLate = true;
}

/** Passes on the answer to a change once its records are in the store. */
export async function onceRecorded<Answer extends { model: string }>(
  ctx: Context,
  accountId: string,
  answer: Answer,
): Promise<Answer> {
  await awaitRecords(ctx, accountId, answer.model);
  return answer;
}
