// Gives an account's tags, versions and settings the state that their last records hold, and has endpoints follow.

import { and, eq, ne, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { type Mount, shortVersion } from "../../../protocol/names.ts";
import type { Recovery } from "../../../protocol/wire/upkeep.ts";
import { type EndpointRow, releases } from "../../../schema/endpoints.ts";
import { type ModelRow, models, tags, versions } from "../../../schema/models.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { attachedVolumes, currentReleases, endpointsMounting } from "../accounts/endpoints.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { contentsOf, mountsAfter } from "../endpoints/contents.ts";
import { switchTo } from "../endpoints/releases.ts";
import { rollOut } from "../endpoints/rollouts.ts";
import { liveVersions } from "../models/lookup.ts";
import { needsOf } from "../models/retention.ts";
import { notePins, pinnedIn } from "../volumes/pins.ts";
import { recoverEndpoints } from "./endpoints.ts";
import type { ModelHistory } from "./history.ts";
import type { Replay } from "./versions.ts";

type Outcome = Pick<Recovery, "tags" | "endpoints" | "rollouts" | "findings">;

/** An endpoint, and those of its tags that have moved since its last record. */
interface Follower {
  endpoint: EndpointRow;
  moved: { model: string; tag: string }[];
}

/** One transaction, so that an endpoint which mounts several models gets one rollout. */
export async function recoverTags(replay: Replay): Promise<void> {
  const { ctx, accountId, histories, report } = replay;
  const outcome = await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const outcome: Outcome = { tags: 0, endpoints: 0, rollouts: [], findings: [] };
    const known = await tx.select().from(models).where(eq(models.accountId, accountId));
    const recorded = known.flatMap((model) => {
      const history = histories.get(model.name);
      return history ? [{ model, history }] : [];
    });
    const moves: { model: string; tag: string; record: string }[] = [];
    for (const { model, history } of recorded) {
      const moved = await restoreState(tx, model, history);
      outcome.tags += moved.length;
      for (const [tag, { name, isNews }] of history.moves)
        if (isNews || moved.includes(tag)) moves.push({ model: model.name, tag, record: name });
    }
    const replayed = await recoverEndpoints(replay, tx, outcome.findings);
    outcome.endpoints = replayed.size;
    const followers = new Map<string, Follower>();
    for (const { record, ...subject } of moves) {
      // A later record of the endpoint has what came of the move, which may be a rollback.
      for (const endpoint of await endpointsMounting(tx, accountId, subject))
        if ((replayed.get(endpoint.id) ?? "") < record)
          followers.set(endpoint.id, { endpoint, moved: [...(followers.get(endpoint.id)?.moved ?? []), subject] });
    }
    for (const follower of followers.values()) await follow(ctx, tx, follower, outcome);
    for (const { model, history } of recorded) await repeatDeletions(ctx, tx, model, history, outcome);
    return outcome;
  });
  report.tags += outcome.tags;
  report.endpoints += outcome.endpoints;
  report.rollouts.push(...outcome.rollouts);
  report.findings.push(...outcome.findings);
}

/** All but deletions. Gives the tags that it moved. */
async function restoreState(tx: Transaction, { id }: ModelRow, history: ModelHistory): Promise<string[]> {
  const { retention, isProtected } = history.last;
  await tx.update(models).set({ retention, isProtected }).where(eq(models.id, id));
  const known = await tx.select().from(versions).where(eq(versions.modelId, id));
  const live = new Map<string | null, string>();
  for (const version of known) {
    const state = history.versions.get(version.hash);
    if (!state || state.deleteAt) continue;
    live.set(version.hash, version.id);
    if (state.isNews || version.deleteAt)
      await tx
        .update(versions)
        .set({ labels: state.labels, deleteAt: null, deletedTags: [] })
        .where(eq(versions.id, version.id));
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

async function follow(ctx: Context, tx: Transaction, { endpoint, moved }: Follower, outcome: Outcome): Promise<void> {
  const isNamed = (mount: Mount): boolean => moved.some(({ model, tag }) => mount.model === model && mount.tag === tag);
  try {
    const mounts = await mountsAfter(tx, endpoint, { isNamed, replacesList: false });
    const contents = await contentsOf(tx, endpoint.accountId, mounts);
    outcome.rollouts.push(await rollOut(ctx, tx, endpoint, contents));
  } catch (error) {
    if (!(error instanceof WarmstartError)) throw error;
    const message = `The endpoint "${endpoint.name}" cannot follow its tags, and must be deployed again. ${error.message}`;
    outcome.findings.push({ level: "warning", message });
  }
}

async function repeatDeletions(
  ctx: Context,
  tx: Transaction,
  model: ModelRow,
  history: ModelHistory,
  outcome: Outcome,
): Promise<void> {
  const keep = (ref: string, reason: string): void => {
    const message = `${ref} had been deleted, and is kept because ${reason}. That endpoint may have changed since the backup.`;
    outcome.findings.push({ level: "warning", message });
  };
  const doomed = (await liveVersions(tx, model)).filter(({ hash }) => history.versions.get(hash)?.deleteAt);
  for (const { id } of doomed) await endReleasesOf(ctx, tx, id);
  const needs = await needsOf(tx, model);
  for (const { id, hash } of doomed) {
    const [state, reason] = [history.versions.get(hash), needs.versions.get(hash)];
    if (reason) keep(`${model.name}@${shortVersion(hash)}`, reason);
    if (reason || !state?.deleteAt) continue;
    await tx.delete(tags).where(eq(tags.versionId, id));
    await tx
      .update(versions)
      .set({ deleteAt: new Date(state.deleteAt), deletedTags: state.deletedTags })
      .where(eq(versions.id, id));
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
  for (const { endpointId } of await tx
    .select()
    .from(releases)
    .where(and(holdsIt, eq(releases.state, "live")))) {
    const { warming } = await currentReleases(tx, endpointId);
    if (warming) await switchTo(ctx, tx, warming);
  }
  const ended = await tx
    .update(releases)
    .set({ state: sql`case when state = 'previous' then 'retired' else state end`, expiresAt: sql`now()` })
    .where(and(holdsIt, sql`state not in ('live', 'warming')`))
    .returning();
  for (const { id, endpointId } of ended)
    await notePins(tx, endpointId, await attachedVolumes(tx, endpointId), pinnedIn([id]));
}
