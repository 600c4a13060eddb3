// Reads the records, and works out the state that they describe.

import type { z } from "zod";
import { inParallel } from "../../../protocol/batches.ts";
import { digestOf, sha256Hex, versionIdOf } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import {
  CHANGE_FOLDER,
  MANIFEST_FOLDER,
  type ModelRecord,
  type RecordedFile,
  RecordedPage,
  type RecordedTag,
  type RecordedVersion,
  STATE_FORMAT,
  StoredRecord,
} from "../../../protocol/records.ts";
import { textOf } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { recordNames, unknownAmong } from "../records/comparing.ts";
import { storeNamed } from "../stores.ts";

/** Records are small, so the time goes in waiting. */
const READS_AT_ONCE = 32;

export interface Entry<Body = StoredRecord> {
  name: string;
  /** The database has no row for it. */
  isNews: boolean;
  body: Body;
}

/** A model as its last records leave it. */
export interface ModelHistory {
  last: ModelRecord;
  versions: Map<string, RecordedVersion & { isNews: boolean }>;
  tags: Map<string, RecordedTag>;
  /** The record in which each tag came to its last version. */
  moves: Map<string, Entry>;
  /** The last publish of each version. */
  publishes: Map<string, Entry>;
}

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
export async function readRecords(ctx: Context, onBad: (name: string, error: BadRecord) => void): Promise<Entry[]> {
  const entries: Entry[] = [];
  for await (const names of recordNames(ctx)) {
    const unknown = new Set(await unknownAmong(ctx.db, names));
    await inParallel(names, READS_AT_ONCE, async (name) => {
      try {
        entries.push({
          name,
          isNews: unknown.has(name),
          body: await readJson(ctx, CHANGE_FOLDER + name, StoredRecord),
        });
      } catch (error) {
        if (!(error instanceof BadRecord)) throw error;
        onBad(name, error);
      }
    });
  }
  return entries.sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** A version's files. Its id vouches for their paths and digests, and those for their sums. */
export async function readManifest(
  ctx: Context,
  { version, pages }: NonNullable<ModelRecord["manifest"]>,
): Promise<RecordedFile[]> {
  const read: RecordedFile[][] = [];
  await inParallel(pages.entries(), READS_AT_ONCE, async ([index, hash]) => {
    read[index] = (await readJson(ctx, MANIFEST_FOLDER + hash, RecordedPage, hash)).files;
  });
  const files = read.flat();
  const isSound = ({ size, chunkSums, digest }: RecordedFile): boolean =>
    digestOf(size, Buffer.from(chunkSums, "base64")) === digest;
  if (versionIdOf(files) !== version || !files.every(isSound))
    throw new BadRecord("its manifest does not make its version");
  return files;
}

/** The models in one account's records, by name. */
export function historiesIn(entries: Entry[]): Map<string, ModelHistory> {
  const histories = new Map<string, ModelHistory>();
  for (const entry of entries) {
    const { body, isNews } = entry;
    if (body.kind !== "model") continue;
    const history = histories.get(body.model) ?? {
      last: body,
      versions: new Map(),
      tags: new Map(),
      moves: new Map(),
      publishes: new Map(),
    };
    histories.set(body.model, history);
    history.last = body;
    for (const each of body.versions) history.versions.set(each.version, { ...each, isNews });
    for (const each of body.tags) {
      if (history.tags.get(each.tag)?.version !== each.version) history.moves.set(each.tag, entry);
      history.tags.set(each.tag, each);
    }
    if (body.manifest) history.publishes.set(body.manifest.version, entry);
  }
  return histories;
}
