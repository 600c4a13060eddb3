// Reads the records in the global store: finds those that the database lacks, and checks that each is what was written.

import { isNull, sql } from "drizzle-orm";
import type { z } from "zod";
import { inParallel } from "../../../protocol/batches.ts";
import { digestOf, sha256Hex, versionIdOf } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import {
  CHANGE_FOLDER,
  MANIFEST_FOLDER,
  parseRecordName,
  type RecordedFile,
  RecordedPage,
  STATE_FORMAT,
  StoredRecord,
} from "../../../protocol/records.ts";
import { settings } from "../../../schema/accounts.ts";
import { records } from "../../../schema/records.ts";
import { textOf } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database } from "../database.ts";
import { storeNamed } from "../stores.ts";
import { INSTALLATION_ID } from "./outbox.ts";

/** The setting with the name of the last record that the database is known to have. */
const COMPARED_TO = "records_compared_to";
const NAMES_AT_ONCE = 1000;
/** Records are small, so the time goes in waiting. */
const READS_AT_ONCE = 32;
/** A record is named before its transaction commits, so one with an earlier name can still follow a recent one. */
const SETTLED_MS = 10 * 60_000;

/** The names of the store's records, in order and in pages. */
async function* recordNames(ctx: Context, after = ""): AsyncIterable<string[]> {
  let page: string[] = [];
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  for await (const key of store.list(after && CHANGE_FOLDER + after, CHANGE_FOLDER)) {
    const name = key.slice(CHANGE_FOLDER.length);
    if (parseRecordName(name) && page.push(name) === NAMES_AT_ONCE) {
      yield page;
      page = [];
    }
  }
  if (page.length > 0) yield page;
}

/** Those of the names that the database has no row for. */
export async function unknownAmong(db: Database, names: string[]): Promise<string[]> {
  const isListed = sql`name = any(${arrayOf(names, "text")})`;
  const known = await db.select({ name: records.name }).from(records).where(isListed);
  const has = new Set(known.map(({ name }) => name));
  return names.filter((name) => !has.has(name));
}

/**
 * Invariant 7: a database that is older than the store takes the objects of later versions for garbage. This throws
 * if it is, so that a runner which starts before `warmstart recover` deletes nothing.
 */
export async function checkIsNotBehind(ctx: Context): Promise<void> {
  const known = new Map((await ctx.db.select().from(settings)).map(({ name, value }) => [name, value]));
  for await (const names of recordNames(ctx, known.get(COMPARED_TO))) {
    const ours = names.filter((name) => parseRecordName(name)?.installation === known.get(INSTALLATION_ID));
    if ((await unknownAmong(ctx.db, ours)).length > 0)
      throw new WarmstartError(
        "conflict",
        "The global store has records that the database lacks, as after a restore from a backup. Nothing is deleted until `warmstart recover` has been run.",
      );
    const value = names.findLast((name) => Number(parseRecordName(name)?.madeAtMs) < ctx.now() - SETTLED_MS);
    if (!value) continue;
    const set = { name: COMPARED_TO, value };
    await ctx.db.insert(settings).values(set).onConflictDoUpdate({ target: settings.name, set });
  }
}

/** Throws if the database has written records, and the configured global store has none of them. */
export async function checkStoreIsOurs(ctx: Context): Promise<void> {
  if ((await ctx.db.$count(records, isNull(records.body))) === 0) return;
  for await (const names of recordNames(ctx)) {
    if ((await unknownAmong(ctx.db, names)).length < names.length) return;
  }
  throw new WarmstartError(
    "bad_configuration",
    `The store "${ctx.configuration.globalStore}" has none of this database's records, so it is another installation's. Nothing was recovered.`,
    "Give the --config, or the --data, that the service had.",
  );
}

/** A record that has been read. */
export interface Entry {
  name: string;
  /** The database has no row for it. */
  isNew: boolean;
  body: StoredRecord;
}

/** Reports a `BadRecord`, and throws any other error. */
export type OnBadRecord = (name: string, error: unknown) => undefined;

/** The store gave the object, and it is not what was written. */
export class BadRecord extends Error {}

async function readJson<T>(ctx: Context, key: string, shape: z.ZodType<T>, sha256?: string): Promise<T> {
  const store = storeNamed(ctx, ctx.configuration.globalStore);
  const length = await store.sizeOf(key);
  if (!length) throw new BadRecord(`${key} is missing or empty`);
  const text = await textOf(store.read(key, { offset: 0, length }), length);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw new BadRecord(`${key} is not JSON`);
  }
  if (sha256 !== undefined && sha256Hex(text) !== sha256) throw new BadRecord(`${key} has the wrong SHA-256`);
  if (Object(value).format > STATE_FORMAT)
    throw new WarmstartError("conflict", `A newer Warmstart wrote ${key}.`, "Upgrade, and recover again.");
  const parsed = shape.safeParse(value);
  if (!parsed.success) throw new BadRecord(`${key} lacks fields, or has wrong ones`);
  return parsed.data;
}

/** Every record, in order. Those that are damaged are told to `onBad`, and left out. */
export async function readRecords(ctx: Context, onBad: OnBadRecord): Promise<Entry[]> {
  const entries: Entry[] = [];
  for await (const names of recordNames(ctx)) {
    const unknown = new Set(await unknownAmong(ctx.db, names));
    await inParallel(names, READS_AT_ONCE, async (name) => {
      const body = await readJson(ctx, CHANGE_FOLDER + name, StoredRecord).catch((error: unknown) =>
        onBad(name, error),
      );
      if (body) entries.push({ name, isNew: unknown.has(name), body });
    });
  }
  return entries.sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** A version's files. Its id vouches for their paths and digests, and those for their sums. */
export async function readManifest(ctx: Context, version: string, pages: string[]): Promise<RecordedFile[]> {
  const read: RecordedFile[][] = [];
  await inParallel(pages.entries(), READS_AT_ONCE, async ([index, hash]) => {
    read[index] = (await readJson(ctx, MANIFEST_FOLDER + hash, RecordedPage, hash)).files;
  });
  const files = read.flat();
  const isSound = ({ size, chunkSums, digest }: RecordedFile): boolean =>
    digestOf(size, Buffer.from(chunkSums, "base64")) === digest;
  if (versionIdOf(files) === version && files.every(isSound)) return files;
  throw new BadRecord("its manifest does not make its version");
}
