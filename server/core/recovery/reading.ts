// Reads the records and manifests in the global store, and checks that they are what was written.

import type { z } from "zod";
import { inParallel } from "../../../protocol/batches.ts";
import { digestOf, sha256Hex, versionIdOf } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import {
  CHANGE_FOLDER,
  MANIFEST_FOLDER,
  type RecordedFile,
  RecordedPage,
  STATE_FORMAT,
  StoredRecord,
} from "../../../protocol/records.ts";
import { textOf } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { recordNames, unknownAmong } from "../records/listing.ts";
import { storeNamed } from "../stores.ts";

/** Records are small, so the time goes in waiting. */
const READS_AT_ONCE = 32;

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
