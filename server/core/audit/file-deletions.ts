import { eq } from "drizzle-orm";
import { formatPlace } from "../../../protocol/places.ts";
import type { FileCount } from "../../../protocol/wire/files.ts";
import { auditLog } from "../../../schema/audit.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import type { Caller } from "../accounts/caller.ts";
import { type Database, only } from "../database.ts";
import { entryFor } from "./record.ts";

/** Gives the entry's id. There is none if only folders' markers go. */
export async function recordDeletion(
  db: Database,
  caller: Caller,
  { name }: VolumeRow,
  paths: string[],
  count: FileCount,
): Promise<number | undefined> {
  if (count.files === 0) return undefined;
  const [path = "", another] = paths;
  const [subject, details] = another === undefined ? [path, count] : ["", { ...count, paths }];
  const entry = entryFor(caller, "files.delete", formatPlace({ volume: name, path: subject }), details);
  return only(await db.insert(auditLog).values(entry).returning({ id: auditLog.id })).id;
}

/** Takes back the entry of a deletion that a user's bucket has then refused. */
export async function withdrawDeletion(db: Database, entryId: number): Promise<void> {
  await db.delete(auditLog).where(eq(auditLog.id, entryId));
}
