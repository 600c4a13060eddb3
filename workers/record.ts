import type { Subjects } from "../core/jobs/queue.ts";
import { writeRecord } from "../core/records/writing.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

/** Writes a record that no request has. It needs no fence: every writer of a record writes the same bytes. */
export async function record({ ctx, subject, isOver }: Step<Subjects["record"]>): Promise<Outcome> {
  return (await writeRecord(ctx, subject.name, isOver)) ? "done" : AT_ONCE;
}
