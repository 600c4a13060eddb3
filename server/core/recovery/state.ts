// Works out the last state of an account's models, volumes, keys, endpoints and files from its records.

import { eq } from "drizzle-orm";
import type { ModelRecord, RecordedPublish, RecordedVersion, StateRecord } from "../../../protocol/records.ts";
import { EARLY_PUBLISHES } from "../../../schema/models.ts";
import { unrecorded } from "../../../schema/records.ts";
import type { Database } from "../database.ts";
import type { Entry } from "../records/reading.ts";

type StateList = "volumes" | "keys" | "webhooks" | "endpoints" | "files";

/** An entry in a list of a state record, with the name of that record, and whether the database lacks it. */
export type Recorded<List extends StateList> = StateRecord[List][number] & { record: string; isNew: boolean };

interface VersionState extends RecordedVersion {
  isNew: boolean;
  /** By id. They are gathered from many records, since each holds only its own. */
  publishes: Map<string, RecordedPublish>;
  /** The record of its last publish. */
  lastPublish?: Entry;
}

export interface ModelState {
  last: ModelRecord;
  versions: Map<string, VersionState>;
  /** With the record in which each tag came to its last version. */
  tags: Map<string, ModelRecord["tags"][number] & { movedBy: Entry }>;
}

export interface AccountState {
  models: Map<string, ModelState>;
  volumes: Map<string, Recorded<"volumes">>;
  keys: Map<string, Recorded<"keys">>;
  webhooks: Map<string, Recorded<"webhooks">>;
  /** All that is recorded of each, since no one record has all its releases. */
  endpoints: Map<string, Recorded<"endpoints">[]>;
  /** By volume and path. */
  files: Map<string, Recorded<"files">>;
}

/** Whether an entry takes the place of one in an earlier record. A backup that was restored records its old state anew. */
export function supersedes(entry: Recorded<StateList>, earlier: Recorded<StateList> | undefined): boolean {
  if (!earlier) return true;
  if (entry.changedAt !== earlier.changedAt) return entry.changedAt > earlier.changedAt;
  return entry.isNew === earlier.isNew ? entry.changedAt > 0 : entry.isNew;
}

/** The later of two states of a key, but with the sooner end: no record revives a key, or prolongs it. */
function lastOfKey(entry: Recorded<"keys">, earlier = entry): Recorded<"keys"> {
  const [last, other] = supersedes(entry, earlier) ? [entry, earlier] : [earlier, entry];
  const sooner = (end: "revokedAt" | "expiresAt"): string | null =>
    [last.row[end], other.row[end]].filter((time) => time !== null).sort()[0] ?? null;
  const row = { ...last.row, revokedAt: sooner("revokedAt"), expiresAt: sooner("expiresAt") };
  const endsSooner = row.revokedAt !== last.row.revokedAt || row.expiresAt !== last.row.expiresAt;
  return { ...last, row, isNew: last.isNew || (endsSooner && other.isNew) };
}

/** A file is recorded again, unchanged, when its content has been summed or has got another copy. */
function lastOfFile(entry: Recorded<"files">, earlier: Recorded<"files"> | undefined): Recorded<"files"> {
  if (!earlier || entry.changedAt > earlier.changedAt) return entry;
  const [now, was] = [entry.row, earlier.row];
  if (!now || !was || now.etag !== was.etag || now.modifiedAt !== was.modifiedAt)
    return supersedes(entry, earlier) ? entry : earlier;
  const isStale = (earlier.isNew && !entry.isNew) || (was.content.digest && !now.content.digest);
  return isStale ? earlier : { ...entry, changedAt: earlier.changedAt, row: { ...was, content: now.content } };
}

function applyModelRecord(models: AccountState["models"], entry: Entry, body: ModelRecord): void {
  const model: ModelState = { versions: new Map(), tags: new Map(), ...models.get(body.model), last: body };
  models.set(body.model, model);
  const { versions, tags } = model;
  for (const each of body.versions) {
    const before = versions.get(each.version);
    // If it was collected, and its files have made a new version since, its publishes start afresh.
    const isRemade = before?.deleteAt && before.createdAt !== each.createdAt;
    const publishes = before && !isRemade ? before.publishes : new Map<string, RecordedPublish>();
    const isPublish = body.manifest?.version === each.version;
    // A record from release 0.1 has no publish of its own, only its version's labels so far.
    const early = { id: EARLY_PUBLISHES, at: each.createdAt, key: null, tag: null, labels: each.labels };
    if (isPublish) publishes.set((body.publish ?? early).id, body.publish ?? early);
    const lastPublish = isPublish ? entry : before?.lastPublish;
    versions.set(each.version, { ...each, isNew: entry.isNew, publishes, lastPublish });
  }
  for (const each of body.tags) {
    const before = tags.get(each.tag);
    tags.set(each.tag, { ...each, movedBy: before?.version === each.version ? before.movedBy : entry });
  }
}

/** Records may give the default home another id than `defaultHomeId`, if a service was started on an empty database. */
export function stateIn(entries: Entry[], defaultHomeId: string): AccountState {
  const state: AccountState = {
    models: new Map(),
    volumes: new Map(),
    keys: new Map(),
    webhooks: new Map(),
    endpoints: new Map(),
    files: new Map(),
  };
  for (const read of entries) {
    const { name: record, isNew, body } = read;
    if (body.kind === "model") applyModelRecord(state.models, read, body);
    if (body.kind !== "state") continue;
    const idOf = (volumeId: string): string => (volumeId === body.home.id ? defaultHomeId : volumeId);
    for (const each of body.volumes) {
      const entry = { ...each, record, isNew, row: { ...each.row, id: idOf(each.row.id) } };
      if (supersedes(entry, state.volumes.get(entry.row.id))) state.volumes.set(entry.row.id, entry);
    }
    for (const each of body.keys) {
      const grants = each.row.grants.map((grant) => ({ ...grant, volumeId: idOf(grant.volumeId) }));
      const entry = { ...each, record, isNew, row: { ...each.row, grants } };
      state.keys.set(each.row.id, lastOfKey(entry, state.keys.get(each.row.id)));
    }
    for (const each of body.webhooks) {
      const isDeleted = state.webhooks.get(each.row.id)?.row.sealedSecret === null;
      if (!isDeleted) state.webhooks.set(each.row.id, { ...each, record, isNew });
    }
    for (const each of body.endpoints) {
      const history = state.endpoints.get(each.id) ?? [];
      history.push({ ...each, record, isNew });
      state.endpoints.set(each.id, history);
    }
    for (const each of body.files) {
      const entry = { ...each, record, isNew, volumeId: idOf(each.volumeId) };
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
    if (kind === "endpoint" && !state.endpoints.get(ownerId)?.some(({ isNew }) => isNew))
      state.endpoints.delete(ownerId);
    const [entries, key] = kind === "file" ? [state.files, `${ownerId}/${part}`] : [state.volumes, ownerId];
    if (changedAt > Number(entries.get(key)?.changedAt)) entries.delete(key);
  }
}
