import { and, eq, gt, type SQL, sql } from "drizzle-orm";
import type { VolumeKind } from "../../../protocol/names.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Page, SearchQuery } from "../../../protocol/wire/common.ts";
import type { Volume, VolumeContents } from "../../../protocol/wire/volumes.ts";
import { ACTIVE_STATES, IS_CODED } from "../../../schema/blobs.ts";
import { IS_CURRENT } from "../../../schema/endpoints.ts";
import { IS_LISTED } from "../../../schema/models.ts";
import { type VolumeRow, volumes } from "../../../schema/volumes.ts";
import { ownedBy, requireVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { pieceBytesOn } from "../copies/pieces.ts";
import { type Database, only, rows, toPage } from "../database.ts";
import { countOf, hasText } from "../search.ts";
import { totalOf, totalsOf } from "./capacity.ts";

export async function describeVolume({ configuration }: Context, db: Database, volume: VolumeRow): Promise<Volume> {
  const { id, name, label, kind, size, bucket, createdAt } = volume;
  const store = kind === "network" ? configuration.stores.get(volume.store ?? "") : undefined;
  const use = await rows<Pick<Volume, "usedBytes" | "replicaBytes" | "compactBytes" | "endpoints" | "models">>(
    db,
    sql`
      select ${totalOf(id, sql`state in ${ACTIVE_STATES}`)} as "usedBytes",
        ${totalOf(id, sql`state in ${ACTIVE_STATES} and role <> 'home'`)} as "replicaBytes",
        ${totalOf(id, sql`state in ${ACTIVE_STATES} and ${IS_CODED}`)} as "compactBytes",
        (select coalesce(json_agg(e.name order by e.name), '[]') from attachments join endpoints e on e.id = endpoint_id
          where volume_id = ${id}) as endpoints,
        (select coalesce(json_agg(name order by name), '[]') from models where home_id = ${id} and ${IS_LISTED}) as models`,
  );
  return {
    id,
    name,
    label: label ?? undefined,
    kind,
    region: store?.region,
    tier: store?.tier,
    size: size ?? undefined,
    ...only(use),
    bucket: bucket ?? undefined,
    createdAt: createdAt.toISOString(),
  };
}

export async function showVolume(ctx: Context, { accountId }: Caller, name: string): Promise<Volume> {
  return describeVolume(ctx, ctx.db, await requireVolume(ctx.db, accountId, name));
}

export async function listVolumes(
  ctx: Context,
  { accountId }: Caller,
  query: SearchQuery,
  kind?: VolumeKind,
): Promise<Page<Volume>> {
  const isListed = and(ownedBy(accountId), kind && eq(volumes.kind, kind));
  const isFound = hasText(query.search, volumes.name, volumes.label);
  const found = await ctx.db
    .select()
    .from(volumes)
    .where(and(isListed, isFound, gt(volumes.name, query.cursor ?? "")))
    .orderBy(volumes.name)
    .limit(query.limit + 1);
  const page = toPage(found, query, ({ name }) => name);
  const items: Volume[] = [];
  for (const volume of page.items) items.push(await describeVolume(ctx, ctx.db, volume));
  return { ...page, items, count: await countOf(ctx.db, query, volumes, isListed, isFound) };
}

const MOST_MODELS = 100;

type Share = Omit<VolumeContents["models"][number], "model"> & { model: string | null };

/** What fills a volume. It reads the row of every copy there. */
export async function showContents(ctx: Context, { accountId }: Caller, name: string): Promise<VolumeContents> {
  const { db } = ctx;
  const volume = await requireVolume(db, accountId, name);
  const bytes = (where: SQL): SQL => sql`coalesce(sum(size) filter (where ${where}), 0)::float8`;
  const isPinned = sql`coalesce(pinned_by, '') in ('live', 'warming')`;
  const shares = await rows<Share>(
    db,
    sql`
      select model, sum(size)::float8 as "usedBytes",
        ${bytes(sql`state = 'ready' and role = 'home'`)} as "ownBytes",
        ${bytes(sql`state = 'ready' and role = 'replica' and ${isPinned}`)} as "pinnedBytes",
        ${bytes(sql`state = 'ready' and role <> 'home' and not ${isPinned}`)} as "unpinnedBytes",
        ${bytes(sql`state <> 'ready'`)} as "reservedBytes"
      from copies c, lateral (
        select min(m.name) as model from version_files f
        join versions v on v.id = f.version_id join models m on m.id = v.model_id
        where f.blob_id = c.blob_id and (c.role <> 'home' or m.home_id = c.volume_id)
      ) holder
      where volume_id = ${volume.id} and state in ${ACTIVE_STATES} group by model order by 2 desc, model`,
  );
  const endpoints = await rows<VolumeContents["endpoints"][number]>(
    db,
    sql`
      select e.name as endpoint, ${bytes(sql`role = 'replica'`)} as "replicaBytes", ${bytes(IS_CODED)} as "compactBytes"
      from attachments a join endpoints e on e.id = a.endpoint_id, lateral (
        select * from copies where volume_id = a.volume_id and state in ${ACTIVE_STATES} and role <> 'home' and blob_id in (
          select blob_id from release_files where release_id in (select id from releases where endpoint_id = e.id and ${IS_CURRENT}))
      ) cached
      where a.volume_id = ${volume.id} group by e.name order by sum(size) desc, e.name limit ${MOST_MODELS}`,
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
    awaitingDeletionBytes:
      (await totalsOf(db, volume.id)).awaitingDeletion + (await pieceBytesOn(db, [volume.id]))(volume.id),
    fileBytes: total("usedBytes") - total("usedBytes", models),
    compactBytes: (await describeVolume(ctx, db, volume)).compactBytes,
    endpoints,
    models: models.slice(0, MOST_MODELS),
    otherModelBytes: total("usedBytes", models.slice(MOST_MODELS)),
  };
}
