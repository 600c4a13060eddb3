// Gives a model another name. Endpoints, releases, scopes and publishes hold it as text, so they change with it.
// Readers go on finding it by the old name, as `visibility.ts` has it.

import { and, eq, type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { nameMatcher } from "../../../protocol/globs.ts";
import { checkModelName } from "../../../protocol/names.ts";
import type { ModelRename } from "../../../protocol/wire/models.ts";
import { endpoints } from "../../../schema/endpoints.ts";
import { keys } from "../../../schema/keys.ts";
import { type ModelRow, models } from "../../../schema/models.ts";
import { requireEndpointInScope, requireWholeModel } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { arrayOf, asJson, fromNow, rows, type Transaction } from "../database.ts";
import { emit } from "../events/emit.ts";
import { addModelRecord } from "../records/outbox.ts";
import { outdate } from "../standby/objects.ts";
import { changeModel } from "./changes.ts";
import { checkNameIsFree, requireModel } from "./lookup.ts";

/** A publish that has been silent for this long is not about to commit, so its target can be changed under it. */
const IDLE_PUBLISH_MS = 10 * 60_000;

export function renameModel(ctx: Context, caller: Caller, from: string, to: string): Promise<ModelRename> {
  for (const name of [from, to]) requireWholeModel(caller, checkModelName(name), "change the name");
  return changeModel(ctx, caller.accountId, async (tx) => {
    const model = await requireModel(tx, caller.accountId, from);
    if (from === to) return { model: to, from, endpoints: [], keys: [] };
    if (model.isProtected && caller.role !== "operator")
      throw new WarmstartError("forbidden", `The model "${from}" is protected, so only the operator can rename it.`);
    await checkNameIsFree(tx, caller.accountId, to, model);
    await movePublishes(tx, model, to);
    const touched = [
      ...new Set([...(await moveAllowances(tx, model, to)), ...(await applyRename(ctx, tx, model, to))]),
    ].sort();
    for (const name of touched) requireEndpointInScope(caller, name);
    const renamed = { model: to, from, endpoints: touched, keys: await moveScopes(tx, model, to) };
    await addModelRecord(ctx, tx, model, { renamedFrom: from });
    await emit(ctx, tx, model.accountId, { type: "model.renamed", data: { model: to, previous: from } });
    await logChange(tx, caller, "model.rename", to, { from });
    return renamed;
  });
}

/** Renames the model, its mounts and its standby. Gives the endpoints that have or had it. Needs the account's lock. */
export async function applyRename(ctx: Context, tx: Transaction, model: ModelRow, to: string): Promise<string[]> {
  const { id, accountId, name: from } = model;
  const formerNames = [...model.formerNames.filter((name) => name !== to), from];
  await tx.update(models).set({ name: to, formerNames }).where(eq(models.id, id));
  const hasIt = asJson([{ model: from }]);
  const renamed = sql`jsonb_strip_nulls(mount || jsonb_build_object(
    'model', ${to}::text, 'knownAs', nullif(coalesce(mount->>'knownAs', ${from}), ${to})))`;
  const renamedIn = (list: SQL): SQL => sql`(
    select jsonb_agg(case when mount->>'model' = ${from} then ${renamed} else mount end order by place)
    from jsonb_array_elements(${list}) with ordinality listed(mount, place))`;
  const mounting = await rows<{ name: string }>(
    tx,
    sql`
    update endpoints set mounts = ${renamedIn(sql`mounts`)} where account_id = ${accountId} and mounts @> ${hasIt} returning name`,
  );
  const serving = await rows<{ name: string }>(
    tx,
    sql`
    update releases r set models = ${renamedIn(sql`r.models`)} from endpoints e
    where e.id = r.endpoint_id and e.account_id = ${accountId} and r.models @> ${hasIt} returning e.name`,
  );
  // The standby finds a version by its model's name, so each is written anew.
  const ended = await rows<{ subject: string }>(
    tx,
    sql`
    delete from standby_versions where version_id in (select id from versions where model_id = ${id}) returning subject`,
  );
  const subjects = ended.map(({ subject }) => subject);
  await outdate(ctx, tx, sql`subject = any(${arrayOf(subjects, "text")})`);
  await tx.execute(sql`
    select list_unrecorded(${accountId}::uuid, 'standby', id, array[''], false, false)
    from versions where model_id = ${id} and exists (select from release_versions where version_id = versions.id)`);
  return [...mounting, ...serving].map(({ name }) => name);
}

async function movePublishes(tx: Transaction, { accountId, name: from }: ModelRow, to: string): Promise<void> {
  const isOpen = sql`account_id = ${accountId} and result is null`;
  const [active] = await rows<{ id: string; model: string }>(
    tx,
    sql`
    select id, target->>'model' as model from uploads
    where ${isOpen} and target->>'model' in (${from}, ${to}) and touched_at > ${fromNow(-IDLE_PUBLISH_MS)} limit 1`,
  );
  if (active) {
    const hint = `Rename it once that has ended, or has been silent for ${IDLE_PUBLISH_MS / 60_000} minutes.`;
    throw new WarmstartError("in_use", `A publish to "${active.model}" is under way (${active.id}).`, hint);
  }
  await tx.execute(
    sql`update uploads set target = target || ${asJson({ model: to })} where ${isOpen} and target->>'model' = ${from}`,
  );
}

/**
 * Globs that have the model under its new name as they did under its old one. Nothing if these do already. The old name
 * is never left spelt out, or it would open whichever model takes it next.
 */
function globsAfter(globs: string[], from: string, to: string, owner: string): string[] | undefined {
  const matches = nameMatcher(globs);
  if (matches(to) && !matches(from)) {
    const message = `As "${to}", the model would be open to ${owner}, which has ${globs.join(", ")} and so not "${from}".`;
    throw new WarmstartError("conflict", message, "Choose another name, or change that first.");
  }
  const kept = globs.filter((glob) => glob !== from);
  if (matches(from) && !matches(to)) return [...kept, to];
  return kept.length < globs.length ? kept : undefined;
}

async function moveAllowances(tx: Transaction, { accountId, name: from }: ModelRow, to: string): Promise<string[]> {
  const changed: string[] = [];
  for (const endpoint of await tx
    .select()
    .from(endpoints)
    .where(and(eq(endpoints.accountId, accountId), sql`allow <> '[]'`))) {
    const allow = globsAfter(endpoint.allow, from, to, `the workers of the endpoint "${endpoint.name}"`);
    if (!allow) continue;
    await tx.update(endpoints).set({ allow }).where(eq(endpoints.id, endpoint.id));
    changed.push(endpoint.name);
  }
  return changed;
}

async function moveScopes(tx: Transaction, { accountId, name: from }: ModelRow, to: string): Promise<string[]> {
  const changed: string[] = [];
  const isWorking = sql`scope is not null and revoked_at is null and coalesce(expires_at > now(), true)`;
  for (const { id, name, scope } of await tx
    .select()
    .from(keys)
    .where(and(eq(keys.accountId, accountId), isWorking))) {
    const globs = scope && globsAfter(scope.models, from, to, `the key "${name}"`);
    if (!scope || !globs) continue;
    await tx
      .update(keys)
      .set({ scope: { ...scope, models: globs } })
      .where(eq(keys.id, id));
    changed.push(name);
  }
  return changed;
}
