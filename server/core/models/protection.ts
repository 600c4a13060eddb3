import { eq } from "drizzle-orm";
import { checkModelName } from "../../../protocol/names.ts";
import type { Protection } from "../../../protocol/wire/models.ts";
import { models } from "../../../schema/models.ts";
import { accountMeant, lockAccount } from "../accounts/accounts.ts";
import { requireWholeModel } from "../accounts/scope.ts";
import { logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { transact } from "../database.ts";
import { addModelRecord } from "../records/outbox.ts";
import { onceRecorded } from "../records/writing.ts";
import { requireAnyModel, requireModel } from "./lookup.ts";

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
