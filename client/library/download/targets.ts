// Which object each span is read from: a plain copy of its file, the compact form, a delta, or a piece. And what follows a failed read.

import { BlockIndex } from "../../../protocol/compact/block-index.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import type { CompactForm, PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { firstGiven } from "../settings.ts";
import type { Delta } from "./deltas.ts";
import { Fault } from "./faults.ts";
import { Failover, identityOf, type Renewal } from "./sources.ts";
import { deltaFor, type Item, type KnownPiece, type Span } from "./spans.ts";
import type { Form } from "./tuning.ts";

export interface Target {
  source: Source;
  /** Only if the source is of the compact form, or a delta. */
  index?: BlockIndex;
  /** Only if the source is a delta. */
  delta?: Delta;
  /** Only if the source is a piece. */
  piece?: KnownPiece;
}

export interface BadSource {
  source: Source;
  form: Form | "delta";
  file: PlanFile;
  block: number;
  reason: string;
}

/** Told once of each source that gave a wrong block or lacked the file. The download waits for this before it ends. */
export type OnBadSource = (bad: BadSource) => unknown;

/** The form that the environment fixes, if it does. */
export function formFrom(environment: NodeJS.ProcessEnv): Form | undefined {
  const text = firstGiven(environment.WARMSTART_FORM);
  if (text === undefined || text === "plain" || text === "compact") return text;
  throw new WarmstartError(
    "invalid",
    `WARMSTART_FORM is ${JSON.stringify(text)}.`,
    "Give plain or compact, or unset it.",
  );
}

export function indexOf({ index }: CompactForm, size: number): BlockIndex {
  return new BlockIndex(Buffer.from(index, "base64"), size);
}

export class Targets {
  readonly #failover = new Failover();
  readonly #indexes = new WeakMap<CompactForm, BlockIndex>();
  readonly reports: unknown[] = [];

  constructor(
    private readonly renewal: Renewal,
    private readonly onBadSource?: OnBadSource,
  ) {}

  /** The compact form lies beside the first source, so a span that has moved on from that reads a plain copy. */
  choose(span: Span, form: Form, now: number): Target {
    if (span.piece) return { source: span.piece.source, piece: span.piece };
    const source = this.#failover.choose(span, now);
    const isCompactWanted = form === "compact" && source === span.item.file.sources[0];
    return this.#deltaOf(span, now) ?? ((isCompactWanted && this.#compactOf(span.item)) || { source });
  }

  #deltaOf(span: Span, now: number): Target | undefined {
    const delta = deltaFor(span);
    const source = delta?.sourceIn(span.item.file);
    if (!delta || !source || this.#failover.isSuspect(span.item, source, now)) return undefined;
    return { source, index: delta.index, delta };
  }

  #compactOf({ file, distrusted }: Item): Target | undefined {
    const { compact } = file;
    if (!compact) return undefined;
    const { source } = compact;
    if (distrusted.has(identityOf(source))) return undefined;
    try {
      const index = this.#indexes.get(compact) ?? indexOf(compact, file.size);
      this.#indexes.set(compact, index);
      return { source, index };
    } catch (error) {
      distrusted.add(identityOf(source));
      this.reports.push(this.onBadSource?.({ source, form: "compact", file, block: 0, reason: messageOf(error) }));
      return undefined;
    }
  }

  /** Whether a read from this source goes to the volume that the span would now choose. */
  isBest(span: Span, source: Source, now: number): boolean {
    const { sources, compact } = span.item.file;
    const best = this.#failover.choose(span, now);
    const onItsVolume = best === sources[0] && compact ? [best, compact.source] : [best];
    return onItsVolume.some((each) => identityOf(each) === identityOf(source));
  }

  /** Learns from a read that failed at the span's first block, and gives how long the span should wait. */
  async noteFailure(span: Span, { source, index, delta }: Target, error: unknown): Promise<number> {
    const { item } = span;
    const kind = error instanceof Fault ? error.kind : undefined;
    const isNews = kind === "wrong" && !item.distrusted.has(identityOf(source));
    const waitMs = index
      ? this.#failover.noteCompactFailure(span, source, error, performance.now(), delta !== undefined)
      : this.#failover.noteFailure(span, source, error, performance.now());
    const form = delta ? "delta" : index ? "compact" : "plain";
    const bad: BadSource = { source, form, file: item.file, block: span.from, reason: messageOf(error) };
    if (isNews) this.reports.push(this.onBadSource?.(bad));
    // Once all sources have failed, the service may know of others.
    const needsSources = kind === "refused" || (kind === "wrong" && waitMs > 0);
    const isOfThisPlan = [...item.file.sources, item.file.compact?.source, item.file.delta?.source].includes(source);
    if (needsSources && isOfThisPlan) await this.renewal.refresh(item);
    return waitMs;
  }
}
