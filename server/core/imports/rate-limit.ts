// The Hub allows so many requests in five minutes, and says in each reply how many are left, and for how long:
//
//   RateLimit: "resolvers";r=0;t=55

import { sha256Hex } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { clamp } from "../../../protocol/quantities.ts";
import type { Context, WebReply } from "../context.ts";

/** The Hub counts calls to its API apart from requests for files. */
export type RequestKind = "api" | "resolvers";

/** `t=0` must not mean a tight loop. A wait far beyond the Hub's window is a mistake, so it is asked again by then. */
const WAIT_MS = { least: 1000, most: 15 * 60_000 };

/** No failure: the import goes on after the wait. */
export class RateLimited extends WarmstartError {
  constructor(readonly waitMs: number) {
    super("rate_limited", `The Hub takes no more requests for ${Math.ceil(waitMs / 1000)} s.`);
  }
}

/** How long a reply asks to be left alone, if it does. */
function waitAskedBy({ status, headers }: WebReply): number | undefined {
  const limits = String(headers.ratelimit ?? "").split(",");
  const usedUp = limits.filter((limit) => /;\s*r\s*=\s*0\b/.test(limit));
  const isRefused = status === 429;
  const waits = (isRefused && usedUp.length === 0 ? limits : usedUp).map(
    (limit) => /;\s*t\s*=\s*(\d+)/.exec(limit)?.[1],
  );
  if (isRefused) waits.push(/^\d+$/.exec(String(headers["retry-after"]))?.[0]);
  const seconds = waits.filter((wait) => wait !== undefined).map(Number);
  return seconds.length > 0 ? clamp(Math.max(...seconds) * 1000, WAIT_MS.least, WAIT_MS.most) : undefined;
}

/** What the Hub allows one token, or all who have none. Every import of this process that uses the token shares it. */
export class RateLimit {
  readonly #user: string;

  constructor(
    private readonly ctx: Context,
    token: string | undefined,
  ) {
    this.#user = sha256Hex(token ?? "");
  }

  /** Throws `RateLimited` while none of this kind is left. */
  check(kind: RequestKind): void {
    const now = this.ctx.now();
    const resetsAt = this.ctx.memory.hubResets.get(`${kind} ${this.#user}`, now);
    if (resetsAt !== undefined) throw new RateLimited(resetsAt - now);
  }

  note(kind: RequestKind, reply: WebReply): void {
    const waitMs = waitAskedBy(reply);
    if (waitMs === undefined) return;
    const resetsAt = this.ctx.now() + waitMs;
    this.ctx.memory.hubResets.set(`${kind} ${this.#user}`, resetsAt, resetsAt);
    this.ctx.log("warn", "imports wait for the Hub's rate limit", { requests: kind, ms: waitMs });
  }
}
