import { sql } from "drizzle-orm";
import type { Stuck } from "../../../../protocol/wire/monitoring.ts";
import { regionOfStore } from "../../configuration/configuration.ts";
import type { Context } from "../../context.ts";
import { isoOf, rows } from "../../database.ts";

interface BadCopy {
  volume: string;
  store: string | null;
  model: string | null;
  path: string | null;
  problem: string;
  isExternal: boolean;
  hasReplica: boolean;
  since: string | null;
}

function cureFor({ model, isExternal, hasReplica }: BadCopy): string {
  const again = model ? `Publish "${model}" again.` : "Write the file again.";
  if (!hasReplica) return `There is no good copy. ${again}`;
  return isExternal ? `A replica is the last good copy, and is kept. ${again}` : "It is being restored from a replica.";
}

/** The home copies that are damaged or lost, oldest first. A bad replica is simply filled again. */
export async function badCopies({ db, configuration }: Context, accountId: string, most: number): Promise<Stuck[]> {
  const found = await rows<BadCopy>(
    db,
    sql`
      select c.name as volume, c.store, listed.model, c.problem, c.object is not null as "isExternal",
        ${isoOf(sql`c.checked_at`)} as since,
        coalesce(listed.path, (select min(path) from volume_files where blob_id = c.blob_id and volume_id = c.volume_id)) as path,
        exists (select from copies where blob_id = c.blob_id and state = 'ready') as "hasReplica"
      from (
        select copies.*, v.name, v.store from copies join volumes v on v.id = volume_id
        where problem is not null and state = 'damaged' and v.account_id = ${accountId} and v.deleted_at is null
        order by checked_at, copies.id limit ${most}
      ) c left join lateral (
        select m.name as model, f.path from version_files f
        join versions v on v.id = f.version_id join models m on m.id = v.model_id
        where f.blob_id = c.blob_id and m.home_id = c.volume_id order by v.created_at desc, f.path limit 1
      ) listed on true
      order by c.checked_at, c.id`,
  );
  return found.map((copy) => {
    const { volume, store, model, path, problem, isExternal, since } = copy;
    const file = path === null ? "A file" : JSON.stringify(path) + (model ? ` of "${model}"` : "");
    return {
      kind: "copy",
      message: `${file} is ${isExternal ? "lost from" : "damaged on"} the volume "${volume}": ${problem}.`,
      hint: cureFor(copy),
      since: since ?? undefined,
      region: regionOfStore(configuration, store),
      volume,
      model: model ?? undefined,
    };
  });
}
