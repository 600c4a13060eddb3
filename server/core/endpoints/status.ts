// What the API shows of endpoints: the overview, with where workers may run, recent pulls and damaged files.

import { and, desc, eq, gt, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { Page, SearchQuery } from "../../../protocol/wire/common.ts";
import type { Endpoint, EndpointOverview, Placement, Release } from "../../../protocol/wire/endpoints.ts";
import { IS_PLAIN } from "../../../schema/blobs.ts";
import { type EndpointRow, endpoints, releases } from "../../../schema/endpoints.ts";
import { attachedVolumes, requireEndpoint } from "../accounts/endpoints.ts";
import type { Caller } from "../caller.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { pollExternalCopies } from "../copies/objects.ts";
import { type Home, homeOutOfReach, homesOf } from "../copies/routing.ts";
import { asJson, type Database, fromNow, isAnyOf, only, rows, toPage } from "../database.ts";
import { ANSWER_WAITS_MS, awaitJobsRecords } from "../records/writing.ts";
import { countOf, hasText } from "../search.ts";
import { compareSides } from "./cold-start-figures.ts";
import { compactStatusOf, deltaStatusOf } from "./compact-status.ts";
import { describeRelease, overviewsOf } from "./overview.ts";

/** How far back the counts of pulls go. */
export const RECENT_PULLS_MS = 3600_000;
const MOST_WARNINGS = 10;
const MOST_OBJECTS_POLLED = 60;

/** `isPoll` is for a caller who asks many times a second. */
export async function showEndpoint(ctx: Context, caller: Caller, name: string, isPoll = false): Promise<Endpoint> {
  const endpoint = await requireEndpoint(ctx.db, caller.accountId, name);
  if (!isPoll) await pollExternalHomes(ctx, [endpoint]);
  const status = await describeEndpoint(ctx, ctx.db, endpoint);
  // A job makes the switch, so this answer is the one that tells `--wait` of it.
  const isWarm = status.regions.every(({ live, next }) => (next ?? live).warm);
  // The poll that ends `--wait` is as patient as a change is, since the standby of a large version takes some seconds.
  const waitMs = isPoll && isWarm ? ANSWER_WAITS_MS : undefined;
  if (status.next?.state !== "warming")
    await awaitJobsRecords(ctx, caller.accountId, isWarm ? name : undefined, waitMs);
  return status;
}

export async function listEndpoints(ctx: Context, { accountId }: Caller, query: SearchQuery): Promise<Page<Endpoint>> {
  const page = await pageOfEndpoints(ctx.db, accountId, query);
  await pollExternalHomes(ctx, page.items);
  return { ...page, items: await describeEndpoints(ctx, ctx.db, page.items) };
}

/** It asks no store and writes nothing, so it may be polled. */
export async function showOverview(ctx: Context, caller: Caller, query: SearchQuery): Promise<Page<EndpointOverview>> {
  const page = await pageOfEndpoints(ctx.db, caller.accountId, query);
  return { ...page, items: await overviewsOf(ctx, ctx.db, page.items) };
}

/** A page of an account's endpoints, by name. */
export async function pageOfEndpoints(
  db: Database,
  accountId: string,
  query: SearchQuery,
  where?: SQL,
): Promise<Page<EndpointRow>> {
  const isListed = and(eq(endpoints.accountId, accountId), where);
  const isFound = hasText(query.search, endpoints.name);
  const isOnPage = and(isListed, isFound, gt(endpoints.name, query.cursor ?? ""));
  const byName = db.select().from(endpoints).where(isOnPage).orderBy(endpoints.name);
  const count = await countOf(db, query, endpoints, isListed, isFound);
  return { ...toPage(await byName.limit(query.limit + 1), query, ({ name }) => name), count };
}

export async function listReleases(
  ctx: Context,
  caller: Caller,
  name: string,
  page: SearchQuery,
): Promise<Page<Release>> {
  const { id } = await requireEndpoint(ctx.db, caller.accountId, name);
  const older = sql`created_at < (select created_at from releases last where last.id = ${page.cursor ?? ""} and endpoint_id = ${id})`;
  const isListed = eq(releases.endpointId, id);
  const mounted = sql`(select string_agg(concat(mount->>'model', '@', mount->>'version'), ' ') from jsonb_array_elements(${releases.models}) mount)`;
  const isFound = hasText(page.search, releases.id, mounted);
  const isOnPage = and(isListed, isFound, page.cursor ? older : undefined);
  const newestFirst = ctx.db.select().from(releases).where(isOnPage).orderBy(desc(releases.createdAt));
  const found = (await newestFirst.limit(page.limit + 1)).map(describeRelease);
  return {
    ...toPage(found, page, (release) => release.id),
    count: await countOf(ctx.db, page, releases, isListed, isFound),
  };
}

/** Asks users' buckets whether the served objects have been overwritten. While replicas serve them, no read would tell. */
function pollExternalHomes(ctx: Context, listed: EndpointRow[]): Promise<void> {
  const isServed = sql`blob_id in (
    select blob_id from release_files join releases r on r.id = release_id
    where r.state = 'live' and ${isAnyOf(sql`endpoint_id`, listed)})`;
  return pollExternalCopies(ctx, isServed, MOST_OBJECTS_POLLED);
}

export async function describeEndpoint(ctx: Context, db: Database, endpoint: EndpointRow): Promise<Endpoint> {
  const [described] = await describeEndpoints(ctx, db, [endpoint]);
  if (!described) throw new WarmstartError("not_found", `The endpoint "${endpoint.name}" has just been deleted.`);
  return described;
}

/** Adds to the overviews what takes statements of its own for each endpoint. */
async function describeEndpoints(ctx: Context, db: Database, listed: EndpointRow[]): Promise<Endpoint[]> {
  const described: Endpoint[] = [];
  for (const overview of await overviewsOf(ctx, db, listed)) {
    const { id, pin, allow, compact, compileCache } = only(listed.filter(({ name }) => name === overview.name));
    const placement = await placementOf(ctx, db, id, overview.live.id);
    const warnings = await damageIn(db, overview.live.id);
    const deltas = await deltaStatusOf(db, (overview.next ?? overview.live).id);
    const forms = { compact, compactForms: await compactStatusOf(db, id), deltas };
    const caches = { compileCache, compileCaches: compileCache ? await cachesOf(db, overview.live.id) : undefined };
    described.push({
      ...overview,
      pin,
      allow,
      ...forms,
      ...caches,
      placement,
      comparison: await compareSides(ctx, db, id, overview),
      recentPulls: await recentPulls(db, id),
      followers: await followersOf(db, id),
      warnings,
    });
  }
  return described;
}

async function cachesOf(db: Database, releaseId: string): Promise<Endpoint["compileCaches"]> {
  const query = sql`
    select count(*)::int as count, coalesce(sum(size), 0)::float8 as bytes
    from compile_caches join blobs on blobs.id = blob_id where release_id = ${releaseId} and upload_id is null`;
  return only(await rows<Endpoint["compileCaches"]>(db, query));
}

/** Where an endpoint's workers may run, and where they would start warm. */
async function placementOf(ctx: Context, db: Database, endpointId: string, releaseId: string): Promise<Placement> {
  const { configuration } = ctx;
  const caches = await attachedVolumes(db, endpointId);
  // `holders` has, for each file, the regional stores that hold it. Equal lists come once.
  const query = sql`
    select ${homesOf(sql`select version_id from release_versions where release_id = ${releaseId}`)} as homes, (
      select coalesce(jsonb_agg(distinct (
        select coalesce(jsonb_agg(v.store order by v.store), '[]') from copies c join volumes v on v.id = c.volume_id
        where c.blob_id = f.blob_id and c.state = 'ready' and ${IS_PLAIN} and v.kind = 'network')), '[]')
      from release_files f join blobs b on b.id = f.blob_id and b.size > 0 where f.release_id = ${releaseId}
    ) as holders`;
  const { homes, holders } = only(await rows<{ homes: Home[]; holders: string[][] }>(db, query));
  const allowed = configuration.regions.filter((region) => !homeOutOfReach(configuration, region, homes, caches));
  const regionsOfFiles = holders.map((stores) => stores.map((store) => regionOfStore(configuration, store)));
  const warm = allowed.filter(({ name, near }) =>
    regionsOfFiles.every((regions) => [name, ...near].some((region) => regions.includes(region))),
  );
  return {
    anywhere: homes.every(({ store }) => regionOfStore(configuration, store) === undefined),
    mayRunIn: allowed.map(({ name }) => name),
    warmIn: warm.map(({ name }) => name),
  };
}

async function damageIn(db: Database, releaseId: string): Promise<string[]> {
  const damaged = await rows<{ path: string; problem: string; isExternal: boolean; hasReplica: boolean }>(
    db,
    sql`
      select f.path, c.problem, c.object is not null as "isExternal", exists (select from copies where blob_id = c.blob_id and state = 'ready' and ${IS_PLAIN}) as "hasReplica"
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

/** Adds counts of pulls, by release, to this minute's. */
export async function savePulls(db: Database, pulls: Map<string, number>): Promise<void> {
  await db.execute(sql`
    insert into pulls (release_id, minute, count)
    select id, date_trunc('minute', now()), value::int from jsonb_each_text(${asJson(Object.fromEntries(pulls))})
    join releases on id = key order by id
    on conflict (release_id, minute) do update set count = pulls.count + excluded.count`);
}

async function recentPulls(db: Database, endpointId: string): Promise<Record<string, number>> {
  const query = sql`
    select r.id, sum(count)::int as count from releases r join pulls on release_id = r.id
    where r.endpoint_id = ${endpointId} and minute > ${fromNow(-RECENT_PULLS_MS)}
    group by r.id order by r.created_at desc`;
  const found = await rows<{ id: string; count: number }>(db, query);
  return Object.fromEntries(found.map(({ id, count }) => [id, count]));
}

async function followersOf(db: Database, endpointId: string): Promise<Record<string, number>> {
  const query = sql`
    select release_id as id, count(distinct worker)::int as count from worker_runs
    where endpoint_id = ${endpointId} and follows_until > now() group by release_id order by count desc`;
  const found = await rows<{ id: string; count: number }>(db, query);
  return Object.fromEntries(found.map(({ id, count }) => [id, count]));
}
