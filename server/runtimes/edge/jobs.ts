import pLimit from "p-limit";
import { messageOf } from "../../../protocol/errors.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import { Runner } from "../../../workers/runner/runner.ts";
import type { Budget } from "../../../workers/runner/step.ts";
import { claimWakeups, noteArrival } from "../../../workers/runner/wakeups.ts";
import { postponeDeletions } from "../../core/collection/postponement.ts";
import type { Context } from "../../core/context.ts";
import { patiently } from "../../core/outage.ts";
import { flushTally } from "../../core/reporting/flush.ts";
import type { Bindings, Contexts, Message } from "./context.ts";

/** An invocation hands over to a fresh one after this long, to stay inside its CPU time and subrequests. */
const INVOCATION_MS = 15_000;
/** An invocation waits for a job that is due this soon, and leaves a message for one that is due before the next cron. */
const LINGER_MS = 500;
export const CRON_MS = 60_000;
/** How often a runner at work looks for a backlog. Most have ended before the first look. */
const BACKLOG_LOOK_MS = 1000;
/** As `max_concurrency` in wrangler.toml, which keeps their connections within what Hyperdrive has. */
export const MOST_RUNNERS = 10;
/** A backlog is mostly of fills, and a runner takes this many at once. */
const JOBS_PER_RUNNER = 2;

/** A copy takes two connections and a check one. */
function edgeBudget(): Budget {
  return {
    slots: 3,
    fillSlots: JOBS_PER_RUNNER,
    deliverySlots: 2,
    compactSlots: 1,
    codingLanes: 1,
    copying: pLimit(2),
    checking: pLimit(2),
    stepMs: 5000,
    stepBytes: 256 * 2 ** 20,
    stepObjects: 200,
  };
}

/** Sees to it that the Queue holds a message for each runner that the waiting jobs would keep busy. */
async function wakeForBacklog({ db }: Context, env: Bindings, runner: Runner): Promise<void> {
  const waiting = await runner.countDue(MOST_RUNNERS * JOBS_PER_RUNNER);
  const numbers = await claimWakeups(db, Math.ceil(waiting / JOBS_PER_RUNNER));
  await Promise.all(numbers.map((number) => env.JOBS.send(number)));
}

/** Runs jobs until there are none or the runner is stopped, and wakes others for those that it has no room for. */
async function runAndWakeOthers(ctx: Context, env: Bindings, runner: Runner): Promise<void> {
  let hasEnded = false;
  const running = runner.run(LINGER_MS).finally(() => {
    hasEnded = true;
  });
  while (!hasEnded) {
    await waitAtMost(BACKLOG_LOOK_MS, running);
    if (hasEnded || runner.stepsInProgress === 0) continue;
    await wakeForBacklog(ctx, env, runner).catch((error: unknown) =>
      ctx.log("warn", "more runners could not be woken", { problem: messageOf(error) }),
    );
  }
  await running;
}

export function runJobsFor(messages: Message[], contexts: Contexts, env: Bindings): Promise<void> {
  return runJobs(contexts, env, async ({ db }) => {
    for (const message of messages) if (typeof message === "number") await noteArrival(db, message);
  });
}

/** Runs jobs for one invocation. If work is left, Queue messages bring the next ones. */
export async function runJobs(
  contexts: Contexts,
  env: Bindings,
  first?: (ctx: Context) => Promise<unknown>,
): Promise<void> {
  let runner: Runner | undefined;
  const opened = await contexts.open(env, () => runner?.wake());
  const ctx = patiently(opened.ctx);
  const deadline = setTimeout(() => runner?.stop(), INVOCATION_MS);
  try {
    runner = new Runner(ctx, { budget: edgeBudget(), reachable: () => [...ctx.stores.keys()] });
    // The isolates that saw an outage may be gone. Cron probes the stores, and may be late or miss a turn.
    await postponeDeletions(ctx, 2.5 * CRON_MS);
    await first?.(ctx);
    await runAndWakeOthers(ctx, env, runner);
    await flushTally(ctx);
    // An invocation that found nothing to do sends nothing, so that messages cannot multiply.
    const dueInMs = runner.steps > 0 ? await runner.nextDueInMs() : undefined;
    if (dueInMs === undefined || dueInMs >= CRON_MS) return;
    if (dueInMs <= 0) await wakeForBacklog(ctx, env, runner);
    else await env.JOBS.send("wake", { delaySeconds: Math.ceil(dueInMs / 1000) });
  } finally {
    clearTimeout(deadline);
    await opened.close();
  }
}
