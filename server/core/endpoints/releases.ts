// A release's life (warming, perhaps as a canary, live, previous, then retired or cancelled), and the replicas that it pins meanwhile.
// `rollOut` starts it, and `rollout-steps.ts` takes it from there. Every change here needs the account's lock.

import { randomBytes } from "node:crypto";
import { and, eq, inArray, type SQL, sql } from "drizzle-orm";
import { inPages } from "../../../protocol/batches.ts";
import { describeCause } from "../../../protocol/causes.ts";
import { pathMatcher, selector } from "../../../protocol/globs.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { withoutFolders } from "../../../protocol/paths.ts";
import type { Cause, Rollout } from "../../../protocol/wire/endpoints.ts";
import { IS_PLAIN } from "../../../schema/blobs.ts";
import {
  attachments,
  type EndpointRow,
  endpoints,
  isCanary,
  type ReleaseRow,
  releaseFiles,
  releases,
  releaseVersions,
} from "../../../schema/endpoints.ts";
import { attachedVolumes, currentReleases } from "../accounts/endpoints.ts";
import { logChange, theService } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { discardUnwantedForms } from "../copies/references.ts";
import { arrayOf, type Database, fromNow, only, type Transaction } from "../database.ts";
import { newJob, nudge } from "../jobs/queue.ts";
import { notePins, pinnedIn } from "../volumes/pins.ts";
import { type Contents, isAsMounted, sameVersions } from "./contents.ts";
import { announce, expectWarm } from "./release-events.ts";

/** Starts the job that fills an endpoint's regions, and switches it once they are warm. */
export function keepWarm(db: Database, { id, accountId }: EndpointRow): Promise<void> {
  return nudge(db, newJob("rollout", { endpointId: id }, { accountId }));
}

export function causeBy(ctx: Context, { keyId, name }: Caller, what: Pick<Cause, "action" | "tag" | "from">): Cause {
  return { ...what, keyId, keyName: name, at: new Date(ctx.now()).toISOString() };
}

/** Sets an endpoint on its way to these contents, in place of any rollout in progress. */
export async function rollOut(
  ctx: Context,
  tx: Transaction,
  endpoint: EndpointRow,
  to: Contents,
  cause?: Cause,
): Promise<Rollout> {
  const { live, warming } = await currentReleases(tx, endpoint.id);
  if (endpoint.isRolledBack && (await isAsMounted(tx, endpoint, to.models)))
    await tx.update(endpoints).set({ isRolledBack: false }).where(eq(endpoints.id, endpoint.id));
  const same = [live, warming].find((release) => release && sameVersions(release.models, to.models));
  if (same !== warming) await cancelWarming(ctx, tx, endpoint.id);
  if (same) await tx.update(releases).set({ models: to.models }).where(eq(releases.id, same.id));
  const release = same ?? (await addRelease(tx, endpoint, to, cause));
  // With nothing to serve meanwhile, or nothing to wait for, workers get it now.
  if (release !== live && (!live || endpoint.lazy)) {
    if (live && endpoint.canary > 0) await startCanary(ctx, tx, release, endpoint.canary);
    else await switchTo(ctx, tx, release);
    // A deploy has an entry of its own on the endpoint, but a tag's move is logged on the tag.
    if (live && cause?.action === "tag" && !isCanary(release)) await logSwitch(tx, endpoint, release, live.id);
  }
  await keepWarm(tx, endpoint);
  return { endpoint: endpoint.name, release: release.id };
}

async function addRelease(
  tx: Transaction,
  endpoint: EndpointRow,
  contents: Contents,
  cause?: Cause,
): Promise<ReleaseRow> {
  const { models, files, bytes } = contents;
  const id = `rel-${randomBytes(6).toString("hex")}`;
  const values = { id, endpointId: endpoint.id, models, files: withoutFolders(files).length, bytes, cause };
  const added = await tx
    .insert(releases)
    .values({ ...values, state: "warming", createdAt: sql`clock_timestamp()` })
    .returning();
  await saveContents(tx, id, contents);
  await expectWarm(tx, id);
  await pinFiles(tx, endpoint, id);
  return only(added);
}

/** Gives a release the rows by which it references its versions and lists its files. */
export async function saveContents(tx: Transaction, releaseId: string, { versionIds, files }: Contents): Promise<void> {
  await tx.insert(releaseVersions).values([...new Set(versionIds)].map((versionId) => ({ releaseId, versionId })));
  const listed = files.map(({ path, kind, blobId }) => ({ releaseId, path, kind, blobId, pinned: false }));
  for (const page of inPages(listed, PAGE_FILES)) await tx.insert(releaseFiles).values(page);
}

export async function pathsOfRelease(db: Database, id: string): Promise<string[]> {
  const files = await db.select({ path: releaseFiles.path }).from(releaseFiles).where(eq(releaseFiles.releaseId, id));
  return files.map(({ path }) => path);
}

/** Marks the files of a release that the endpoint keeps warm: all, unless it is lazy. */
export async function pinFiles(tx: Transaction, endpoint: EndpointRow, releaseId: string): Promise<void> {
  const { id, lazy, pin, warmUp } = endpoint;
  let pinned = sql`${!lazy}::boolean`;
  if (lazy && (pin.length > 0 || warmUp)) {
    const matchers = [pathMatcher(pin), ...(warmUp ?? []).map(selector)];
    const paths = (await pathsOfRelease(tx, releaseId)).filter((path) => matchers.some((matches) => matches(path)));
    pinned = sql`path in (select unnest(${arrayOf(paths, "text")}))`;
  }
  await tx.update(releaseFiles).set({ pinned }).where(sql`release_id = ${releaseId} and pinned <> (${pinned})`);
  const blobIds = sql`select blob_id from release_files where release_id = ${releaseId}`;
  await notePins(tx, id, await attachedVolumes(tx, id), blobIds);
}

/**
 * The blobs that a release pins and a volume has no ready copy of, as a subquery with a column `blob_id`.
 * `offset 0` keeps Postgres from reading all of the volume's copies for that.
 */
export function coldBlobs(releaseId: string | SQL, volumeId: string | SQL): SQL {
  return sql`
    select distinct f.blob_id from release_files f
    where f.release_id = ${releaseId} and f.pinned and (select size from blobs where id = f.blob_id) > 0
      and not exists (select from copies where blob_id = f.blob_id and volume_id = ${volumeId} and state = 'ready' and ${IS_PLAIN} offset 0)`;
}

/** Moves an endpoint, and its pins, to these volumes. */
export async function setAttachments(tx: Transaction, endpointId: string, volumeIds: string[]): Promise<void> {
  const left = await tx.delete(attachments).where(eq(attachments.endpointId, endpointId)).returning();
  const added = volumeIds.map((volumeId) => ({ endpointId, volumeId }));
  if (added.length > 0) await tx.insert(attachments).values(added);
  const touched = [...left, ...added].map(({ volumeId }) => ({ id: volumeId }));
  const releaseIds = Object.values(await currentReleases(tx, endpointId)).map(({ id }) => id);
  await notePins(tx, endpointId, touched, pinnedIn(releaseIds));
}

/** Brings the pins of replicas up to date, after these releases have changed their state. */
export async function repin(tx: Transaction, changed: ReleaseRow[]): Promise<void> {
  const endpointIds = [...new Set(changed.map(({ endpointId }) => endpointId))];
  const [first] = endpointIds;
  if (!first) return;
  const volumes = await tx
    .selectDistinct({ id: attachments.volumeId })
    .from(attachments)
    .where(inArray(attachments.endpointId, endpointIds));
  await notePins(tx, first, volumes, pinnedIn(changed.map(({ id }) => id)));
}

/** Discards the compact copies and deltas of these releases' files that no release wants any more. */
export async function dropFormsOf(ctx: Context, tx: Transaction, changed: ReleaseRow[]): Promise<void> {
  if (changed.length === 0) return;
  const ids = changed.map(({ id }) => id);
  await discardUnwantedForms(
    ctx,
    tx,
    sql`select distinct blob_id from release_files where release_id = any(${arrayOf(ids, "text")})`,
  );
}

/** What a release in each state becomes when another takes its place. */
const WHEN_REPLACED = { warming: "cancelled", live: "previous", previous: "retired" } as const;

function replace(
  { configuration }: Context,
  tx: Transaction,
  endpointIds: string[],
  state: keyof typeof WHEN_REPLACED,
): Promise<ReleaseRow[]> {
  // An ended release answers renewals for a while longer, so that a slow pull can finish.
  const expiresAt = state === "live" ? undefined : fromNow(configuration.policy.deleteAfterMs);
  const isReplaced = and(inArray(releases.endpointId, endpointIds), eq(releases.state, state));
  return tx.update(releases).set({ state: WHEN_REPLACED[state], expiresAt }).where(isReplaced).returning();
}

export async function cancelWarming(ctx: Context, tx: Transaction, endpointId: string): Promise<void> {
  const cancelled = await replace(ctx, tx, [endpointId], "warming");
  await repin(tx, cancelled);
  await dropFormsOf(ctx, tx, cancelled);
  await announce(ctx, tx, cancelled, (data) => ({ type: "release.cancelled", data }));
}

/** Gives a warming release to this percentage of its endpoint's workers, unless it is the canary already. */
export async function startCanary(ctx: Context, tx: Transaction, next: ReleaseRow, percent: number): Promise<void> {
  if (isCanary(next)) return;
  await tx.update(releases).set({ canaryAt: sql`now()` }).where(eq(releases.id, next.id));
  await announce(ctx, tx, [next], (about) => ({ type: "release.canary", data: { ...about, percent } }));
}

/** Audits a switch, or the start of a canary, that the service has made by itself. */
export async function logSwitch(
  tx: Transaction,
  { accountId, name, canary }: Pick<EndpointRow, "accountId" | "name" | "canary">,
  { id, models, cause }: ReleaseRow,
  from: string,
): Promise<void> {
  await logChange(tx, theService(accountId), canary > 0 ? "endpoint.canary" : "endpoint.switch", name, {
    release: id,
    from,
    models: models.map(({ model, version }) => `${model}@${version}`),
    cause: cause ? describeCause(cause) : undefined,
    canary: canary > 0 ? canary : undefined,
  });
}

/** A switch that has another cause than the one that made the release. */
export async function switchBy(ctx: Context, tx: Transaction, release: ReleaseRow, switchedBy: Cause): Promise<void> {
  await tx.update(releases).set({ switchedBy }).where(eq(releases.id, release.id));
  await switchTo(ctx, tx, { ...release, switchedBy });
}

/** Makes each release its endpoint's live one. A resolve reads one release's row, so it sees a switch whole or not at all. */
export async function switchTo(ctx: Context, tx: Transaction, ...next: ReleaseRow[]): Promise<void> {
  const endpointIds = next.map(({ endpointId }) => endpointId);
  const ids = next.map(({ id }) => id);
  const retired = await replace(ctx, tx, endpointIds, "previous");
  const previous = await replace(ctx, tx, endpointIds, "live");
  // The standby orders switches by `liveAt`, and `now()` is from before the wait for the account's lock.
  await tx
    .update(releases)
    .set({ state: "live", liveAt: sql`clock_timestamp()`, endedCanary: null, expiresAt: null, isDropped: false })
    .where(inArray(releases.id, ids));
  await repin(tx, [...next, ...retired, ...previous]);
  await dropFormsOf(ctx, tx, [...next, ...retired, ...previous]);
  await announce(ctx, tx, next, (about, { endpointId }) => {
    const replaced = previous.find((release) => release.endpointId === endpointId);
    return { type: "release.live", data: { ...about, previous: replaced?.id } };
  });
}
