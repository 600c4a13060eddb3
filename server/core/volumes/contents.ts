import { type SQL, sql } from "drizzle-orm";
import { sum } from "../../../protocol/quantities.ts";
import type { VolumeContents } from "../../../protocol/wire/volumes.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { requireVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { rows } from "../database.ts";
import { totalsOf } from "./capacity.ts";

const MOST_MODELS = 100;

type Share = Omit<VolumeContents["models"][number], "model"> & { model: string | null };

/** What fills a volume. It reads the row of every copy there. */
export async function showContents({ db }: Context, { accountId }: Caller, name: string): Promise<VolumeContents> {
  const volume = await requireVolume(db, accountId, name);
  const bytes = (where: SQL): SQL => sql`coalesce(sum(size) filter (where ${where}), 0)::float8`;
  const isPinned = sql`coalesce(pinned_by, '') in ('live', 'warming')`;
  const shares = await rows<Share>(
    db,
    sql`
      select model, sum(size)::float8 as "usedBytes",
        ${bytes(sql`state = 'ready' and role = 'home'`)} as "ownBytes",
        ${bytes(sql`state = 'ready' and role = 'replica' and ${isPinned}`)} as "pinnedBytes",
        ${bytes(sql`state = 'ready' and role = 'replica' and not ${isPinned}`)} as "unpinnedBytes",
        ${bytes(sql`state <> 'ready'`)} as "reservedBytes"
      from copies c, lateral (
        select min(m.name) as model from version_files f
        join versions v on v.id = f.version_id join models m on m.id = v.model_id
        where f.blob_id = c.blob_id and (c.role = 'replica' or m.home_id = c.volume_id)
      ) holder
      where volume_id = ${volume.id} and state in ${ACTIVE_STATES} group by model order by 2 desc, model`,
  );
  const total = (column: Exclude<keyof Share, "model">, of: Share[] = shares): number =>
    sum(of, (share) => share[column]);
  const models = shares.flatMap(({ model, ...share }) => (model === null ? [] : { model, ...share }));
  return {
    volume: volume.name,
    size: volume.size ?? undefined,
    usedBytes: total("usedBytes"),
    ownBytes: total("ownBytes"),
    pinnedBytes: total("pinnedBytes"),
    unpinnedBytes: total("unpinnedBytes"),
    reservedBytes: total("reservedBytes"),
    awaitingDeletionBytes: (await totalsOf(db, volume.id)).awaitingDeletion,
    fileBytes: total("usedBytes") - total("usedBytes", models),
    models: models.slice(0, MOST_MODELS),
    otherModelBytes: total("usedBytes", models.slice(MOST_MODELS)),
  };
}
