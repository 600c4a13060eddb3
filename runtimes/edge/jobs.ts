import pLimit from "p-limit";
import type { Context } from "../../core/context.ts";
import { flushTally } from "../../core/memory/flush.ts";
import { Runner } from "../../workers/runner/runner.ts";
import type { Budget } from "../../workers/runner/step.ts";
import type { Bindings } from "./bindings.ts";
import type { Contexts } from "./context.ts";

/** An invocation hands over to a fresh one after this long, to stay inside its CPU time and subrequests. */
const INVOCATION_MS = 15_000;
/** It waits for a job that is due this soon, and leaves a message for one that is due before the next cron. */
const LINGER_MS = 500;
const CRON_MS = 60_000;

/** A copy takes two connections and a check one. */
function edgeBudget(): Budget {
  return {
    slots: 3,
    fillSlots: 2,
    copying: pLimit(2),
    checking: pLimit(2),
    stepMs: 5000,
    stepBytes: 256 * 2 ** 20,
    stepObjects: 200,
  };
}

/** Runs jobs for one invocation. If work is left, a Queue message brings the next. */
export async function runJobs(
  contexts: Contexts,
  env: Bindings,
  first?: (ctx: Context) => Promise<unknown>,
): Promise<void> {
  let runner: Runner | undefined;
  const { ctx, close } = await contexts.open(env, () => runner?.wake());
  const deadline = setTimeout(() => runner?.stop(), INVOCATION_MS);
  try {
    runner = new Runner(ctx, { budget: edgeBudget(), reachable: () => [...ctx.stores.keys()] });
    await first?.(ctx);
    await runner.run(LINGER_MS);
    await flushTally(ctx);
    // An invocation that found nothing to do sends nothing, so that messages cannot multiply.
    const dueInMs = runner.steps > 0 ? await runner.nextDueInMs() : undefined;
    if (dueInMs !== undefined && dueInMs < CRON_MS) {
      await env.JOBS.send("wake", { delaySeconds: Math.max(0, Math.ceil(dueInMs / 1000)) });
    }
  } finally {
    clearTimeout(deadline);
    await close();
  }
}
