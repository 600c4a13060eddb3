// What a key may change of a model: deleting, restoring, retention and protection. Tags move in `endpoints/tag-moves.ts`.

import { and, eq, gt, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkModelName, type ModelSubject, shortVersion } from "../../../protocol/names.ts";
import type { ModelChange, Protection, Retention } from "../../../protocol/wire/models.ts";
import { models, tags, versions } from "../../../schema/models.ts";
import { accountMeant, lockAccount } from "../accounts/accounts.ts";
import { checkIsUnprotected } from "../accounts/grants.ts";
import { requireTagInScope, requireWholeModel } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { asJson, type Transaction, transact, withRollback } from "../database.ts";
import { emit } from "../events/emit.ts";
import { addModelRecord } from "../records/outbox.ts";
import { awaitRecords } from "../records/writing.ts";
import { anyVersion, liveVersions, requireAnyModel, requireModel, requireVersion } from "./lookup.ts";
import { applyRetention, expiredIn, needsOf, removeTags, retireVersions } from "./retention.ts";

/** Runs a change under the account's lock, and answers once the model's records are in the store. */
export async function changeModel<Answer extends { model: string }>(
  ctx: Context,
  accountId: string,
  work: (tx: Transaction) => Promise<Answer>,
): Promise<Answer> {
  const answer = await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    return work(tx);
  });
  await awaitRecords(ctx, accountId, answer.model);
  return answer;
}

function checkUnused(ref: string, reason: string | undefined): void {
  const hint = "Deploy something else there, or delete the endpoint.";
  if (reason) throw new WarmstartError("in_use", `${ref} cannot be deleted: ${reason}.`, hint);
}

/** Deletes the tag or the version that is named, or else all the model's versions. */
export async function deleteModel(ctx: Context, caller: Caller, subject: ModelSubject): Promise<ModelChange> {
  const { model: name, tag, version } = subject;
  if (tag !== undefined) return deleteTag(ctx, caller, name, tag);
  requireWholeModel(caller, name, "delete versions");
  return changeModel(ctx, caller.accountId, async (tx) => {
    const model = await requireModel(tx, caller.accountId, name);
    const needs = await needsOf(tx, model);
    checkIsUnprotected(model, "none of its versions can be deleted");
    const doomed =
      version === undefined
        ? await liveVersions(tx, model)
        : [(await requireVersion(tx, caller.accountId, { model: name, version })).version];
    for (const { hash } of doomed) checkUnused(`${name}@${shortVersion(hash)}`, needs.versions.get(hash));
    const ids = doomed.map(({ id }) => id);
    const change = await retireVersions(ctx, tx, model, ids);
    await logChange(tx, caller, "version.delete", name, { versions: change.versions, tags: change.tags });
    return change;
  });
}

function deleteTag(ctx: Context, caller: Caller, name: string, tag: string): Promise<ModelChange> {
  requireTagInScope(caller, name, tag);
  return changeModel(ctx, caller.accountId, async (tx) => {
    const { model, version } = await requireVersion(tx, caller.accountId, { model: name, tag });
    checkUnused(`${name}:${tag}`, (await needsOf(tx, model)).tags.get(tag));
    await removeTags(ctx, tx, model, [tag]);
    await logChange(tx, caller, "tag.delete", `${name}:${tag}`, { version: version.hash });
    return { model: name, versions: [], tags: [tag] };
  });
}

/** Restores the version named or else the last deletion (of that tag, if one is named), with the tags that are still free. */
export async function restoreModel(ctx: Context, caller: Caller, subject: ModelSubject): Promise<ModelChange> {
  const { model: name, tag, version } = subject;
  requireWholeModel(caller, name, "restore versions");
  return changeModel(ctx, caller.accountId, async (tx) => {
    const model = await requireAnyModel(tx, caller.accountId, name);
    const isRestorable = and(
      eq(versions.modelId, model.id),
      gt(versions.deleteAt, sql`now()`),
      version === undefined ? undefined : eq(versions.id, (await anyVersion(tx, model, version)).id),
      tag === undefined ? undefined : sql`deleted_tags @> ${asJson([tag])}`,
    );
    const isChosen = and(isRestorable, sql`delete_at = (select max(delete_at) from versions where ${isRestorable})`);
    const found = await tx.select().from(versions).where(isChosen);
    if (found.length === 0) {
      const hint = `A version can be restored only until delete_after has passed. See: warmstart model list ${name} --deleted`;
      throw new WarmstartError("not_found", `The model "${name}" has no such deleted version to restore.`, hint);
    }
    await tx.update(versions).set({ deleteAt: null, deletedTags: [], restoredAt: sql`now()` }).where(isChosen);
    const wanted = found.flatMap(({ id, deletedTags, createdAt }) =>
      deletedTags.map((each) => ({ modelId: model.id, name: each, versionId: id, movedAt: createdAt })),
    );
    const restored = wanted.length > 0 ? await tx.insert(tags).values(wanted).onConflictDoNothing().returning() : [];
    const touched = { versions: found.map(({ hash }) => hash), tags: restored.map((each) => each.name) };
    await addModelRecord(ctx, tx, model, touched);
    for (const { id, hash } of found) {
      const moves = restored
        .filter(({ versionId }) => versionId === id)
        .map((each) => ({ model: model.name, tag: each.name, version: hash }));
      await emit(ctx, tx, model.accountId, ...moves.map((data) => ({ type: "tag.moved" as const, data })));
    }
    await logChange(tx, caller, "version.restore", name, touched);
    return { model: name, ...touched };
  });
}

/** Sets or clears a model's rule. It is applied now, after each publish or tag move, and by collection. */
export async function setRetention(
  ctx: Context,
  caller: Caller,
  name: string,
  retention: Retention | null,
  isDryRun = false,
): Promise<ModelChange> {
  checkModelName(name);
  requireWholeModel(caller, name, "change the retention rule");
  const change = async (tx: Transaction): Promise<ModelChange> => {
    const model = await requireModel(tx, caller.accountId, name);
    if (retention) checkIsUnprotected(model, "it takes no retention rule");
    await tx.update(models).set({ retention }).where(eq(models.id, model.id));
    await addModelRecord(ctx, tx, model);
    await logChange(tx, caller, retention ? "retention.set" : "retention.clear", name, { ...retention });
    const applied = await applyRetention(ctx, tx, { ...model, retention });
    const doomed = new Set((await expiredIn(ctx, tx, { ...model, retention }, { eventually: true })).versionIds);
    const later = (await liveVersions(tx, model)).filter(({ id }) => doomed.has(id)).map(({ hash }) => hash);
    return { ...applied, later: later.length > 0 ? later : undefined };
  };
  if (!isDryRun) return changeModel(ctx, caller.accountId, change);
  const preview = await withRollback(ctx, (tx) => lockAccount(tx, caller.accountId).then(() => change(tx)));
  return { ...preview, restorableUntil: undefined };
}

/** Any write key may protect a model. Only the operator may undo that, in any account. */
export async function setProtection(
  ctx: Context,
  caller: Caller,
  name: string,
  isProtected: boolean,
  account = caller.account,
): Promise<Protection> {
  checkModelName(name);
  if (!isProtected) requireRole(caller, "operator");
  requireWholeModel(caller, name, "change the protection");
  const accountId = await accountMeant(ctx.db, caller, account);
  return changeModel(ctx, accountId, async (tx) => {
    const model = await (isProtected ? requireModel : requireAnyModel)(tx, accountId, name);
    if (model.isProtected !== isProtected) {
      await tx.update(models).set({ isProtected }).where(eq(models.id, model.id));
      await logChange(tx, { ...caller, accountId }, isProtected ? "model.protect" : "model.unprotect", name);
      await addModelRecord(ctx, tx, model);
    }
    return { model: name, protected: isProtected };
  });
}
