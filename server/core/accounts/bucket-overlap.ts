// An account may register one bucket several times, so an object can have a path on more than one volume.

import { and, type SQL, sql } from "drizzle-orm";
import { asFolder } from "../../../protocol/paths.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { arrayOf, type Database } from "../database.ts";
import { ownedBy } from "./volumes.ts";

/** Some files of a volume: those at these paths, or all that are in a folder. */
export type FileSelection = { paths: string[] } | { folder: string };

function prefixOf({ bucket }: VolumeRow): string {
  return asFolder(bucket?.prefix ?? "");
}

/** The path that an object of one volume has on another, if it is below that one's prefix. */
export function pathOn(other: VolumeRow, volume: VolumeRow, path: string): string | undefined {
  const key = prefixOf(volume) + path;
  return key.startsWith(prefixOf(other)) ? key.slice(prefixOf(other).length) : undefined;
}

/** True of the rows in `copies` that are objects in reach, on any volume of the account whose bucket has this name. */
export async function isObjectIn(db: Database, volume: VolumeRow, reach: FileSelection): Promise<SQL> {
  const namesakes = await db
    .select()
    .from(volumes)
    .where(and(ownedBy(volume.accountId), sql`bucket->>'bucket' = ${volume.bucket?.bucket}`));
  const path = sql`copies.object->>'path'`;
  const onEach = namesakes.map((other) => {
    const isReached =
      "folder" in reach
        ? sql`starts_with(${prefixOf(other)}::text || (${path}), ${prefixOf(volume) + asFolder(reach.folder)})`
        : sql`${path} = any(${arrayOf(
            reach.paths.flatMap((each) => pathOn(other, volume, each) ?? []),
            "text",
          )})`;
    return sql`(copies.volume_id = ${other.id} and ${isReached})`;
  });
  return sql`copies.object is not null and (${sql.join([sql`false`, ...onEach], sql` or `)})`;
}
