import { setTimeout } from "node:timers/promises";
import { codeOf, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { isUuid } from "../../protocol/places.ts";
import type { EventPage, WarmstartEvent } from "../../protocol/wire/events.ts";
import { type Api, queryOf } from "./api.ts";
import type { Observer } from "./observer.ts";

/** How often a reader that has caught up asks again. */
const POLL_MS = 500;
/** The failures that pass by themselves. */
const OUTAGES = ["unavailable", "internal", "rate_limited"];

export interface EventOptions extends Pick<Observer, "onNote"> {
  /** Globs of the types to give, such as `release.*`. */
  events?: string[];
  /** Where to begin: after the event with this id, or else with the latest so many, or else with the oldest. */
  after?: string;
  last?: number;
  /** Goes on with each new event, through outages, until `signal` aborts. */
  follow?: boolean;
  signal?: AbortSignal;
}

export async function* readEvents(api: Api, options: EventOptions): AsyncGenerator<WarmstartEvent> {
  const { last, follow, signal, onNote } = options;
  const events = options.events?.join(" ") || undefined;
  let [cursor, hasAnswered, isAway] = [options.after, false, false];
  while (!signal?.aborted) {
    let page: EventPage | undefined;
    try {
      page = await api.call<EventPage>("GET", `/events${queryOf({ cursor, events, last })}`, { signal });
      [cursor, hasAnswered, isAway] = [page.position, true, false];
    } catch (error) {
      if (signal?.aborted) return;
      // A service that has never answered is probably not there.
      if (!follow || !hasAnswered || !OUTAGES.includes(codeOf(error) ?? "")) throw error;
      if (!isAway) onNote?.(`Waiting for the service, to go on after ${cursor}. ${messageOf(error)}`);
      isAway = true;
    }
    yield* page?.items ?? [];
    if (page?.cursor !== undefined) continue;
    if (!follow) return;
    await setTimeout(POLL_MS, undefined, { signal }).catch(() => {});
  }
}

/** An id goes into an address, which is logged. A receiver's URL or a secret, given by mistake, must not. */
export function webhookPath(id: string): string {
  if (isUuid(id)) return `/webhooks/${id}`;
  throw new WarmstartError("invalid", "That is not a webhook's id.", "See: warmstart webhook list");
}
