// Gives an account's keys the state that their records hold.

import { randomBytes } from "node:crypto";
import { eq, sql } from "drizzle-orm";
import { groupBy } from "../../../protocol/batches.ts";
import { counted } from "../../../protocol/quantities.ts";
import { keys } from "../../../schema/keys.ts";
import { seal } from "../accounts/sealing.ts";
import { upsert } from "../database.ts";
import { endpointIdsOf } from "./endpoints.ts";
import { type Replay, replaySealed, reseal, valuesFor } from "./replay.ts";

/** The database may know of an end that no record does. */
const SOONER_ENDS = {
  revokedAt: sql`least(keys.revoked_at, excluded.revoked_at)`,
  expiresAt: sql`least(keys.expires_at, excluded.expires_at)`,
};

export async function recoverKeys(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  await replaySealed(replay, async (tx) => {
    const known = groupBy(await tx.select().from(keys).where(eq(keys.accountId, accountId)), ({ id }) => id);
    const endpointIds = await endpointIdsOf(tx, accountId);
    let unpaired = 0;
    for (const { row, isNew } of state.keys.values()) {
      const [was] = known.get(row.id) ?? [];
      if ((was && !isNew) || (row.endpointId && !endpointIds.has(row.endpointId))) continue;
      // A key's S3 secret never changes, so the database's is as good.
      let sealedSecret = was?.sealedSecret ?? (await reseal(ctx, tx, row.accessKeyId, row.sealedSecret));
      if (!sealedSecret && !row.revokedAt) unpaired++;
      sealedSecret ??= await seal(ctx, tx, row.accessKeyId, randomBytes(20).toString("hex"));
      const values = valuesFor(keys, { ...row, accountId, sealedSecret });
      await upsert(tx, keys, keys.id, { values, set: { ...values, ...SOONER_ENDS } });
      report.keys++;
    }
    const message = `Another WARMSTART_SECRET sealed the S3 pairs of ${counted(unpaired, "key")}, so only the bearer keys work. If you have that secret, recover with it into a new database.`;
    if (unpaired > 0) report.findings.push({ level: "warning", message });
  });
}
