// Changing WARMSTART_SECRET. The database names the secret that seals it, and a process may hold two.

import { randomBytes } from "node:crypto";
import { eq, type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { WarmstartError } from "../../../protocol/errors.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import type { SecretRotation } from "../../../protocol/wire/upkeep.ts";
import { accounts, settings } from "../../../schema/accounts.ts";
import { webhooks } from "../../../schema/events.ts";
import { keys } from "../../../schema/keys.ts";
import { uploads } from "../../../schema/uploads.ts";
import { volumes } from "../../../schema/volumes.ts";
import {
  FINGERPRINT,
  fingerprintOf,
  LOST_CREDENTIAL,
  openWith,
  type Secrets,
  sealWith,
  unseal,
} from "../accounts/sealing.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, rows, type Transaction, transact } from "../database.ts";
import { withoutRecords } from "../records/changes.ts";
import { ANSWER_WAITS_MS, awaitRecords } from "../records/writing.ts";
import { renewStandby } from "../standby/changes.ts";

/** A place in the database that holds sealed credentials. */
interface SealedField {
  table: PgTable;
  owner: SQL;
  /** Null in a row that has none. */
  sealed: SQL;
  assign(sealed: string): SQL;
  /** What takes the place of a credential that cannot be opened. Left out, it is marked as lost. */
  substitute?(): string;
}

const IN_COLUMN = { sealed: sql`sealed_secret`, assign: (sealed: string): SQL => sql`sealed_secret = ${sealed}` };

const SEALED_FIELDS: SealedField[] = [
  { table: keys, owner: sql`access_key_id`, ...IN_COLUMN, substitute: () => randomBytes(20).toString("hex") },
  { table: volumes, owner: sql`id`, ...IN_COLUMN },
  { table: webhooks, owner: sql`id`, ...IN_COLUMN },
  {
    table: uploads,
    owner: sql`id`,
    sealed: sql`case when result is null then nullif(hub->>'sealedToken', '') end`,
    assign: (sealed) => sql`hub = jsonb_set(hub, '{sealedToken}', to_jsonb(${sealed}::text))`,
  },
];

/**
 * Seals every stored credential with this process's secret, and makes that the database's. `seal` locks the same
 * setting until its value has committed, so none is left under the old one. Gives how many it sealed again.
 */
async function sealAgain(secrets: Secrets, tx: Transaction, ifUnreadable: "refuse" | "replace"): Promise<number> {
  await tx
    .update(settings)
    .set({ value: fingerprintOf(secrets.secret) })
    .where(eq(settings.name, FINGERPRINT));
  let count = 0;
  for (const { table, assign, substitute, ...field } of SEALED_FIELDS) {
    const all = sql`select ${field.owner} as owner, ${field.sealed} as sealed from ${table} where ${field.sealed} is not null`;
    for (const { owner, sealed } of await rows<{ owner: string; sealed: string }>(tx, all)) {
      if (openWith(secrets.secret, owner, sealed) !== undefined) continue;
      const text = ifUnreadable === "replace" ? (substitute?.() ?? LOST_CREDENTIAL) : unseal(secrets, owner, sealed);
      // A value that has changed since it was read is left alone.
      await tx.execute(sql`
        update ${table} set ${assign(sealWith(secrets.secret, owner, text))}
        where ${field.owner} = ${owner} and ${field.sealed} = ${sealed}`);
      count++;
    }
  }
  return count;
}

/** What it seals again is recorded again, so that a recovery needs only the new secret. */
export async function rotateSecret(ctx: Context, caller: Caller): Promise<SecretRotation> {
  if (ctx.oldSecret === undefined) {
    const hint =
      "Start every process with the new secret as WARMSTART_SECRET, and the one so far as WARMSTART_OLD_SECRET.";
    throw new WarmstartError("conflict", "The service has only one secret, so there is none to change to.", hint);
  }
  const rotation = await transact(ctx, async (tx) => {
    const sealed = await sealAgain(ctx, tx, "refuse");
    await renewStandby(tx);
    await logChange(tx, caller, "secret.rotate", "WARMSTART_SECRET", { sealed });
    return { sealed };
  });
  const recordEach = async (): Promise<void> => {
    for (const { id } of await ctx.db.select().from(accounts)) await awaitRecords(ctx, id);
  };
  await waitAtMost(ANSWER_WAITS_MS, recordEach());
  return rotation;
}

/** For a secret that is gone for good. What it sealed is gone with it; bearer keys and all content stay. */
export function replaceLostSecret(db: Database, secret: string): Promise<number> {
  // The database may be an old backup, whose rows must not pass for the latest.
  return db.transaction(async (tx) => {
    await renewStandby(tx);
    return withoutRecords(tx, () => sealAgain({ secret }, tx, "replace"));
  });
}
