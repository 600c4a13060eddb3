// What the service's half of `warmstart doctor` shares with the client's.

import { abridged, messageOf, WarmstartError } from "./errors.ts";
import { within } from "./waiting.ts";
import type { Diagnosis } from "./wire/upkeep.ts";

export type Verdict = Pick<Diagnosis, "status" | "detail" | "fix">;

/** How long one check may take. The largest sends 5 MiB. */
export const CHECK_MS = 10_000;

/** S3 refuses a signature that is 15 minutes out, and a URL loses the difference from its lifetime. */
const SKEW_MS = { warning: 10_000, failure: 5 * 60_000 };

export function ok(detail: string): Verdict {
  return { status: "ok", detail };
}

export function warning(detail: string, fix: string): Verdict {
  return { status: "warning", detail, fix };
}

export function failed(detail: string, fix: string): Verdict {
  return { status: "failed", detail, fix };
}

/** `reading` was taken at some moment from `earliest` to `latest` on the service's clock. */
export function judgeClock(reading: number, earliest: number, latest: number, fix: string): Verdict {
  const skewMs = Math.max(0, reading - latest, earliest - reading);
  if (skewMs <= SKEW_MS.warning) return ok("agrees with the service's");
  const detail = `${Math.round(skewMs / 1000)} s ${reading > latest ? "ahead of" : "behind"} the service's`;
  return { status: skewMs > SKEW_MS.failure ? "failed" : "warning", detail, fix };
}

/** The checks of one part. None of them throws or outlasts its time. */
export class Checklist {
  readonly checks: Diagnosis[] = [];

  constructor(
    private readonly subject: Pick<Diagnosis, "part" | "store">,
    /** What to do about a check that threw. Left out, it is the error's own hint. */
    private readonly advise?: (check: string, problem: string) => string,
  ) {}

  add(check: string, verdict: Verdict): void {
    this.checks.push({ ...this.subject, check, ...verdict });
  }

  /** Gives false if the check failed. For what the service can do without, `atWorst` makes an error only a warning. */
  async run(check: string, work: () => Promise<Verdict>, atWorst: "failed" | "warning" = "failed"): Promise<boolean> {
    const verdict = await within(CHECK_MS, work()).catch((error: unknown): Verdict => {
      const detail = abridged(messageOf(error));
      const hint = error instanceof WarmstartError ? error.hint : undefined;
      return { status: atWorst, detail, fix: this.advise?.(check, detail) ?? hint };
    });
    this.add(check, verdict);
    return verdict.status !== "failed";
  }
}
