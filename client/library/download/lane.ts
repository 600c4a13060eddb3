import { sum } from "../../../protocol/quantities.ts";
import type { Pacing, Totals } from "./pacing.ts";
import type { RangeRead } from "./range-read.ts";
import type { SpanQueue } from "./spans.ts";

/**
 * Spans with the reads of them, and their pace. A download has one lane for its files' own sources and one for pieces,
 * since what it learns from the store beside it does not hold for a far one.
 */
export class Lane {
  readonly reads = new Map<RangeRead, Promise<void>>();
  /** Bytes on the wire. */
  receivedByEnded = 0;
  /** The files' own bytes. */
  delivered = 0;

  constructor(
    readonly queue: SpanQueue,
    readonly pacing: Pacing,
  ) {}

  get totals(): Totals {
    const received = this.receivedByEnded + sum(this.reads.keys(), (read) => read.received);
    return { received, delivered: this.delivered, queued: this.queue.blocks };
  }

  hasRoom(now: number): boolean {
    return this.reads.size + this.queue.waiting(now) < this.pacing.connections;
  }
}
