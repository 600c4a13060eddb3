import { messageOf } from "../../protocol/errors.ts";
import type { Context } from "../../server/core/context.ts";
import { transact } from "../../server/core/database.ts";
import { TASK_NAMES, TASKS, type Task } from "../../server/core/jobs/queue.ts";
import { withFields } from "../../server/core/log.ts";
import { check } from "../check.ts";
import { collect, deleteObjects } from "../collect.ts";
import { compact } from "../compact.ts";
import { copy } from "../copy.ts";
import { deliver } from "../deliver.ts";
import { downloadFile, importRepo } from "../import.ts";
import { reconcile } from "../reconcile.ts";
import { record } from "../record.ts";
import { rollout, room } from "../rollout.ts";
import { share } from "../share.ts";
import { LEASE_MS, type Leased, renew, returnFailedJob, returnJob } from "./leases.ts";
import type { Budget, Outcome, Step } from "./step.ts";

/** The function for each kind of job. Each takes the subjects that `TASKS` and `Subjects` give its kind. */
const JOBS: Record<(typeof TASKS)[Task]["kind"], (step: Step<never>) => Promise<Outcome>> = {
  rollout,
  room,
  import: importRepo,
  download: downloadFile,
  record,
  deliver,
  copy,
  share,
  compact,
  check,
  collect,
  delete: deleteObjects,
  reconcile,
};

/** These bring a file nearer to the workers that read it, or back to them. */
const URGENT: Task[] = ["fill", "share", "restore"];

export function tasksRunBy({ webGet }: Context): Task[] {
  return TASK_NAMES.filter((task) => webGet || !["import", "download"].includes(task));
}

/** Runs one step of a leased job, keeping the lease alive meanwhile, and hands the job back. */
export async function runStep(shared: Context, budget: Budget, job: Leased, isStopping: () => boolean): Promise<void> {
  const ctx = { ...shared, log: withFields(shared.log, { job: job.key, kind: job.task }) };
  const startedAt = ctx.now();
  // Steps that began together must not all wind up together, or the link would stand idle.
  const endsAt = startedAt + budget.stepMs * (0.5 + Math.random() / 2);
  let isLost = false;
  const heartbeat = setInterval(async () => {
    // If the database cannot be asked, the fence in `commit` still holds.
    isLost ||= !(await renew(ctx.db, job).catch(() => true));
  }, LEASE_MS / 4);
  const step: Step<never> = {
    ctx,
    budget,
    subject: { ...(job.subject as object), reason: job.task } as never,
    ageMs: job.ageMs,
    failures: job.failures,
    isUrgent: URGENT.includes(job.task),
    isInterrupted: () => isLost || isStopping(),
    isOver: () => step.isInterrupted() || ctx.now() > endsAt,
    commit: (work) =>
      transact(ctx, async (tx) => {
        const result = await work(tx);
        if (!(await renew(tx, job))) throw new Error("The lease has passed to another runner.");
        return result;
      }),
  };
  try {
    const outcome = await JOBS[TASKS[job.task].kind](step);
    await returnJob(ctx.db, job, outcome);
    ctx.log("debug", outcome === "done" ? "a job is done" : "a job took a step", { ms: ctx.now() - startedAt });
  } catch (error) {
    const problem = messageOf(error);
    ctx.log("warn", "a job failed and will be tried again", { failures: job.failures + 1, problem });
    await returnFailedJob(ctx.db, job, problem);
  } finally {
    clearInterval(heartbeat);
  }
}
