// What a process holds for an outage: what it has read of the standby, and what the database told it last.

import { LRUCache } from "lru-cache";
import type { Sides } from "../../../protocol/canaries.ts";

/** Room for a release of 100,000 files and some of its pages, which the edge runtime can spare. */
const MOST_BYTES = 40 * 2 ** 20;
const MOST_OWED_BYTES = 4 * 2 ** 20;
const MOST_ENTRIES = 10_000;

/** A read of the store. Those who need the same join it. */
export interface StandbyRead {
  startedAt: number;
  result: Promise<unknown>;
  isDone: boolean;
}

/** A reader's last request for a file under a tag. */
export interface LastRead {
  etag: string;
  at: number;
  bytesLeft: number;
}

/** Of a statement that says what an endpoint serves. In microseconds, by the database's clock, which dates states too. */
export interface SeenTimes {
  seenAt: number;
  /** When a rollback made the live release live, if one did. */
  rolledBackAt?: number | null;
}

export class StandbyMemory {
  readonly reads = new LRUCache<string, StandbyRead>({ maxSize: MOST_BYTES });
  /** By account id and name: the last that was seen, with the last rollback. A deleted endpoint has no live release. */
  readonly lastLive = new LRUCache<string, Partial<Sides<string>> & SeenTimes>({ max: MOST_ENTRIES });
  /** The hashes and ids of keys that the database had, and then no longer had. */
  readonly deletedKeys = new LRUCache<string, true>({ max: MOST_ENTRIES });
  /** By key: the sealed states that the global store could not take when this process tried. */
  readonly owed = new LRUCache<string, string>({ maxSize: MOST_OWED_BYTES, sizeCalculation: (body) => body.length });
  /** By reader and path. */
  readonly lastReads = new LRUCache<string, LastRead>({ max: MOST_ENTRIES });
  /** By reader: its last listing of files. */
  readonly lastListings = new LRUCache<string, { prefix: string; at: number }>({ max: MOST_ENTRIES });
}
