import { eq } from "drizzle-orm";
import { WarmstartError } from "../../protocol/errors.ts";
import { suggest } from "../../protocol/suggest.ts";
import { type VolumeRow, volumes } from "../../schema/volumes.ts";
import { type Database, only, type Transaction } from "../database.ts";

export function volumesOf(db: Database, accountId: string): Promise<VolumeRow[]> {
  return db.select().from(volumes).where(eq(volumes.accountId, accountId)).orderBy(volumes.createdAt, volumes.name);
}

export async function requireVolume(db: Database, accountId: string, name: string): Promise<VolumeRow> {
  const all = await volumesOf(db, accountId);
  const volume = all.find((candidate) => candidate.name === name);
  if (volume) return volume;
  const hint = suggest(
    name,
    all.map((other) => other.name),
    "volumes",
  );
  throw new WarmstartError("not_found", `There is no volume "${name}".`, hint);
}

export async function volumeById(db: Database, id: string): Promise<VolumeRow> {
  return only(await db.select().from(volumes).where(eq(volumes.id, id)));
}

/** Space on a volume is counted and taken under this lock. */
export async function lockVolume(tx: Transaction, id: string): Promise<VolumeRow> {
  return only(await tx.select().from(volumes).where(eq(volumes.id, id)).for("no key update"));
}
