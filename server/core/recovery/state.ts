// Works out the last state of an account's volumes, keys, endpoints and files from its records.

import { eq, getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import type { EndpointEntry, FileEntry, KeyEntry, VolumeEntry } from "../../../protocol/records.ts";
import { unrecorded } from "../../../schema/records.ts";
import type { Database } from "../database.ts";
import type { Entry } from "./history.ts";

/** With the name of its record, and whether the database lacks that. */
export type Recorded<T> = T & { record: string; isNews: boolean };

export interface AccountState {
  volumes: Map<string, Recorded<VolumeEntry>>;
  keys: Map<string, Recorded<KeyEntry>>;
  /** All that is recorded of each, since no one record has all its releases. */
  endpoints: Map<string, Recorded<EndpointEntry>[]>;
  /** By volume and path. */
  files: Map<string, Recorded<FileEntry>>;
}

type Dated = Recorded<{ changedAt: number }>;

/** Whether an entry takes the place of one in an earlier record. A backup that was restored records its old state anew. */
export function supersedes(entry: Dated, earlier: Dated | undefined): boolean {
  if (!earlier) return true;
  if (entry.changedAt !== earlier.changedAt) return entry.changedAt > earlier.changedAt;
  return entry.isNews === earlier.isNews ? entry.changedAt > 0 : entry.isNews;
}

/** No record revives a key, or prolongs it. */
function lastOfKey(entry: Recorded<KeyEntry>, earlier = entry): Recorded<KeyEntry> {
  const [last, other] = supersedes(entry, earlier) ? [entry, earlier] : [earlier, entry];
  const sooner = (end: "revokedAt" | "expiresAt"): string | null =>
    [last.row[end], other.row[end]].filter((time) => time !== null).sort()[0] ?? null;
  const row = { ...last.row, revokedAt: sooner("revokedAt"), expiresAt: sooner("expiresAt") };
  const endsSooner = row.revokedAt !== last.row.revokedAt || row.expiresAt !== last.row.expiresAt;
  return { ...last, row, isNews: last.isNews || (endsSooner && other.isNews) };
}

/** A file is recorded again, unchanged, when its content has been summed or has got another copy. */
function lastOfFile(entry: Recorded<FileEntry>, earlier: Recorded<FileEntry> | undefined): Recorded<FileEntry> {
  if (!earlier || entry.changedAt > earlier.changedAt) return entry;
  const [now, was] = [entry.row, earlier.row];
  if (!now || !was || now.etag !== was.etag || now.modifiedAt !== was.modifiedAt)
    return supersedes(entry, earlier) ? entry : earlier;
  const isStale = (earlier.isNews && !entry.isNews) || (was.content.digest && !now.content.digest);
  return isStale ? earlier : { ...entry, changedAt: earlier.changedAt, row: { ...was, content: now.content } };
}

/** The account's default home has had another id if a service was ever started on an empty database. */
export function stateIn(entries: Entry[], defaultHomeId: string): AccountState {
  const state: AccountState = { volumes: new Map(), keys: new Map(), endpoints: new Map(), files: new Map() };
  for (const { name: record, isNews, body } of entries) {
    if (body.kind !== "state") continue;
    const idOf = (volumeId: string): string => (volumeId === body.home.id ? defaultHomeId : volumeId);
    for (const each of body.volumes) {
      const entry = { ...each, record, isNews, row: { ...each.row, id: idOf(each.row.id) } };
      const earlier = state.volumes.get(entry.row.id);
      if (supersedes(entry, earlier)) state.volumes.set(entry.row.id, entry);
    }
    for (const each of body.keys) {
      const grants = each.row.grants.map((grant) => ({ ...grant, volumeId: idOf(grant.volumeId) }));
      const entry = { ...each, record, isNews, row: { ...each.row, grants } };
      state.keys.set(each.row.id, lastOfKey(entry, state.keys.get(each.row.id)));
    }
    for (const each of body.endpoints) {
      const history = state.endpoints.get(each.id) ?? [];
      history.push({ ...each, record, isNews });
      state.endpoints.set(each.id, history);
    }
    for (const each of body.files) {
      const entry = { ...each, record, isNews, volumeId: idOf(each.volumeId) };
      const place = `${entry.volumeId}/${entry.path}`;
      state.files.set(place, lastOfFile(entry, state.files.get(place)));
    }
  }
  return state;
}

/** Leaves out what the database has itself changed since its last record, as it does while the global store is down. */
export async function dropOutdated(db: Database, accountId: string, state: AccountState): Promise<void> {
  const changes = await db.select().from(unrecorded).where(eq(unrecorded.accountId, accountId));
  for (const { kind, ownerId, part, changedAt } of changes) {
    if (kind === "endpoint" && !state.endpoints.get(ownerId)?.some(({ isNews }) => isNews))
      state.endpoints.delete(ownerId);
    const [entries, key] = kind === "file" ? [state.files, `${ownerId}/${part}`] : [state.volumes, ownerId];
    if (changedAt > Number(entries.get(key)?.changedAt)) entries.delete(key);
  }
}

/** A recorded row as values for its table. A column that is newer than the record is left to its default. */
export function valuesFor<Table extends PgTable>(table: Table, row: Record<string, unknown>): Table["$inferInsert"] {
  const values = Object.entries(getTableColumns(table))
    .filter(([name]) => name in row)
    .map(([name, { dataType }]) => [name, dataType === "date" && row[name] ? new Date(String(row[name])) : row[name]]);
  return Object.fromEntries(values);
}

/** Has an insert that meets a row replace all of it. */
export function replacing(table: PgTable): Record<string, SQL> {
  const inSql = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return Object.fromEntries(
    Object.keys(getTableColumns(table)).map((name) => [name, sql`excluded.${sql.identifier(inSql(name))}`]),
  );
}
