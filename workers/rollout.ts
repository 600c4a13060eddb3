import { eq } from "drizzle-orm";
import { endpoints } from "../schema/endpoints.ts";
import { attachedVolumes, currentReleases } from "../server/core/accounts/endpoints.ts";
import { isWarm, switchIfWarm } from "../server/core/endpoints/switching.ts";
import { endWarmUp } from "../server/core/endpoints/warm-up.ts";
import { type Warming, warmingOf } from "../server/core/endpoints/warming.ts";
import { enqueue, type Subjects } from "../server/core/jobs/queue.ts";
import { waitForRoom } from "./room.ts";
import { AT_ONCE, lookAgain, type Outcome, type Step } from "./runner/step.ts";

/** Has fills made for all that an endpoint keeps warm, and switches to its warming release once that is everywhere. */
export async function rollout(step: Step<Subjects["rollout"]>): Promise<Outcome> {
  const { ctx } = step;
  const { db } = ctx;
  const [endpoint] = await db.select().from(endpoints).where(eq(endpoints.id, step.subject.endpointId));
  if (!endpoint) return "done";
  const { live, warming } = await currentReleases(db, endpoint.id);
  if (warming && (await isWarm(db, warming))) {
    await step.commit((tx) => switchIfWarm(ctx, tx, endpoint));
    return AT_ONCE;
  }
  if (!warming && (!live || (await isWarm(db, live)))) {
    if (endpoint.warmUp) await step.commit((tx) => endWarmUp(ctx, tx, endpoint));
    return "done";
  }

  const states: (Warming & { volumeId: string; isNext: boolean })[] = [];
  for (const volume of await attachedVolumes(db, endpoint.id))
    for (const release of [warming ?? [], live ?? []].flat())
      states.push({
        ...(await warmingOf(db, release, volume)),
        volumeId: volume.id,
        isNext: release === (warming ?? live),
      });
  const fills = states.flatMap((state) => state.fills);
  if (fills.length > 0) {
    await step.commit((tx) => enqueue(tx, fills));
    return AT_ONCE;
  }
  // What holds up the outgoing release must not hold up the switch away from it.
  const next = states.filter(({ isNext }) => isNext);
  const held = next.flatMap(({ volumeId, heldAt }) => (heldAt ? [{ volumeId, stamp: heldAt }] : []));
  if (held.length > 0) return waitForRoom(step, endpoint, held);
  const awaited = next.find((state) => state.awaited)?.awaited;
  return awaited ? { after: awaited } : lookAgain(step);
}
