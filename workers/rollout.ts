import { jobsForMissingForms } from "../server/core/copies/compact-demand.ts";
import { advanceRollout } from "../server/core/endpoints/rollout-steps.ts";
import { nudge, type Subjects } from "../server/core/jobs/queue.ts";
import { ROOM_POLL_MS, roomStamp } from "../server/core/volumes/demand.ts";
import { AT_ONCE, lookAgain, type Outcome, type Step } from "./runner/step.ts";

/** After this the waiting rollouts look for themselves, in case they can go on for a reason that no stamp shows. */
const LONGEST_WAIT_MS = 10 * 60_000;

/** Has fills made for all that an endpoint keeps warm, and switches to its warming release once that is everywhere. */
export async function rollout(step: Step<Subjects["rollout"]>): Promise<Outcome> {
  const next = await advanceRollout(step);
  // After the fills, which go first. A step that has moved is followed by another at once.
  if (next !== "moved") await askForForms(step);
  if (next === "idle") return lookAgain(step);
  return next === "moved" ? AT_ONCE : next;
}

async function askForForms({ ctx, subject, commit }: Step<Subjects["rollout"]>): Promise<void> {
  const missing = await jobsForMissingForms(ctx.db, subject.endpointId);
  if (missing.length > 0) await commit((tx) => nudge(tx, missing));
}

/** Rollouts and fills that lack room wait for this job, which ends when the room on one of its volumes has changed. */
export async function room({ ctx, subject, ageMs }: Step<Subjects["room"]>): Promise<Outcome> {
  for (const { volumeId, stamp } of subject.volumes) if ((await roomStamp(ctx.db, volumeId)) !== stamp) return "done";
  return ageMs > LONGEST_WAIT_MS ? "done" : { againInMs: ROOM_POLL_MS };
}
