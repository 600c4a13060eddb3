// Gives an account's tags, versions and settings the state that their last records hold, and has endpoints follow.

import { and, eq, ne, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { shortVersion } from "../../../protocol/names.ts";
import { type EndpointRow, releases } from "../../../schema/endpoints.ts";
import { type ModelRow, models, tags, versions } from "../../../schema/models.ts";
import { currentReleases, endpointsMounting } from "../accounts/endpoints.ts";
import type { Context } from "../context.ts";
import type { Transaction } from "../database.ts";
import { contentsOf, mountsAfter, tagMoves } from "../endpoints/contents.ts";
import { repin, switchTo } from "../endpoints/releases.ts";
import { rollOut } from "../endpoints/rollouts.ts";
import { liveVersions } from "../models/lookup.ts";
import { needsOf } from "../models/retention.ts";
import { recoverEndpoints } from "./endpoints.ts";
import { type Replay, replayStep } from "./replay.ts";
import type { ModelState } from "./state.ts";

/** An endpoint, and those of its tags that have moved since its last record. */
interface Follower {
  endpoint: EndpointRow;
  moved: { model: string; tag: string }[];
}

/** One transaction, so that an endpoint which mounts several models gets one rollout. */
export function recoverTagsAndEndpoints(replay: Replay): Promise<void> {
  const { accountId, state, report } = replay;
  return replayStep(replay, async (tx) => {
    const known = await tx.select().from(models).where(eq(models.accountId, accountId));
    const recorded = known.flatMap((model) => {
      const history = state.models.get(model.name);
      return history ? [{ model, history }] : [];
    });
    const moves: { model: string; tag: string; record: string }[] = [];
    for (const { model, history } of recorded) {
      const moved = await restoreState(tx, model, history);
      report.tags += moved.length;
      for (const { tag, movedBy } of history.tags.values())
        if (movedBy.isNew || moved.includes(tag)) moves.push({ model: model.name, tag, record: movedBy.name });
    }
    const replayed = await recoverEndpoints(replay, tx);
    report.endpoints += replayed.size;
    const followers = new Map<string, Follower>();
    for (const { record, ...subject } of moves) {
      // A later record of the endpoint has what came of the move, which may be a rollback.
      for (const endpoint of await endpointsMounting(tx, accountId, subject))
        if ((replayed.get(endpoint.id) ?? "") < record)
          followers.set(endpoint.id, { endpoint, moved: [...(followers.get(endpoint.id)?.moved ?? []), subject] });
    }
    for (const follower of followers.values()) await follow(replay, tx, follower);
    for (const { model, history } of recorded) await repeatDeletions(replay, tx, model, history);
  });
}

/** All but deletions. Gives the tags that it moved. */
async function restoreState(tx: Transaction, { id }: ModelRow, history: ModelState): Promise<string[]> {
  const { retention, isProtected } = history.last;
  await tx.update(models).set({ retention, isProtected }).where(eq(models.id, id));
  const known = await tx.select().from(versions).where(eq(versions.modelId, id));
  const live = new Map<string | null, string>();
  for (const version of known) {
    const state = history.versions.get(version.hash);
    if (!state || state.deleteAt) continue;
    live.set(version.hash, version.id);
    const restored = { labels: state.labels, deleteAt: null, deletedTags: [] };
    if (state.isNew || version.deleteAt) await tx.update(versions).set(restored).where(eq(versions.id, version.id));
  }
  const moved: string[] = [];
  for (const { tag: name, version, movedAt } of history.tags.values()) {
    const versionId = live.get(version);
    if (!versionId || !movedAt) continue;
    const set = { versionId, movedAt: new Date(movedAt) };
    const changed = await tx
      .insert(tags)
      .values({ modelId: id, name, ...set })
      .onConflictDoUpdate({ target: [tags.modelId, tags.name], set, setWhere: ne(tags.versionId, versionId) })
      .returning();
    if (changed.length > 0) moved.push(name);
  }
  return moved;
}

async function follow({ ctx, report }: Replay, tx: Transaction, { endpoint, moved }: Follower): Promise<void> {
  try {
    const contents = await contentsOf(tx, endpoint.accountId, await mountsAfter(tx, endpoint, tagMoves(moved)));
    report.rollouts.push(await rollOut(ctx, tx, endpoint, contents));
  } catch (error) {
    if (!(error instanceof WarmstartError)) throw error;
    const message = `The endpoint "${endpoint.name}" cannot follow its tags, and must be deployed again. ${error.message}`;
    report.findings.push({ level: "warning", message });
  }
}

async function repeatDeletions(replay: Replay, tx: Transaction, model: ModelRow, history: ModelState): Promise<void> {
  const keep = (ref: string, reason: string): void => {
    const message = `${ref} had been deleted, and is kept because ${reason}. That endpoint may have changed since the backup.`;
    replay.report.findings.push({ level: "warning", message });
  };
  const doomed = (await liveVersions(tx, model)).filter(({ hash }) => history.versions.get(hash)?.deleteAt);
  for (const { id } of doomed) await endReleasesOf(replay.ctx, tx, id);
  const needs = await needsOf(tx, model);
  for (const { id, hash } of doomed) {
    const [state, reason] = [history.versions.get(hash), needs.versions.get(hash)];
    if (reason) keep(`${model.name}@${shortVersion(hash)}`, reason);
    if (reason || !state?.deleteAt) continue;
    await tx.delete(tags).where(eq(tags.versionId, id));
    const deleted = { deleteAt: new Date(state.deleteAt), deletedTags: state.deletedTags };
    await tx.update(versions).set(deleted).where(eq(versions.id, id));
  }
  for (const { name } of await tx.select().from(tags).where(eq(tags.modelId, model.id))) {
    if (history.tags.get(name)?.version !== null) continue;
    const reason = needs.tags.get(name);
    if (reason) keep(`${model.name}:${name}`, reason);
    else await tx.delete(tags).where(and(eq(tags.modelId, model.id), eq(tags.name, name)));
  }
}

/** No release held the version when it was deleted, so these had ended by then. Its objects may be gone. */
async function endReleasesOf(ctx: Context, tx: Transaction, versionId: string): Promise<void> {
  const holdsIt = sql`id in (select release_id from release_versions where version_id = ${versionId})`;
  for (const { endpointId } of await tx.select().from(releases).where(sql`${holdsIt} and state = 'live'`)) {
    const { warming } = await currentReleases(tx, endpointId);
    if (warming) await switchTo(ctx, tx, warming);
  }
  const ended = await tx
    .update(releases)
    .set({ state: sql`case when state = 'previous' then 'retired' else state end`, expiresAt: sql`now()` })
    .where(and(holdsIt, sql`state not in ('live', 'warming')`))
    .returning();
  await repin(tx, ended);
}
