import { activeCopies } from "../server/core/copies/copies.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { copyParts } from "./copies/copy-parts.ts";
import type { Outcome, Step } from "./runner/step.ts";
import { AT_ONCE } from "./runner/step.ts";

/** Writes the home copy that a publish has reserved, from the volume that holds the file. */
export async function bring(step: Step<Subjects["transfer"]>): Promise<Outcome> {
  const [placed] = await activeCopies(step.ctx.db, step.subject.volumeId, [step.subject.blobId]);
  return placed?.copy.state !== "writing" || (await copyParts(step, placed)) ? "done" : AT_ONCE;
}
