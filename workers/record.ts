import type { Subjects } from "../server/core/jobs/queue.ts";
import { recordAccount, writeRecord } from "../server/core/records/writing.ts";
import { isBehind, restOf, writeVersion } from "../server/core/standby/versions.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

/** Writes the records and the standby that no request has. It needs no fence: every writer of a record writes the same bytes. */
export async function record({ ctx, subject, isOver }: Step<Subjects["record"]>): Promise<Outcome> {
  await ctx.pacer?.turn();
  if ("versionId" in subject) {
    const againInMs = await restOf(ctx.db, subject.versionId);
    if (againInMs > 0) return { againInMs };
    const isDone = await writeVersion(ctx, subject.versionId, isOver);
    return isDone && !(await isBehind(ctx.db, subject.versionId)) ? "done" : AT_ONCE;
  }
  const isDone = await ("name" in subject
    ? writeRecord(ctx, subject.name, isOver)
    : recordAccount(ctx, subject.accountId, isOver));
  return isDone ? "done" : AT_ONCE;
}
