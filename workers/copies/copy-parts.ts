import { and, eq } from "drizzle-orm";
import { partOf, partSize } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { copies } from "../../schema/blobs.ts";
import { type Placed, submitForCheck } from "../../server/core/copies/copies.ts";
import { copyPartWithinStore, findPartSources, openUpload } from "../../server/core/copies/parts.ts";
import { type Step, withinBudget } from "../runner/step.ts";
import { partSender } from "./send-part.ts";

const PROGRESS_EVERY_MS = 500;

/** Goes on writing a copy for one step. True once all its parts are in the store, and the check has it. */
export async function copyParts(step: Step<unknown>, placed: Placed): Promise<boolean> {
  const { ctx, budget } = step;
  const { copy, volume } = placed;
  const open = await openUpload(ctx, placed);
  if (!open) return false;
  const { upload, missing } = open;
  const donors = await findPartSources(ctx, placed, missing);
  const send = await partSender(ctx, placed, upload);

  const noteWritten = progressOf(step, placed, missing);
  const copied = await withinBudget(step, budget.copying, missing, partSize(copy.size), async (part) => {
    const donor = donors.get(part);
    if (!donor || !(await copyPartWithinStore(ctx, placed, upload, part, donor))) await send(part);
    await noteWritten(part);
  });
  if (copied < missing.length) return false;
  await step.commit((tx) => submitForCheck(tx, volume, [copy.id]));
  return true;
}

/** Gives the function that counts each written part, and now and then records the total for progress bars. */
export function progressOf(
  { ctx, commit }: Step<unknown>,
  { copy }: Placed,
  missing: number[],
): (part: number) => Promise<void> {
  let writtenBytes = copy.size - sum(missing, (part) => partOf(copy.size, part).length);
  let notedAt = ctx.now();
  return async (part) => {
    writtenBytes += partOf(copy.size, part).length;
    if (ctx.now() - notedAt < PROGRESS_EVERY_MS) return;
    notedAt = ctx.now();
    await commit((tx) =>
      tx
        .update(copies)
        .set({ writtenBytes })
        .where(and(eq(copies.id, copy.id), eq(copies.state, "writing"))),
    );
  };
}
