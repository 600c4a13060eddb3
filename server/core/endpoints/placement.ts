import { sql } from "drizzle-orm";
import type { Placement } from "../../../protocol/wire/endpoints.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import type { Home } from "../copies/routing.ts";
import { homeOutOfReach, homesOf } from "../copies/routing.ts";
import type { Database } from "../database.ts";
import { only, rows } from "../database.ts";

/** Where an endpoint's workers may run, and where they would start warm. */
export async function placementOf(
  { configuration }: Context,
  db: Database,
  releaseId: string,
  caches: VolumeRow[],
): Promise<Placement> {
  const { homes, holders } = only(
    await rows<{ homes: Home[]; holders: string[][] }>(
      db,
      sql`
        select ${homesOf(sql`select version_id from release_versions where release_id = ${releaseId}`)} as homes, (
          select coalesce(jsonb_agg(distinct (
            select coalesce(jsonb_agg(v.store order by v.store), '[]') from copies c join volumes v on v.id = c.volume_id
            where c.blob_id = f.blob_id and c.state = 'ready' and v.kind = 'network')), '[]')
          from release_files f join blobs b on b.id = f.blob_id and b.size > 0 where f.release_id = ${releaseId}
        ) as holders`,
    ),
  );
  const allowed = configuration.regions.filter((region) => !homeOutOfReach(configuration, region, homes, caches));
  const warm = allowed.filter(({ name, near }) =>
    holders.every((stores) =>
      stores.some((store) => [name, ...near].includes(regionOfStore(configuration, store) ?? "")),
    ),
  );
  return {
    anywhere: homes.every(({ store }) => regionOfStore(configuration, store) === undefined),
    mayRunIn: allowed.map(({ name }) => name),
    warmIn: warm.map(({ name }) => name),
  };
}
