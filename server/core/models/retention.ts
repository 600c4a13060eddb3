import { and, desc, eq, sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import { checkModelName } from "../../../protocol/names.ts";
import type { ModelChange, Retention } from "../../../protocol/wire/models.ts";
import { type ModelRow, models, tags } from "../../../schema/models.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { checkIsUnprotected } from "../accounts/grants.ts";
import { foreignTag, outOfScope, requireWholeModel } from "../accounts/scope.ts";
import { logChange, theService } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, type Database, type Transaction, transact } from "../database.ts";
import { addModelRecord } from "../records/outbox.ts";
import { onceRecorded } from "../records/writing.ts";
import { liveVersions, needsOf, retireVersions } from "./deletion.ts";
import { requireModel } from "./lookup.ts";

export interface Expired {
  tags: string[];
  versionIds: string[];
}

/**
 * What a model's rule lets go. The newest `keep` of the matching tags stay, and so do the newest `keep` versions,
 * every version that still has a tag, and all that endpoints need.
 */
export async function expiredIn(ctx: Context, db: Database, model: ModelRow): Promise<Expired> {
  if (!model.retention || model.isProtected) return { tags: [], versionIds: [] };
  const { keep, tags: globs = [] } = model.retention;
  const needs = await needsOf(db, model);
  const allTags = await db.select().from(tags).where(eq(tags.modelId, model.id)).orderBy(desc(tags.movedAt));
  const all = await liveVersions(db, model);
  const sparedSince = ctx.now() - ctx.configuration.policy.deleteAfterMs;
  const spared = new Set(all.filter(({ restoredAt }) => Number(restoredAt) > sparedSince).map(({ id }) => id));
  const expires = nameMatcher(globs);
  const oldTags = new Set(
    allTags
      .filter(({ name, versionId }) => expires(name) && !spared.has(versionId))
      .slice(keep)
      .filter(({ name }) => !needs.tags.has(name)),
  );
  const tagged = new Set(allTags.filter((tag) => !oldTags.has(tag)).map(({ versionId }) => versionId));
  const newestFirst = all.sort((a, b) => b.createdAt.getTime() - a.createdAt.getTime());
  const oldVersions = newestFirst
    .slice(keep)
    .filter(({ id, hash }) => !tagged.has(id) && !spared.has(id) && !needs.versions.has(hash));
  return { tags: [...oldTags].map(({ name }) => name), versionIds: oldVersions.map(({ id }) => id) };
}

/** Needs the account's lock. */
export async function applyRetention(ctx: Context, tx: Transaction, model: ModelRow): Promise<ModelChange> {
  const expired = await expiredIn(ctx, tx, model);
  if (expired.tags.length + expired.versionIds.length === 0) return { model: model.name, versions: [], tags: [] };
  const change = await retireVersions(ctx, tx, model, expired.versionIds);
  await tx.delete(tags).where(and(eq(tags.modelId, model.id), sql`name = any(${arrayOf(expired.tags, "text")})`));
  if (expired.tags.length > 0) await addModelRecord(ctx, tx, model, { tags: expired.tags });
  await logChange(tx, theService(model.accountId), "retention.apply", model.name, {
    versions: change.versions,
    tags: expired.tags,
  });
  return { ...change, tags: expired.tags };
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

/** Sets or clears a model's rule. It is applied now, after each publish or tag move, and by collection. */
export async function setRetention(
  ctx: Context,
  caller: Caller,
  name: string,
  retention: Retention | null,
): Promise<ModelChange> {
  const { accountId } = caller;
  checkModelName(name);
  requireWholeModel(caller, name, "change the retention rule");
  const change = await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const model = await requireModel(tx, accountId, name);
    if (retention) checkIsUnprotected(model, "it takes no retention rule");
    await tx.update(models).set({ retention }).where(eq(models.id, model.id));
    await addModelRecord(ctx, tx, model);
    await logChange(tx, caller, retention ? "retention.set" : "retention.clear", name, { ...retention });
    return applyRetention(ctx, tx, { ...model, retention });
  });
  return onceRecorded(ctx, accountId, change);
}
