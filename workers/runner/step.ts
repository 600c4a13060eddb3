import type { LimitFunction } from "p-limit";
import { inParallel } from "../../protocol/batches.ts";
import { codeOf } from "../../protocol/errors.ts";
import { clamp } from "../../protocol/quantities.ts";
import { backoffMs, sleep } from "../../protocol/waiting.ts";
import type { Turn } from "../../server/core/jobs/queue.ts";

/** How much a runner does at once, and in one step. The runtime sets it. */
export interface Budget {
  slots: number;
  /** Slots that fills may take. The rest stay free for the quick jobs that publishes and rollouts wait for. */
  fillSlots: number;
  /** Those of them that may make compact forms, and the chunks that each such job codes at once, in memory. */
  compactSlots: number;
  codingLanes: number;
  /** Webhooks being sent to. These are beside `slots`, since a receiver may hang. */
  deliverySlots: number;
  /** Parts being copied, and chunks being checked, over all jobs. */
  copying: LimitFunction;
  checking: LimitFunction;
  /** A step starts no new transfer after this long, or this many bytes. */
  stepMs: number;
  stepBytes: number;
  /** Objects that a step may ask a store about, one call each. */
  stepObjects: number;
}

/** One turn of one job, with what its runner allows it. */
export interface Step<Subject> extends Turn<Subject> {
  budget: Budget;
  /** Failed steps since the last good one. */
  failures: number;
  /** True of a step that workers may be waiting for. The transfers of any other yield to resolves. */
  isUrgent?: boolean;
  /** True once its lease is lost, or the runner is stopping. */
  isInterrupted(): boolean;
  /** True once it should wind up: it is interrupted, or its time is over. */
  isOver(): boolean;
}

/** `after` is the key of another job. The next step follows its end, and the wait costs nothing. */
export type Outcome = "done" | { againInMs: number } | { after: string };

export const AT_ONCE: Outcome = { againInMs: 0 };

const LOOK_AGAIN = { share: 1 / 20, leastMs: 50, mostMs: 2000 };

/** For a wait with no job to wait for. Pausing for a share of its age adds little to its time, or to the load. */
export function lookAgain({ ageMs }: Step<unknown>): Outcome {
  return { againInMs: clamp(ageMs * LOOK_AGAIN.share, LOOK_AGAIN.leastMs, LOOK_AGAIN.mostMs) };
}

/**
 * Runs transfers in parallel and in order until the step's budget is spent, and says how many it ran. Those are
 * always the first ones, and never none.
 */
export async function withinBudget<T>(
  step: Step<unknown>,
  streams: LimitFunction,
  items: readonly T[],
  bytesEach: number,
  transfer: (item: T) => Promise<void>,
  lanes = streams.concurrency,
): Promise<number> {
  const affordable = items.slice(0, Math.max(1, Math.floor(step.budget.stepBytes / bytesEach)));
  let started = 0;
  let hasStopped = false;
  await inParallel(affordable, Math.min(lanes, affordable.length), async (item) => {
    // Before it takes a stream, which an urgent step may need.
    if (!step.isUrgent && !hasStopped) await step.ctx.pacer?.turn({ bytes: bytesEach });
    await streams(async () => {
      hasStopped ||= started > 0 && step.isOver();
      if (hasStopped) return;
      started++;
      await retrying(() => transfer(item));
    });
  });
  return started;
}

const TRANSFER_RETRY = { tries: 4, firstMs: 100, longestMs: 1000 };

/** A step has hundreds of transfers, and a store that fails one in fifty must not fail every step. */
export async function retrying<T>(transfer: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await transfer();
    } catch (error) {
      if (!["unavailable", "bucket_failed"].includes(codeOf(error) ?? "") || tries === TRANSFER_RETRY.tries)
        throw error;
    }
    await sleep(backoffMs(tries, TRANSFER_RETRY.firstMs, TRANSFER_RETRY.longestMs));
  }
}
