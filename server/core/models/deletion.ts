import { and, eq, gt, isNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { type ModelSubject, shortVersion } from "../../../protocol/names.ts";
import type { ModelChange } from "../../../protocol/wire/models.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { type ModelRow, tags, type VersionRow, versions } from "../../../schema/models.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { endpointsMounting } from "../accounts/endpoints.ts";
import { checkIsUnprotected } from "../accounts/grants.ts";
import { requireTagInScope, requireWholeModel } from "../accounts/scope.ts";
import { type Action, logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, asJson, type Database, fromNow, rows, type Transaction, transact } from "../database.ts";
import { addModelRecord } from "../records/outbox.ts";
import { onceRecorded } from "../records/writing.ts";
import { anyVersion, requireAnyModel, requireModel, requireVersion } from "./lookup.ts";

function inUse(ref: string, reason: string): WarmstartError {
  return new WarmstartError(
    "in_use",
    `${ref} cannot be deleted: ${reason}.`,
    "Deploy something else there, or delete the endpoint.",
  );
}

export function liveVersions(db: Database, model: ModelRow): Promise<VersionRow[]> {
  return db
    .select()
    .from(versions)
    .where(and(eq(versions.modelId, model.id), isNull(versions.deleteAt)));
}

/** Hides versions, and takes their tags with them. Their blobs stay until `delete_after` has passed. */
export async function retireVersions(
  ctx: Context,
  tx: Transaction,
  model: ModelRow,
  ids: string[],
): Promise<ModelChange> {
  const chosen = arrayOf(ids, "uuid");
  const retired = await tx
    .update(versions)
    .set({
      deleteAt: fromNow(ctx.configuration.policy.deleteAfterMs),
      deletedTags: sql`(select coalesce(jsonb_agg(name order by name), '[]') from tags where version_id = versions.id)`,
    })
    .where(sql`id = any(${chosen})`)
    .returning();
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

async function audited(tx: Transaction, caller: Caller, action: Action, change: ModelChange): Promise<ModelChange> {
  await logChange(tx, caller, action, change.model, { versions: change.versions, tags: change.tags });
  return change;
}

export async function deleteModel(
  ctx: Context,
  caller: Caller,
  { model: name, tag, version }: ModelSubject,
): Promise<ModelChange> {
  const { accountId } = caller;
  if (tag === undefined) requireWholeModel(caller, name, "delete versions");
  else requireTagInScope(caller, name, tag);
  const change = await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const model = await requireModel(tx, accountId, name);
    const needs = await needsOf(tx, model);
    if (tag !== undefined) {
      const { hash } = (await requireVersion(tx, accountId, { model: name, tag })).version;
      const reason = needs.tags.get(tag);
      if (reason) throw inUse(`${name}:${tag}`, reason);
      await tx.delete(tags).where(and(eq(tags.modelId, model.id), eq(tags.name, tag)));
      await addModelRecord(ctx, tx, model, { tags: [tag] });
      await logChange(tx, caller, "tag.delete", `${name}:${tag}`, { version: hash });
      return { model: name, versions: [], tags: [tag] };
    }
    checkIsUnprotected(model, "none of its versions can be deleted");
    const doomed =
      version === undefined
        ? await liveVersions(tx, model)
        : [(await requireVersion(tx, accountId, { model: name, version })).version];
    for (const { hash } of doomed) {
      const reason = needs.versions.get(hash);
      if (reason) throw inUse(`${name}@${shortVersion(hash)}`, reason);
    }
    const retired = await retireVersions(
      ctx,
      tx,
      model,
      doomed.map(({ id }) => id),
    );
    return audited(tx, caller, "version.delete", retired);
  });
  return onceRecorded(ctx, accountId, change);
}

/** Restores the version named or else the last deletion (of that tag, if one is named), with the tags that are still free. */
export async function restoreModel(
  ctx: Context,
  caller: Caller,
  { model: name, tag, version }: ModelSubject,
): Promise<ModelChange> {
  const { accountId } = caller;
  requireWholeModel(caller, name, "restore versions");
  const change = await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const model = await requireAnyModel(tx, accountId, name);
    const named = and(
      version === undefined ? undefined : eq(versions.id, (await anyVersion(tx, model, version)).id),
      tag === undefined ? undefined : sql`deleted_tags @> ${asJson([tag])}`,
    );
    const restorable = and(eq(versions.modelId, model.id), gt(versions.deleteAt, sql`now()`), named);
    const last = sql`delete_at = (select max(delete_at) from versions where ${restorable})`;
    const found = await tx.select().from(versions).where(and(restorable, last));
    if (found.length === 0) {
      const hint = `A version can be restored only until delete_after has passed. See: warmstart model list ${name} --deleted`;
      throw new WarmstartError("not_found", `The model "${name}" has no such deleted version to restore.`, hint);
    }
    await tx
      .update(versions)
      .set({ deleteAt: null, deletedTags: [], restoredAt: sql`now()` })
      .where(and(restorable, last));
    const wanted = found.flatMap(({ id, deletedTags, createdAt }) =>
      deletedTags.map((each) => ({ modelId: model.id, name: each, versionId: id, movedAt: createdAt })),
    );
    const restored = wanted.length > 0 ? await tx.insert(tags).values(wanted).onConflictDoNothing().returning() : [];
    const touched = { versions: found.map(({ hash }) => hash), tags: restored.map((each) => each.name) };
    await addModelRecord(ctx, tx, model, touched);
    return audited(tx, caller, "version.restore", { model: name, ...touched });
  });
  return onceRecorded(ctx, accountId, change);
}

/** Why each of a model's tags and versions that endpoints need cannot be deleted. */
export interface Needs {
  tags: Map<string, string>;
  /** By the version's hash. */
  versions: Map<string, string>;
}

export async function needsOf(db: Database, model: ModelRow): Promise<Needs> {
  const needs: Needs = { tags: new Map(), versions: new Map() };
  const held = await rows<{ hash: string; id: string; state: string; name: string; expiresInS: number | null }>(
    db,
    sql`
      select v.hash, r.id, r.state, e.name, ceil(extract(epoch from r.expires_at - now()))::int as "expiresInS"
      from versions v join release_versions held on held.version_id = v.id
      join releases r on r.id = held.release_id and ${IS_READABLE} join endpoints e on e.id = r.endpoint_id
      where v.model_id = ${model.id} order by r.expires_at nulls last, r.state = 'live'`,
  );
  for (const { hash, id, state, name, expiresInS } of held) {
    const until =
      expiresInS === null ? "" : `, which slow pulls may read for another ${Math.ceil(expiresInS / 60)} min`;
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
