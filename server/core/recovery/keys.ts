// Gives an account's keys the state that their records hold, and says how a recorded credential comes back.

import { randomBytes } from "node:crypto";
import { eq, sql } from "drizzle-orm";
import { counted } from "../../../protocol/quantities.ts";
import { endpoints } from "../../../schema/endpoints.ts";
import { keys } from "../../../schema/keys.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { openWith, seal, secretsOf } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { withoutRecords } from "../records/changes.ts";
import { replacing, valuesFor } from "./state.ts";
import type { Replay } from "./versions.ts";

/** The database may know of an end that no record does. */
const SOONER_ENDS = {
  revokedAt: sql`least(keys.revoked_at, excluded.revoked_at)`,
  expiresAt: sql`least(keys.expires_at, excluded.expires_at)`,
};

/** A recorded credential, sealed for this database. Nothing if the secret that sealed it is not at hand. */
export async function reseal(
  ctx: Context,
  tx: Transaction,
  owner: string,
  sealed: string,
): Promise<string | undefined> {
  const text = secretsOf(ctx)
    .map((secret) => openWith(secret, owner, sealed))
    .find((each) => each !== undefined);
  return text === undefined ? undefined : seal(ctx, tx, owner, text);
}

/** Replays rows that hold credentials. In a rotation they are recorded again, since only the old secret may open them. */
export function replaySealed<T>({ ctx, accountId }: Replay, work: (tx: Transaction) => Promise<T>): Promise<T> {
  return transact(ctx, async (tx) => {
    await lockAccount(tx, accountId);
    return ctx.oldSecret === undefined ? withoutRecords(tx, () => work(tx)) : work(tx);
  });
}

export async function recoverKeys(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  if (replay.isBesideService) return;
  const { count, unpaired } = await replaySealed(replay, async (tx) => {
    const known = new Map(
      (await tx.select().from(keys).where(eq(keys.accountId, accountId))).map((key) => [key.id, key]),
    );
    const deployed = await tx.select({ id: endpoints.id }).from(endpoints).where(eq(endpoints.accountId, accountId));
    const endpointIds = new Set(deployed.map(({ id }) => id));
    const outcome = { count: 0, unpaired: 0 };
    for (const { row, isNews } of state.keys.values()) {
      if ((!isNews && known.has(row.id)) || (row.endpointId && !endpointIds.has(row.endpointId))) continue;
      // A key's S3 secret never changes, so the database's is as good.
      let sealedSecret = known.get(row.id)?.sealedSecret ?? (await reseal(ctx, tx, row.accessKeyId, row.sealedSecret));
      if (!sealedSecret && !row.revokedAt) outcome.unpaired++;
      sealedSecret ??= await seal(ctx, tx, row.accessKeyId, randomBytes(20).toString("hex"));
      await tx
        .insert(keys)
        .values(valuesFor(keys, { ...row, accountId, sealedSecret }))
        .onConflictDoUpdate({ target: keys.id, set: { ...replacing(keys), ...SOONER_ENDS } });
      outcome.count++;
    }
    return outcome;
  });
  report.keys += count;
  if (unpaired > 0)
    report.findings.push({
      level: "warning",
      message: `Another WARMSTART_SECRET sealed the S3 pairs of ${counted(unpaired, "key")}, so only the bearer keys work. If you have that secret, recover with it into a new database.`,
    });
}
