import { and, desc, eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { Endpoint, EndpointOverview, Release } from "../../../protocol/wire/endpoints.ts";
import { type EndpointRow, releases } from "../../../schema/endpoints.ts";
import { attachedVolumes, requireEndpoint } from "../accounts/endpoints.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { pollExternalCopies } from "../copies/objects.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { toPage } from "../pages.ts";
import { awaitJobsRecords } from "../records/writing.ts";
import { describeRelease, overviewsOf, pageOfEndpoints } from "./overview.ts";
import { placementOf } from "./placement.ts";
import { recentPulls } from "./pulls.ts";

const MOST_WARNINGS = 10;
const MOST_OBJECTS_WATCHED = 60;

/** Adds what takes statements of its own for each endpoint. */
async function withDetails(
  ctx: Context,
  db: Database,
  endpoint: EndpointRow,
  overview: EndpointOverview,
): Promise<Endpoint> {
  return {
    ...overview,
    pin: endpoint.pin,
    allow: endpoint.allow,
    placement: await placementOf(ctx, db, overview.live.id, await attachedVolumes(db, endpoint.id)),
    recentPulls: await recentPulls(db, endpoint.id),
    warnings: await damageIn(db, overview.live.id),
  };
}

export async function describeEndpoint(ctx: Context, db: Database, endpoint: EndpointRow): Promise<Endpoint> {
  const [overview] = await overviewsOf(ctx, db, [endpoint]);
  if (!overview) throw new WarmstartError("not_found", `The endpoint "${endpoint.name}" has just been deleted.`);
  return withDetails(ctx, db, endpoint, overview);
}

async function damageIn(db: Database, releaseId: string): Promise<string[]> {
  const damaged = await rows<{ path: string; problem: string; isExternal: boolean; hasReplica: boolean }>(
    db,
    sql`
      select f.path, c.problem, c.object is not null as "isExternal", exists (select from copies where blob_id = c.blob_id and state = 'ready') as "hasReplica"
      from copies c join release_files f on f.blob_id = c.blob_id and f.release_id = ${releaseId}
      where c.state = 'damaged' order by f.path limit ${MOST_WARNINGS}`,
  );
  return damaged.map(({ path, problem, isExternal, hasReplica }) => {
    if (isExternal) {
      const meanwhile = hasReplica ? "A replica is the last good copy, and is kept." : "There is no good copy.";
      return `${JSON.stringify(path)} is lost from its external volume: ${problem}. ${meanwhile} Publish the model again.`;
    }
    const outlook = hasReplica
      ? "It is being restored from a replica."
      : "There is no good replica, so publish the model again.";
    return `The home copy of ${JSON.stringify(path)} is damaged: ${problem}. ${outlook}`;
  });
}

/** A replica hides that its object has been overwritten, so whoever asks how an endpoint is has the buckets asked too. */
function watchHomes(ctx: Context, endpointIds: string[]): Promise<void> {
  const isServed = sql`blob_id in (
    select blob_id from release_files join releases r on r.id = release_id
    where r.state = 'live' and endpoint_id = any(${arrayOf(endpointIds, "uuid")}))`;
  return pollExternalCopies(ctx, isServed, MOST_OBJECTS_WATCHED);
}

/** `isPoll` is for a caller who asks many times a second. */
export async function showEndpoint(
  ctx: Context,
  { accountId }: Caller,
  name: string,
  isPoll = false,
): Promise<Endpoint> {
  const endpoint = await requireEndpoint(ctx.db, accountId, name);
  if (!isPoll) await watchHomes(ctx, [endpoint.id]);
  const status = await describeEndpoint(ctx, ctx.db, endpoint);
  // A job makes the switch, so this answer is the one that tells `--wait` of it.
  if (!status.next) await awaitJobsRecords(ctx, accountId);
  return status;
}

/** Newest first. */
export async function listReleases(
  { db }: Context,
  { accountId }: Caller,
  name: string,
  page: PageQuery,
): Promise<Page<Release>> {
  const { id } = await requireEndpoint(db, accountId, name);
  const older = sql`created_at < (select created_at from releases last where last.id = ${page.cursor ?? ""} and endpoint_id = ${id})`;
  const found = await db
    .select()
    .from(releases)
    .where(and(eq(releases.endpointId, id), page.cursor ? older : undefined))
    .orderBy(desc(releases.createdAt))
    .limit(page.limit + 1);
  return toPage(found.map(describeRelease), page, (release) => release.id);
}

export async function listEndpoints(ctx: Context, { accountId }: Caller, query: PageQuery): Promise<Page<Endpoint>> {
  const page = await pageOfEndpoints(ctx.db, accountId, query);
  await watchHomes(
    ctx,
    page.items.map(({ id }) => id),
  );
  const items: Endpoint[] = [];
  for (const overview of await overviewsOf(ctx, ctx.db, page.items)) {
    const endpoint = page.items.find(({ name }) => name === overview.name);
    if (endpoint) items.push(await withDetails(ctx, ctx.db, endpoint, overview));
  }
  return { ...page, items };
}
