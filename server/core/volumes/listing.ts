import { and, eq, gt, sql } from "drizzle-orm";
import type { VolumeKind } from "../../../protocol/names.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { Volume } from "../../../protocol/wire/volumes.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { volumes } from "../../../schema/volumes.ts";
import { ownedBy, requireVolume } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { only, rows, toPage } from "../database.ts";
import { IS_LISTED } from "../models/lookup.ts";
import { totalOf } from "./capacity.ts";

export async function describeVolume({ configuration }: Context, db: Database, volume: VolumeRow): Promise<Volume> {
  const { id, name, label, kind, size, bucket, createdAt } = volume;
  const store = kind === "network" ? configuration.stores.get(volume.store ?? "") : undefined;
  const use = await rows<Pick<Volume, "usedBytes" | "replicaBytes" | "endpoints" | "models">>(
    db,
    sql`
      select ${totalOf(id, sql`state in ${ACTIVE_STATES}`)} as "usedBytes",
        ${totalOf(id, sql`state in ${ACTIVE_STATES} and role = 'replica'`)} as "replicaBytes",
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
  query: PageQuery,
  kind?: VolumeKind,
): Promise<Page<Volume>> {
  const found = await ctx.db
    .select()
    .from(volumes)
    .where(and(ownedBy(accountId), gt(volumes.name, query.cursor ?? ""), kind && eq(volumes.kind, kind)))
    .orderBy(volumes.name)
    .limit(query.limit + 1);
  const page = toPage(found, query, ({ name }) => name);
  const items: Volume[] = [];
  for (const volume of page.items) items.push(await describeVolume(ctx, ctx.db, volume));
  return { ...page, items };
}
