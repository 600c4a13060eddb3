import { eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { checkName } from "../../../protocol/names.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { Account } from "../../../protocol/wire/accounts.ts";
import { accounts } from "../../../schema/accounts.ts";
import { volumes } from "../../../schema/volumes.ts";
import { logChange } from "../audit/log.ts";
import { type Caller, requireRole } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, type Transaction, transact } from "../database.ts";
import { awaitRecords } from "../records/writing.ts";

export const DEFAULT_ACCOUNT = "default";
export const GLOBAL_VOLUME = "global";

/** Adds an account with its global volume. False if it is there already. */
export async function addAccount(ctx: Context, tx: Transaction, name: string): Promise<boolean> {
  const [account] = await tx.insert(accounts).values({ name }).onConflictDoNothing().returning();
  if (!account) return false;
  const store = ctx.configuration.globalStore;
  await tx.insert(volumes).values({ accountId: account.id, name: GLOBAL_VOLUME, kind: "global", store });
  return true;
}

export async function createAccount(ctx: Context, caller: Caller, { name }: Account): Promise<Account> {
  checkName(name, "account");
  const id = await transact(ctx, async (tx) => {
    if (!(await addAccount(ctx, tx, name)))
      throw new WarmstartError("conflict", `The account "${name}" exists already.`);
    const accountId = await requireAccountId(tx, name);
    await logChange(tx, { ...caller, accountId }, "account.create", name);
    return accountId;
  });
  await awaitRecords(ctx, id);
  return { name };
}

export async function requireAccountId(db: Database, name: string): Promise<string> {
  const [account] = await db.select().from(accounts).where(eq(accounts.name, name));
  if (account) return account.id;
  const names = (await db.select().from(accounts)).map((other) => other.name);
  throw new WarmstartError("not_found", `There is no account "${name}".`, suggest(name, names, "accounts"));
}

/** The caller's own account, unless the operator names another. */
export async function accountMeant(db: Database, caller: Caller, name = caller.account): Promise<string> {
  if (name === caller.account) return caller.accountId;
  requireRole(caller, "operator");
  return requireAccountId(db, name);
}

/**
 * Locks the account for a change to its models, tags, endpoints or releases. Such changes are rare and each can
 * touch all four, so one lock is simpler than many. Resolves and transfers never wait for it.
 */
export async function lockAccount(tx: Transaction, accountId: string): Promise<void> {
  await tx.select({ id: accounts.id }).from(accounts).where(eq(accounts.id, accountId)).for("no key update");
}
