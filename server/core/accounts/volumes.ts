import { and, eq, isNull, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { asFolder } from "../../../protocol/paths.ts";
import { isUuid, isVolumeName } from "../../../protocol/places.ts";
import { suggest } from "../../../protocol/suggest.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { arrayOf, type Database, only, type Transaction } from "../database.ts";

export function ownedBy(accountId: string): SQL | undefined {
  return and(eq(volumes.accountId, accountId), isNull(volumes.deletedAt));
}

export function volumesOf(db: Database, accountId: string): Promise<VolumeRow[]> {
  return db.select().from(volumes).where(ownedBy(accountId)).orderBy(volumes.createdAt, volumes.name);
}

/** By its name or its id. */
export async function findVolume(db: Database, accountId: string, name: string): Promise<VolumeRow | undefined> {
  const [volume] = await db
    .select()
    .from(volumes)
    .where(and(ownedBy(accountId), eq(isUuid(name) ? volumes.id : volumes.name, name)));
  return volume;
}

export async function requireVolume(db: Database, accountId: string, name: string): Promise<VolumeRow> {
  const volume = await findVolume(db, accountId, name);
  if (volume) return volume;
  const known = (await volumesOf(db, accountId)).map((other) => other.name);
  throw new WarmstartError("no_such_volume", `There is no volume "${name}".`, suggest(name, known, "volumes"));
}

export async function volumeById(db: Database, id: string): Promise<VolumeRow> {
  return only(await db.select().from(volumes).where(eq(volumes.id, id)));
}

/** A volume's space is counted and taken, and its files are changed, under this lock. */
export async function lockVolume(tx: Transaction, id: string): Promise<VolumeRow> {
  const volume = only(await tx.select().from(volumes).where(eq(volumes.id, id)).for("no key update"));
  if (volume.deletedAt) throw new WarmstartError("no_such_volume", `The volume "${volume.name}" has been deleted.`);
  return volume;
}

/** Makes a valid volume name from the text, with a number added if one of these volumes has it. */
export function freeName(text: string, taken: VolumeRow[]): string {
  const words = text.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  const stem = words.join("-").slice(0, 55).replace(/-$/, "");
  for (let count = 1; ; count++) {
    const name = count === 1 ? stem : `${stem || "volume"}-${count}`;
    if (isVolumeName(name) && !taken.some((volume) => volume.name === name)) return name;
  }
}

/** Some files of a volume: those at these paths, or all that are in a folder. */
export type FileSelection = { paths: string[] } | { folder: string };

function prefixOf({ bucket }: VolumeRow): string {
  return asFolder(bucket?.prefix ?? "");
}

/** An account may register one bucket twice. This is the path that an object of `volume` has on `other`, if any. */
export function pathOn(other: VolumeRow, volume: VolumeRow, path: string): string | undefined {
  const key = prefixOf(volume) + path;
  return key.startsWith(prefixOf(other)) ? key.slice(prefixOf(other).length) : undefined;
}

/** True of the rows in `copies` that are the selected objects, on any volume of the account whose bucket has this name. */
export async function isObjectIn(db: Database, volume: VolumeRow, selection: FileSelection): Promise<SQL> {
  const sameBucket = await db
    .select()
    .from(volumes)
    .where(and(ownedBy(volume.accountId), sql`bucket->>'bucket' = ${volume.bucket?.bucket}`));
  const path = sql`copies.object->>'path'`;
  const onEach = sameBucket.map((other) => {
    const isSelected =
      "folder" in selection
        ? sql`starts_with(${prefixOf(other)}::text || (${path}), ${prefixOf(volume) + asFolder(selection.folder)})`
        : sql`${path} = any(${arrayOf(
            selection.paths.flatMap((each) => pathOn(other, volume, each) ?? []),
            "text",
          )})`;
    return sql`(copies.volume_id = ${other.id} and ${isSelected})`;
  });
  return sql`copies.object is not null and (${sql.join([sql`false`, ...onEach], sql` or `)})`;
}
