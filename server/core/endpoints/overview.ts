import { and, eq, gt, inArray, or, type SQL } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { formatMount } from "../../../protocol/names.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { EndpointOverview, RegionStatus, Release, Warmth } from "../../../protocol/wire/endpoints.ts";
import {
  attachments,
  type EndpointRow,
  endpoints,
  IS_ROLLBACK_TARGET,
  type ReleaseRow,
  releases,
} from "../../../schema/endpoints.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { toPage } from "../pages.ts";
import { totalsOfAll } from "../volumes/capacity.ts";
import { explainRemoved } from "../volumes/removed-stores.ts";
import { warmthOfAll } from "./warmth.ts";

export function describeRelease({ id, state, models, files, bytes, createdAt }: ReleaseRow): Release {
  return { id, state, models, files, bytes, createdAt: createdAt.toISOString() };
}

/**
 * Each endpoint's releases, and how warm its regions are, in six statements at most however many there are.
 * One that has been deleted meanwhile is left out.
 */
export async function overviewsOf(ctx: Context, db: Database, listed: EndpointRow[]): Promise<EndpointOverview[]> {
  const ids = listed.map(({ id }) => id);
  const current = await db
    .select()
    .from(releases)
    .where(
      and(inArray(releases.endpointId, ids), or(inArray(releases.state, ["warming", "live"]), IS_ROLLBACK_TARGET)),
    );
  const attached = await db
    .select({ endpointId: attachments.endpointId, volume: volumes })
    .from(attachments)
    .innerJoin(volumes, eq(volumes.id, attachments.volumeId))
    .where(inArray(attachments.endpointId, ids))
    .orderBy(volumes.name);
  const releasesOf = groupBy(current, ({ endpointId }) => endpointId);
  const volumesOf = groupBy(attached, ({ endpointId }) => endpointId);
  const totalsOf = await totalsOfAll(db, new Set(attached.map(({ volume }) => volume.id)));
  const warmthOf = await warmthOfAll(
    db,
    current
      .filter(({ state }) => state !== "previous")
      .flatMap((release) => (volumesOf.get(release.endpointId) ?? []).map(({ volume }) => ({ release, volume }))),
  );

  return listed.flatMap(({ id, name, mounts, lazy, isRolledBack }) => {
    const [live, warming, previous] = ["live", "warming", "previous"].map((wanted) =>
      releasesOf.get(id)?.find(({ state }) => state === wanted),
    );
    if (!live) return [];
    const regions = (volumesOf.get(id) ?? []).map(({ volume }): RegionStatus => {
      const store = ctx.configuration.stores.get(volume.store ?? "");
      const warmthFor = (release: ReleaseRow): Warmth => {
        const warmth = warmthOf({ release, volume });
        if (store) return warmth;
        return { ...warmth, problem: explainRemoved(String(volume.store)), neededBytes: undefined };
      };
      return {
        region: store?.region ?? `(store ${volume.store})`,
        volume: volume.name,
        tier: store?.tier ?? "standard",
        size: volume.size ?? 0,
        usedBytes: totalsOf(volume.id).used,
        awaitingDeletionBytes: totalsOf(volume.id).awaitingDeletion,
        live: warmthFor(live),
        next: warming && warmthFor(warming),
      };
    });
    return {
      name,
      models: mounts.map(formatMount),
      lazy,
      rolledBack: isRolledBack,
      live: describeRelease(live),
      next: warming && describeRelease(warming),
      previous: previous && describeRelease(previous),
      regions,
    };
  });
}

/** A page of an account's endpoints, by name. */
export async function pageOfEndpoints(
  db: Database,
  accountId: string,
  query: PageQuery,
  where?: SQL,
): Promise<Page<EndpointRow>> {
  const found = await db
    .select()
    .from(endpoints)
    .where(and(eq(endpoints.accountId, accountId), gt(endpoints.name, query.cursor ?? ""), where))
    .orderBy(endpoints.name)
    .limit(query.limit + 1);
  return toPage(found, query, ({ name }) => name);
}

/** It asks no store and writes nothing, so it may be polled. */
export async function showOverview(
  ctx: Context,
  { accountId }: Caller,
  query: PageQuery,
): Promise<Page<EndpointOverview>> {
  const page = await pageOfEndpoints(ctx.db, accountId, query);
  return { ...page, items: await overviewsOf(ctx, ctx.db, page.items) };
}
