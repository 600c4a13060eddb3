import { messageOf } from "../../protocol/errors.ts";
import type { Context } from "../../server/core/context.ts";
import { transact } from "../../server/core/database.ts";
import type { Subjects, Task } from "../../server/core/jobs/queue.ts";
import { withFields } from "../../server/core/log.ts";
import { bring } from "../bring.ts";
import { collect } from "../collect.ts";
import { deleteObjects } from "../delete.ts";
import { downloadFile } from "../download.ts";
import { fill } from "../fill.ts";
import { importRepo } from "../import.ts";
import { recheck } from "../recheck.ts";
import { reconcile } from "../reconcile.ts";
import { record } from "../record.ts";
import { restore } from "../restore.ts";
import { rollout, room } from "../rollout.ts";
import { scrub } from "../scrub.ts";
import { sumBlob } from "../sum.ts";
import { verify } from "../verify.ts";
import { LEASE_MS, type Leased, renew, returnFailedJob, returnJob } from "./leases.ts";
import type { Budget, Outcome, Step } from "./step.ts";

const JOBS: { [T in Task]: (step: Step<Subjects[T]>) => Promise<Outcome> } = {
  rollout,
  room,
  verify,
  recheck,
  fill,
  restore,
  collect,
  sum: sumBlob,
  import: importRepo,
  download: downloadFile,
  transfer: bring,
  record,
  delete: deleteObjects,
  reconcile,
  scrub,
};

export function tasksRunBy({ webGet }: Context): Task[] {
  return (Object.keys(JOBS) as Task[]).filter((task) => webGet || !["import", "download"].includes(task));
}

/** Runs one step of a leased job, keeping the lease alive meanwhile, and hands the job back. */
export async function runStep<T extends Task>(
  shared: Context,
  budget: Budget,
  job: Leased & { task: T },
  isStopping: () => boolean,
): Promise<void> {
  const ctx = { ...shared, log: withFields(shared.log, { job: job.key, kind: job.task }) };
  const startedAt = ctx.now();
  // Steps that began together must not all wind up together, or the link would stand idle.
  const endsAt = startedAt + budget.stepMs * (0.5 + Math.random() / 2);
  let isLost = false;
  const heartbeat = setInterval(async () => {
    // If the database cannot be asked, the fence in `commit` still holds.
    isLost ||= !(await renew(ctx.db, job).catch(() => true));
  }, LEASE_MS / 4);
  const step: Step<Subjects[T]> = {
    ctx,
    budget,
    subject: job.subject as Subjects[T],
    ageMs: job.ageMs,
    failures: job.failures,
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
    const outcome = await JOBS[job.task](step);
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
