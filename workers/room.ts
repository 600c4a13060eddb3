import { sha256Hex } from "../protocol/checksums.ts";
import { fromNow } from "../server/core/database.ts";
import { enqueue, newJob, type Subjects } from "../server/core/jobs/queue.ts";
import { roomStamp } from "../server/core/volumes/demand.ts";
import type { Outcome, Step } from "./runner/step.ts";

const LOOK_EVERY_MS = 1000;
/** The rollouts then look for themselves, in case they can go on for a reason that no stamp shows. */
const LONGEST_MS = 10 * 60_000;

/** Makes a job wait until the room on one of these volumes changes. All that wait for the same share one `room` job. */
export async function waitForRoom(
  step: Step<unknown>,
  owner: { accountId: string },
  volumes: Subjects["room"]["volumes"],
): Promise<Outcome> {
  const job = newJob("room", { id: sha256Hex(JSON.stringify(volumes)), volumes }, owner);
  await step.commit((tx) => enqueue(tx, [{ ...job, dueAt: fromNow(LOOK_EVERY_MS) }]));
  return { after: job.key };
}

/** Ends when the room on one of its volumes has changed. */
export async function room({ ctx, subject, ageMs }: Step<Subjects["room"]>): Promise<Outcome> {
  for (const { volumeId, stamp } of subject.volumes) if ((await roomStamp(ctx.db, volumeId)) !== stamp) return "done";
  return ageMs > LONGEST_MS ? "done" : { againInMs: LOOK_EVERY_MS };
}
