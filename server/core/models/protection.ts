import { eq, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkModelName } from "../../../protocol/names.ts";
import type { Protection } from "../../../protocol/wire/models.ts";
import { type ModelRow, models } from "../../../schema/models.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { accountMeant, lockAccount } from "../accounts/accounts.ts";
import { requireWholeModel } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, rows, transact } from "../database.ts";
import { addModelRecord } from "../records/outbox.ts";
import { onceRecorded } from "../records/writing.ts";
import { isObjectIn } from "../volumes/overlap.ts";
import { requireAnyModel, requireModel } from "./lookup.ts";

export function checkIsUnprotected(
  { name, isProtected }: Pick<ModelRow, "name" | "isProtected">,
  refused: string,
): void {
  if (!isProtected) return;
  const hint = `The operator can lift that: warmstart model unprotect ${name}`;
  throw new WarmstartError("forbidden", `The model "${name}" is protected, so ${refused}.`, hint);
}

/** Refuses a change to objects in a user's bucket that are the home copies of a protected model. */
export async function checkObjectsAreUnprotected(db: Database, volume: VolumeRow, paths: string[]): Promise<void> {
  const [held] = await rows<{ name: string; path: string }>(
    db,
    sql`
      select m.name, copies.object->>'path' as path from copies
      join version_files f on f.blob_id = copies.blob_id join versions v on v.id = f.version_id
      join models m on m.id = v.model_id and m.home_id = copies.volume_id and m.is_protected
      where ${await isObjectIn(db, volume, { paths })} and copies.state = 'ready'
      limit 1`,
  );
  if (held)
    checkIsUnprotected(
      { name: held.name, isProtected: true },
      `its file ${JSON.stringify(held.path)} cannot be changed or deleted`,
    );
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
  await transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    const model = await (isProtected ? requireModel : requireAnyModel)(tx, accountId, name);
    if (model.isProtected === isProtected) return;
    await tx.update(models).set({ isProtected }).where(eq(models.id, model.id));
    await logChange(tx, { ...caller, accountId }, isProtected ? "model.protect" : "model.unprotect", name);
    await addModelRecord(ctx, tx, model);
  });
  return onceRecorded(ctx, accountId, { model: name, protected: isProtected });
}
