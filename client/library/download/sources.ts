// Which source each span is read from, and how a file's sources are kept fresh.

import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { sum } from "../../../protocol/quantities.ts";
import { backoffMs } from "../../../protocol/waiting.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { Fault, type FaultKind } from "./faults.ts";
import type { Item, Span } from "./spans.ts";

/** How much a failure counts against a source. One that is merely unlucky counts 1. */
const WEIGHTS: Partial<Record<FaultKind, number>> = { wrong: 3, stalled: 4 };
/** At this score a span tries the next source. */
const SWITCH_AT = 3;
/** When every source is at this score, with no block gained in between, the download fails. */
const GIVE_UP_AT = 10;
/** Once one span has given up on a store, all spans avoid it for this long, so each need not find out for itself. */
export const AVOID_STORE_MS = 10_000;
/** Each time that it fails again, the pause is this many times longer. */
const AVOID_GROWTH = 4;

/** A span counts all failures of the compact form under this name, so renewals that bring other copies cannot go on for ever. */
const COMPACT = "compact";
/** The same for a delta, and for a piece. */
const DELTA = "delta";
const PIECE = "piece";

/** Adds a failure to a span's score under this name, and gives the score. */
function countFailure({ failures }: Span, name: string, fault: Fault | undefined): number {
  const score = (failures.get(name) ?? 0) + ((fault && WEIGHTS[fault.kind]) ?? 1);
  failures.set(name, score);
  return score;
}

/** Counts a failed read of a piece, which is given up where a span would move on from a source. */
export function pieceFailure(span: Span, error: unknown): { isLast: boolean; waitMs: number } {
  const fault = error instanceof Fault ? error : undefined;
  const score = countFailure(span, PIECE, fault);
  const isLast = score >= SWITCH_AT;
  return { isLast, waitMs: isLast ? 0 : Math.max(backoffMs(score), fault?.waitMs ?? 0) };
}

/** Names a source across renewals, which change only its signature. */
export function identityOf(source: Source): string {
  return source.url.split("?", 1)[0] ?? "";
}

export function isUsable(source: Source | undefined): source is Source {
  return /^https?:/.test(source?.url ?? "") && URL.canParse(source?.url ?? "");
}

function storeOf({ kind, region = "" }: Source): string {
  return `${kind} ${region}`;
}

export function describeSource({ kind, region, url, object }: Source): string {
  if (object) return `the object ${object}`;
  return `the ${kind} volume${region ? ` in ${region}` : ""} (${new URL(url).host})`;
}

/** Chooses each span's source, and learns from failures. */
export class Failover {
  readonly #avoided = new Map<string, { until: number; forMs: number }>();

  /** Of the sources that have failed least, the one that the plan prefers. */
  choose({ item, failures }: Span, now: number): Source {
    const doubt = (source: Source): number => {
      const score = failures.get(identityOf(source)) ?? 0;
      return score >= GIVE_UP_AT
        ? score
        : Math.max(Math.floor(score / SWITCH_AT), Number(this.isSuspect(item, source, now)));
    };
    return item.file.sources.reduce((best, source) => (doubt(source) < doubt(best) ? source : best));
  }

  isSuspect({ distrusted }: Item, source: Source, now: number): boolean {
    return distrusted.has(identityOf(source)) || (this.#avoided.get(storeOf(source))?.until ?? 0) > now;
  }

  /** Counts a failure against the span, and gives how long it should wait. Throws when there is nothing left to try. */
  noteFailure(span: Span, source: Source, error: unknown, now: number): number {
    const { item, failures } = span;
    const fault = error instanceof Fault ? error : undefined;
    const score = countFailure(span, identityOf(source), fault);
    if (fault?.kind === "wrong") item.distrusted.add(identityOf(source));
    else if (score >= SWITCH_AT) this.#avoid(storeOf(source), now);

    const { path, sources } = item.file;
    // The total bounds it even if each renewal brings other sources.
    const isEndless = sum(failures.values(), Number) > GIVE_UP_AT * (sources.length + 2);
    if (isEndless || sources.every((each) => (failures.get(identityOf(each)) ?? 0) >= GIVE_UP_AT)) {
      const others = sources.length > 1 ? ", nor from any other source" : "";
      throw new WarmstartError(
        "transfer_failed",
        `Cannot read ${JSON.stringify(path)} from ${describeSource(source)}${others}: ${messageOf(error)}.`,
        "What has arrived is kept, and running the command again resumes.",
      );
    }
    const next = this.choose(span, now);
    const nextScore = failures.get(identityOf(next)) ?? 0;
    if (nextScore === 0) return 0;
    const backoff = backoffMs(fault?.kind === "wrong" ? 1 : nextScore);
    return Math.max(backoff, identityOf(next) === identityOf(source) ? (fault?.waitMs ?? 0) : 0);
  }

  /** The same for a compact form or a delta. The file gives that up where a span would move on, since it has a plain copy. */
  noteCompactFailure(span: Span, source: Source, error: unknown, now: number, isDelta = false): number {
    const fault = error instanceof Fault ? error : undefined;
    const score = countFailure(span, isDelta ? DELTA : COMPACT, fault);
    if (score < SWITCH_AT) return Math.max(backoffMs(score), fault?.waitMs ?? 0);
    span.item.distrusted.add(identityOf(source));
    // The plain copy would take as long again to show that the store is silent.
    if (fault?.kind === "stalled") this.#avoid(storeOf(source), now);
    return fault?.waitMs ?? 0;
  }

  #avoid(store: string, now: number): void {
    const last = this.#avoided.get(store);
    if (last && last.until > now) return;
    const forMs = last ? last.forMs * AVOID_GROWTH : AVOID_STORE_MS;
    this.#avoided.set(store, { until: now + forMs, forMs });
  }
}

/** Gets new sources for these paths, from the same release. */
export type Renew = (paths: string[], signal: AbortSignal) => Promise<PlanFile[]>;

/** How often a download asks whether the region's replica has become ready. */
const LOOK_FOR_REPLICA_MS = 2000;

/** Keeps the sources of a download fresh. It goes by the stores' answers and never by the clock, which may be wrong. */
export class Renewal {
  #unfinished: Item[];
  #running: Promise<void> | undefined;
  #lookedAt = performance.now();

  constructor(
    items: readonly Item[],
    private readonly renew: Renew,
    private readonly signal: AbortSignal,
  ) {
    this.#unfinished = items.toSorted((a, b) => a.blocksLeft - b.blocksLeft);
  }

  /** Renews this file and those that come next, in one request that all who need it share. */
  async refresh(item: Item): Promise<void> {
    const stale = item.file;
    await this.#running;
    if (item.file !== stale) return;
    this.#running ??= this.#request(item).finally(() => {
      this.#running = undefined;
    });
    await this.#running;
  }

  /** Moves a download that is not following a fill over to the replica, or the fill. If that fails, it stays where it is. */
  lookForReplicas(now: number, isAwaited: (item: Item) => boolean): void {
    if (this.#running || now - this.#lookedAt < LOOK_FOR_REPLICA_MS) return;
    this.#lookedAt = now;
    const cold = this.#unfinished.find((item) => item.file.filling && item.blocksLeft > 0 && !isAwaited(item));
    if (cold) this.refresh(cold).catch(() => {});
  }

  async #request(first: Item): Promise<void> {
    this.#unfinished = this.#unfinished.filter(({ blocksLeft }) => blocksLeft > 0);
    const items = [...new Set([first, ...this.#unfinished.slice(0, PAGE_FILES - 1)])];
    try {
      const paths = items.map(({ file }) => file.path);
      const files = new Map((await this.renew(paths, this.signal)).map((file) => [file.path, file]));
      for (const item of items) {
        const file = files.get(item.file.path);
        if (file?.digest === item.file.digest && file.sources.length > 0) item.file = file;
      }
    } catch (error) {
      // The old URLs may yet work, and the span's own count of failures bounds the wait.
      if (codeOf(error) !== "unavailable") throw error;
    }
  }
}
