// Keeps strangers from taking the processor: workers' requests go first, and a flood of unknown keys is refused cheaply.

import type { IncomingMessage, ServerResponse } from "node:http";
import { REQUEST_ID, requestIdFor, STRANGERS_LINES } from "../../../functions/request-log.ts";
import { keyNamedIn, type NamedKey, type ReadyReply } from "../../../functions/unknown-keys.ts";
import type { Context } from "../../core/context.ts";
import { hashOf } from "../../core/keys/authentication.ts";
import { lookUpKey } from "../../core/keys/look-ups.ts";
import { Allowance, type Surface } from "../../core/memory/memory.ts";

export class Triage {
  readonly #operator: string;
  /** Keys beyond this would have no line in the log anyway, so their refusals lose nothing by skipping the routes. */
  readonly #routed = new Allowance();
  /** By their replies, in order of arrival. */
  readonly #waiting = new Map<ServerResponse, () => void>();
  #isTurnTaken = false;

  constructor(
    private readonly ctx: Context,
    private readonly refusals: Map<Surface, ReadyReply>,
  ) {
    this.#operator = hashOf(ctx.operatorKey);
  }

  /**
   * For a request that nothing vouches for yet. Unless it has a bearer key that is known to work, it starts in a turn of
   * the event loop of its own. Workers then wait behind one stranger, and not behind all that have arrived.
   */
  admit(incoming: IncomingMessage, outgoing: ServerResponse, route: () => void): void {
    const key = keyNamedIn(incoming.url ?? "", incoming.headers.authorization);
    const isKnown = key !== undefined && (key.name === this.#operator || this.ctx.memory.keys.isProven(key.name));
    const start = key && !isKnown ? () => void this.#refuseOrRoute(key, incoming, outgoing, route) : route;
    // An access key id is no secret, so it proves nothing.
    if (isKnown && key.surface !== "s3") route();
    else if (!this.#isTurnTaken) this.#takeTurn(start);
    else {
      this.#waiting.set(outgoing, start);
      outgoing.once("close", () => this.#waiting.delete(outgoing));
    }
  }

  #takeTurn(start: () => void): void {
    this.#isTurnTaken = true;
    setImmediate(() => {
      this.#isTurnTaken = false;
      const [next] = this.#waiting;
      if (!next) return;
      this.#waiting.delete(next[0]);
      this.#takeTurn(next[1]);
    });
    start();
  }

  async #refuseOrRoute(
    key: NamedKey,
    incoming: IncomingMessage,
    outgoing: ServerResponse,
    route: () => void,
  ): Promise<void> {
    const { memory, now } = this.ctx;
    const refusal = this.refusals.get(key.surface);
    if (!refusal || this.#routed.take(now(), STRANGERS_LINES.perSecond, STRANGERS_LINES.burstMs) === 0) return route();
    // The routes meet a failure again, and know what to say of it. They also bound a body that is still arriving.
    const isUnknown = await lookUpKey(this.ctx, key.name).then(
      (found) => !found,
      () => false,
    );
    if (!isUnknown || !incoming.complete) return route();
    memory.traffic.answered(key.surface, refusal.status);
    memory.strangersLog.leftOut++;
    const id = requestIdFor(incoming.headers[REQUEST_ID]?.toString());
    outgoing.setHeader(REQUEST_ID, id);
    if (key.surface === "s3") outgoing.setHeader("x-amz-request-id", id);
    outgoing.writeHead(refusal.status, refusal.headers).end(refusal.body);
  }
}
