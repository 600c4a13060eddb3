import { and, eq, gt } from "drizzle-orm";
import { formatMount } from "../../protocol/names.ts";
import type { Page, PageQuery } from "../../protocol/wire/common.ts";
import type { Endpoint, RegionStatus, Release } from "../../protocol/wire/endpoints.ts";
import { type EndpointRow, endpoints, type ReleaseRow } from "../../schema/endpoints.ts";
import type { Caller } from "../access/caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { toPage } from "../pages.ts";
import { usedBytes } from "../volumes/capacity.ts";
import { attachedVolumes, currentReleases, requireEndpoint } from "./lookup.ts";
import { warmthOf } from "./warmth.ts";

export function describeRelease({ id, state, models, files, bytes, createdAt }: ReleaseRow): Release {
  return { id, state, models, files, bytes, createdAt: createdAt.toISOString() };
}

export async function describeEndpoint(ctx: Context, db: Database, endpoint: EndpointRow): Promise<Endpoint> {
  const { live, warming } = await currentReleases(db, endpoint.id);
  if (!live) throw new Error(`The endpoint "${endpoint.name}" has no live release.`);
  const regions: RegionStatus[] = [];
  for (const volume of await attachedVolumes(db, endpoint.id)) {
    const store = ctx.configuration.stores.get(volume.store);
    regions.push({
      region: store?.region ?? `(store ${volume.store})`,
      volume: volume.name,
      tier: store?.tier ?? "standard",
      size: volume.size ?? 0,
      usedBytes: await usedBytes(db, volume.id),
      live: await warmthOf(db, live.id, volume),
      next: warming && (await warmthOf(db, warming.id, volume)),
    });
  }
  const { name, mounts, lazy } = endpoint;
  return {
    name,
    models: mounts.map(formatMount),
    lazy,
    live: describeRelease(live),
    next: warming && describeRelease(warming),
    regions,
  };
}

export async function showEndpoint(ctx: Context, { accountId }: Caller, name: string): Promise<Endpoint> {
  return describeEndpoint(ctx, ctx.db, await requireEndpoint(ctx.db, accountId, name));
}

export async function listEndpoints(ctx: Context, { accountId }: Caller, query: PageQuery): Promise<Page<Endpoint>> {
  const found = await ctx.db
    .select()
    .from(endpoints)
    .where(and(eq(endpoints.accountId, accountId), gt(endpoints.name, query.cursor ?? "")))
    .orderBy(endpoints.name)
    .limit(query.limit + 1);
  const page = toPage(found, query, ({ name }) => name);
  const items: Endpoint[] = [];
  for (const endpoint of page.items) items.push(await describeEndpoint(ctx, ctx.db, endpoint));
  return { ...page, items };
}
