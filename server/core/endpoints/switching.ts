// The end of a rollout: the switch, once every region has the release.

import { and, desc, eq, type SQL, sql } from "drizzle-orm";
import { clamp } from "../../../protocol/quantities.ts";
import { type EndpointRow, endpoints, type ReleaseRow, releases } from "../../../schema/endpoints.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { currentReleases } from "../accounts/endpoints.ts";
import { logChange, theService } from "../audit/log.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { switchTo } from "./releases.ts";
import { coldBlobs } from "./warmth.ts";

/** These bound how long one switch holds the account's lock. */
const MOST_AT_ONCE = { endpoints: 250, files: 200_000 };

/** True of the row in `releases` if each of its endpoint's volumes has all that it pins. */
const IS_WARM: SQL = sql`not exists (
  select from attachments a
  where a.endpoint_id = releases.endpoint_id and exists (${coldBlobs(sql`releases.id`, sql`a.volume_id`)}))`;

export async function isWarm(db: Database, { id }: ReleaseRow): Promise<boolean> {
  return (await db.$count(releases, and(eq(releases.id, id), IS_WARM))) > 0;
}

/**
 * Switches an endpoint if its warming release is warm, and with it the others that have warmed the same new version.
 * To unpin the old files means looking at every release that has them, so one by one, N endpoints would take N² looks.
 */
export async function switchIfWarm(ctx: Context, tx: Transaction, { id, accountId }: EndpointRow): Promise<void> {
  await lockAccount(tx, accountId);
  // A deploy, a tag, a rollback or another endpoint's switch may have come first.
  const { live, warming } = await currentReleases(tx, id);
  if (!warming) return;
  const versionsOf = (release?: ReleaseRow): SQL =>
    sql`select version_id from release_versions where release_id = ${release?.id ?? ""}`;
  const isAlike = sql`releases.id = any(${warming.id}::text || array(
    select release_id from release_versions where version_id in (${versionsOf(warming)} except ${versionsOf(live)})))`;
  const warm = await tx
    .select({
      release: releases,
      name: endpoints.name,
      from: sql<string>`(select id from releases live where live.endpoint_id = endpoints.id and live.state = 'live')`,
    })
    .from(releases)
    .innerJoin(endpoints, eq(endpoints.id, releases.endpointId))
    .where(and(eq(releases.state, "warming"), isAlike, IS_WARM))
    .orderBy(desc(eq(releases.id, warming.id)))
    .limit(clamp(Math.floor(MOST_AT_ONCE.files / warming.files), 1, MOST_AT_ONCE.endpoints));
  await switchTo(ctx, tx, ...warm.map(({ release }) => release));
  for (const { release, name, from } of warm) {
    const models = release.models.map(({ model, version }) => `${model}@${version}`);
    await logChange(tx, theService(accountId), "endpoint.switch", name, { release: release.id, from, models });
  }
}
