// Changing WARMSTART_SECRET. The database names the secret that seals it, and a process may hold two.

import { randomBytes } from "node:crypto";
import { and, eq, isNotNull, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import type { SecretRotation } from "../../../protocol/wire/upkeep.ts";
import { accounts, settings } from "../../../schema/accounts.ts";
import { keys } from "../../../schema/keys.ts";
import { uploads } from "../../../schema/uploads.ts";
import { volumes } from "../../../schema/volumes.ts";
import type { Secrets } from "../accounts/sealing.ts";
import { FINGERPRINT, fingerprintOf, LOST_CREDENTIAL, openWith, sealWith, unseal } from "../accounts/sealing.ts";
import { logChange } from "../audit/log.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import type { Database, Transaction } from "../database.ts";
import { transact } from "../database.ts";
import { withoutRecords } from "../records/changes.ts";
import { ANSWER_WAITS_MS, awaitRecords } from "../records/writing.ts";

/** A sealed value, with the means to replace it unless it has changed meanwhile. */
interface Sealed {
  owner: string;
  sealed: string;
  /** What takes its place if it cannot be opened. */
  substitute: string;
  replace(sealed: string): PromiseLike<unknown>;
}

async function allSealed(db: Database): Promise<Sealed[]> {
  const ofKeys = await db.select().from(keys);
  const ofVolumes = await db.select().from(volumes).where(isNotNull(volumes.sealedSecret));
  const ofImports = await db.select().from(uploads).where(sql`result is null and hub->>'sealedToken' <> ''`);
  return [
    ...ofKeys.map(
      ({ id, accessKeyId, sealedSecret: sealed }): Sealed => ({
        owner: accessKeyId,
        sealed,
        substitute: randomBytes(20).toString("hex"),
        replace: (sealedSecret) => db.update(keys).set({ sealedSecret }).where(eq(keys.id, id)),
      }),
    ),
    ...ofVolumes.map(
      ({ id, sealedSecret: sealed }): Sealed => ({
        owner: id,
        sealed: String(sealed),
        substitute: LOST_CREDENTIAL,
        replace: (sealedSecret) =>
          db
            .update(volumes)
            .set({ sealedSecret })
            .where(and(eq(volumes.id, id), eq(volumes.sealedSecret, String(sealed)))),
      }),
    ),
    ...ofImports.map(
      ({ id, hub }): Sealed => ({
        owner: id,
        sealed: String(hub?.sealedToken),
        substitute: LOST_CREDENTIAL,
        replace: (token) =>
          db
            .update(uploads)
            .set({ hub: sql`jsonb_set(hub, '{sealedToken}', to_jsonb(${token}::text))` })
            .where(eq(uploads.id, id)),
      }),
    ),
  ];
}

/**
 * Seals every stored credential with this process's secret, and makes that the database's. Sealing holds the same
 * row until its value has committed, so none is left under the old one. Gives how many it sealed again.
 */
async function sealAgain(secrets: Secrets, tx: Transaction, ifUnreadable: "refuse" | "replace"): Promise<number> {
  await tx
    .update(settings)
    .set({ value: fingerprintOf(secrets.secret) })
    .where(eq(settings.name, FINGERPRINT));
  const stale = (await allSealed(tx)).filter(
    ({ owner, sealed }) => openWith(secrets.secret, owner, sealed) === undefined,
  );
  for (const { owner, sealed, substitute, replace } of stale)
    await replace(
      sealWith(secrets.secret, owner, ifUnreadable === "replace" ? substitute : unseal(secrets, owner, sealed)),
    );
  return stale.length;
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
  return db.transaction((tx) => withoutRecords(tx, () => sealAgain({ secret }, tx, "replace")));
}
