// A pipeline that listens: a webhook whose receiver sometimes fails, and a reader that follows one API process.

import type { Warmstart } from "../../client/library/warmstart.ts";
import { messageOf } from "../../protocol/errors.ts";
import type { WarmstartEvent } from "../../protocol/wire/events.ts";
import { until } from "../support/processes.ts";
import { Receiver } from "../support/receiver.ts";
import type { Dice } from "./dice.ts";
import type { Holdings } from "./ledger.ts";

/** So that no retry's pause outlasts the waits that the run ends with anyway. */
const MOST_FAILURES_OF_ONE = 2;

export class Listener {
  readonly counts = { delivered: 0, failedAttempts: 0 };
  readonly #receiver = new Receiver();
  readonly #followed: WarmstartEvent[] = [];
  readonly #stopping = new AbortController();

  constructor(private readonly violate: (message: string) => void) {}

  async start(client: Warmstart, dice: Dice): Promise<void> {
    const receiver = await this.#receiver.start();
    const failures = new Map<unknown, number>();
    receiver.answer = (reply) => {
      const id = reply.req.headers["webhook-id"];
      const soFar = failures.get(id) ?? 0;
      if (soFar === MOST_FAILURES_OF_ONE || !dice.oneIn(8)) return reply.end();
      failures.set(id, soFar + 1);
      this.counts.failedAttempts++;
      return dice.oneIn(2) ? reply.writeHead(503).end() : reply.destroy();
    };
    receiver.secret = (await client.addWebhook(receiver.url)).secret;
    void this.#follow(client).catch((error: unknown) => this.violate(`The follower of events: ${messageOf(error)}`));
  }

  async #follow(client: Warmstart): Promise<void> {
    for await (const event of client.events({ follow: true, signal: this.#stopping.signal }))
      this.#followed.push(event);
  }

  /** Once the jobs are at rest, both have every event, and those tell of every change that was acknowledged. */
  async check(client: Warmstart, everybody: Holdings[]): Promise<void> {
    const all: WarmstartEvent[] = [];
    for await (const event of client.events()) all.push(event);
    await until("the follower has the last event", () => this.#followed.some(({ id }) => id === all.at(-1)?.id));
    this.#stopping.abort();
    if (all.some(({ id }, at) => this.#followed[at]?.id !== id))
      this.violate("The follower missed or repeated an event.");

    const delivered = new Map(this.#receiver.events.map((event) => [event.id, JSON.stringify(event)]));
    this.counts.delivered = delivered.size;
    for (const event of all)
      if (delivered.get(event.id) !== JSON.stringify(event)) this.violate(`${event.id} never reached the receiver.`);
    for (const holdings of everybody) untoldChanges(holdings, all).forEach(this.violate);
  }

  stop(): void {
    this.#stopping.abort();
    this.#receiver.stop();
  }
}

/** One thing's changes as its events tell them. */
type Steps = { to: string; from?: string; version?: string }[];

/** Each step starts where the last ended, so an event that is lost or doubled shows even if nobody acknowledged its change. */
function flawsIn(name: string, steps: Steps, acknowledged: string[]): string[] {
  const breaks = steps.filter(({ from }, at) => from !== steps[at - 1]?.to);
  const untold = acknowledged.filter((version) => !steps.some((step) => step.version === version));
  return [
    ...breaks.map(({ to }) => `${name}: the event of the change to ${to} does not follow from the one before.`),
    ...untold.map((version) => `${name}: no event tells of the change to ${version}.`),
  ];
}

function untoldChanges({ name, versions, tags, live }: Holdings, events: WarmstartEvent[]): string[] {
  const published = events.flatMap(({ type, data }) =>
    type === "version.published" && data.model === name ? data.version : [],
  );
  const switches = events.flatMap(({ type, data }): Steps => {
    if (type !== "release.live" || data.endpoint !== name) return [];
    return [{ to: data.release, from: data.previous, version: data.models[0]?.version }];
  });
  const movesOf = (tag: string): Steps =>
    events.flatMap(({ type, data }) => {
      if (type !== "tag.moved" || data.model !== name || data.tag !== tag) return [];
      return [{ to: data.version, from: data.previous, version: data.version }];
    });
  const untold = [...versions.values()].filter(
    ({ id, state }) => state.acknowledgedValues.includes("published") && !published.includes(id),
  );
  return [
    ...untold.map(({ id }) => `No event tells that ${name}@${id} was published.`),
    ...Object.entries(tags).flatMap(([tag, register]) =>
      flawsIn(register.name, movesOf(tag), register.acknowledgedValues),
    ),
    ...flawsIn(live.name, switches, live.acknowledgedValues),
  ];
}
