// Which of a model's versions and tags may be deleted, and their deletion. Every change here needs the account's lock.

import { and, desc, eq, sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import type { ModelChange } from "../../../protocol/wire/models.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { type ModelRow, tags, versions } from "../../../schema/models.ts";
import { endpointsMounting } from "../accounts/endpoints.ts";
import { foreignTag, outOfScope } from "../accounts/scope.ts";
import { logChange, theService } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, fromNow, rows, type Transaction } from "../database.ts";
import { addModelRecord } from "../records/outbox.ts";
import { liveVersions, requireVersion, TAGS_OF_VERSION } from "./lookup.ts";

/** For each tag, and each version's hash, that an endpoint needs: why it cannot be deleted. */
type Needs = Record<"tags" | "versions", Map<string, string>>;

/** `eventually` leaves out the releases that have ended, and only wait for slow pulls. */
export async function needsOf(db: Database, model: ModelRow, { eventually = false } = {}): Promise<Needs> {
  const needs: Needs = { tags: new Map(), versions: new Map() };
  const held = await rows<{ hash: string; id: string; state: string; name: string; minutes: number | null }>(
    db,
    sql`
      select v.hash, r.id, r.state, e.name, ceil(extract(epoch from r.expires_at - now()) / 60)::int as minutes
      from versions v join release_versions held on held.version_id = v.id
      join releases r on r.id = held.release_id and ${IS_READABLE} join endpoints e on e.id = r.endpoint_id
      where v.model_id = ${model.id} order by r.expires_at nulls last, r.state = 'live'`,
  );
  for (const { hash, id, state, name, minutes } of held) {
    if (eventually && minutes !== null) continue;
    const until = minutes === null ? "" : `, which slow pulls may read for another ${minutes} min`;
    needs.versions.set(hash, `it is in the ${state} release ${id} of the endpoint "${name}"${until}`);
  }
  for (const { name, mounts } of await endpointsMounting(db, model.accountId, { model: model.name })) {
    for (const mount of mounts.filter((each) => each.model === model.name)) {
      const { hash } = (await requireVersion(db, model.accountId, mount)).version;
      if (mount.tag !== undefined) needs.tags.set(mount.tag, `the endpoint "${name}" follows it`);
      if (!needs.versions.has(hash)) needs.versions.set(hash, `the endpoint "${name}" mounts it`);
    }
  }
  return needs;
}

/** Hides versions, and takes their tags with them. Their blobs stay until `delete_after` has passed. */
export async function retireVersions(
  ctx: Context,
  tx: Transaction,
  model: ModelRow,
  ids: string[],
): Promise<ModelChange> {
  const chosen = arrayOf(ids, "uuid");
  const deleted = { deleteAt: fromNow(ctx.configuration.policy.deleteAfterMs), deletedTags: TAGS_OF_VERSION };
  const retired = await tx.update(versions).set(deleted).where(sql`id = any(${chosen})`).returning();
  await tx.delete(tags).where(sql`version_id = any(${chosen})`);
  const change = {
    model: model.name,
    versions: retired.map(({ hash }) => hash),
    tags: retired.flatMap(({ deletedTags }) => deletedTags),
    restorableUntil: retired[0]?.deleteAt?.toISOString(),
  };
  if (retired.length > 0) await addModelRecord(ctx, tx, model, change);
  return change;
}

export async function removeTags(ctx: Context, tx: Transaction, model: ModelRow, names: string[]): Promise<void> {
  await tx.delete(tags).where(and(eq(tags.modelId, model.id), sql`name = any(${arrayOf(names, "text")})`));
  await addModelRecord(ctx, tx, model, { tags: names });
}

/**
 * What a model's retention rule would delete. The newest `keep` of the matching tags stay, and so do the newest `keep`
 * versions, every version that still has a tag or was restored lately, and all that endpoints need. `eventually` asks what it
 * would delete once the waits of `delete_after` have passed.
 */
export async function expiredIn(
  ctx: Context,
  db: Database,
  model: ModelRow,
  { eventually = false } = {},
): Promise<Record<"tags" | "versionIds", string[]>> {
  if (!model.retention || model.isProtected) return { tags: [], versionIds: [] };
  const { keep, tags: globs = [] } = model.retention;
  const needs = await needsOf(db, model, { eventually });
  const allTags = await db.select().from(tags).where(eq(tags.modelId, model.id)).orderBy(desc(tags.movedAt));
  const all = await liveVersions(db, model);
  const sparedSince = eventually ? Number.POSITIVE_INFINITY : ctx.now() - ctx.configuration.policy.deleteAfterMs;
  const spared = new Set(all.filter(({ restoredAt }) => Number(restoredAt) > sparedSince).map(({ id }) => id));
  const expires = nameMatcher(globs);
  const expiring = allTags.filter(({ name, versionId }) => expires(name) && !spared.has(versionId));
  const oldTags = new Set(expiring.slice(keep).filter(({ name }) => !needs.tags.has(name)));
  const tagged = new Set(allTags.filter((tag) => !oldTags.has(tag)).map(({ versionId }) => versionId));
  const older = all.sort((a, b) => b.createdAt.getTime() - a.createdAt.getTime()).slice(keep);
  const oldVersions = older.filter(({ id, hash }) => !tagged.has(id) && !spared.has(id) && !needs.versions.has(hash));
  return { tags: [...oldTags].map(({ name }) => name), versionIds: oldVersions.map(({ id }) => id) };
}

export async function applyRetention(ctx: Context, tx: Transaction, model: ModelRow): Promise<ModelChange> {
  const expired = await expiredIn(ctx, tx, model);
  if (expired.tags.length + expired.versionIds.length === 0) return { model: model.name, versions: [], tags: [] };
  const change = await retireVersions(ctx, tx, model, expired.versionIds);
  if (expired.tags.length > 0) await removeTags(ctx, tx, model, expired.tags);
  const deleted = { versions: change.versions, tags: expired.tags };
  await logChange(tx, theService(model.accountId), "retention.apply", model.name, deleted);
  return { ...change, ...deleted };
}

/** After a tag has moved. A scoped key must not push another's tag out of the rule's newest with tags of its own. */
export async function applyRetentionAfter(
  ctx: Context,
  tx: Transaction,
  caller: Caller,
  model: ModelRow,
): Promise<void> {
  const lost = foreignTag(caller, (await applyRetention(ctx, tx, model)).tags);
  if (lost) throw outOfScope(caller, `do this, because the retention rule would then delete ${model.name}:${lost}`);
}
