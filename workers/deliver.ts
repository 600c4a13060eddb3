import { deliverNext } from "../server/core/events/deliveries.ts";
import type { Subjects } from "../server/core/jobs/queue.ts";
import { AT_ONCE, type Outcome, type Step } from "./runner/step.ts";

/** Sends a webhook its events, one at a time. So a receiver that hangs takes one connection, and delays only its own. */
export async function deliver(step: Step<Subjects["deliver"]>): Promise<Outcome> {
  do {
    const againInMs = await deliverNext(step);
    if (againInMs === undefined) return "done";
    if (againInMs > 0) return { againInMs };
  } while (!step.isOver());
  return AT_ONCE;
}
