// Gives an account the webhooks that its records hold. Events and deliveries have no records.

import { eq } from "drizzle-orm";
import { webhooks } from "../../../schema/events.ts";
import { LOST_CREDENTIAL, seal } from "../accounts/sealing.ts";
import { removeWebhook } from "../events/webhooks.ts";
import { type Replay, replaySealed, reseal, valuesFor } from "./replay.ts";

export async function recoverWebhooks(replay: Replay): Promise<void> {
  const { ctx, accountId, state, report } = replay;
  if (state.webhooks.size === 0) return;
  await replaySealed(replay, async (tx) => {
    const known = await tx.select().from(webhooks).where(eq(webhooks.accountId, accountId));
    for (const { row } of state.webhooks.values()) {
      // A webhook never changes, except by being deleted.
      const was = known.find(({ id }) => id === row.id);
      if (was?.sealedSecret && row.sealedSecret === null) await removeWebhook(tx, was);
      if (was || row.sealedSecret === null) continue;
      const opened = await reseal(ctx, tx, row.id, row.sealedSecret);
      const sealedSecret = opened ?? (await seal(ctx, tx, row.id, LOST_CREDENTIAL));
      await tx.insert(webhooks).values(valuesFor(webhooks, { ...row, accountId, sealedSecret }));
      const message = `Another WARMSTART_SECRET sealed the webhook ${row.id}, to ${row.origin}. Delete it, and add it again.`;
      if (!opened) report.findings.push({ level: "warning", message });
    }
  });
}
