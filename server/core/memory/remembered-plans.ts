// A plan follows from its request, its release's files, its target and its copies. The first two never change. So a
// process may give a plan again, once the database has said that the other two are as they were.

import { LRUCache } from "lru-cache";
import type { Sides } from "../../../protocol/canaries.ts";
import { encodedOnce } from "./encoded.ts";
import type { SeenTimes } from "./standby-reads.ts";
import type { Resolved } from "./tally.ts";

/** The copies of some blobs: those in these stores, on these volumes, or in users' buckets. */
export interface CopySet {
  blobIds: string[];
  stores: string[];
  homeIds: string[];
}

/** A set of copies, with a text that changes whenever one of them comes, changes or goes. */
export interface Stamped {
  copies: CopySet;
  stamp: string;
}

/** What a resolve asks the database about an endpoint. It names copies if it has a plan to check. */
export interface EndpointQuery extends Partial<CopySet> {
  accountId: string;
  name: string;
  endpointId?: string;
  release?: string;
  /** With no release named, it asks for the canary if there is one. */
  isCanary?: boolean;
}

export interface EndpointState extends SeenTimes {
  id: string;
  /** As JSON, which is quick to compare. */
  target: string;
  stamp: string;
  /** Its `percent` is 0 while there is no canary. */
  sides: Sides<string>;
}

/** In place of a plan: the canary's share is not the one by which the workers' side was chosen. */
export interface OtherShare {
  percent: number;
}

export interface RememberedPlan extends Pick<EndpointState, "target" | "stamp"> {
  copies: CopySet;
  resolved: Resolved;
  /** When its URLs are to be signed again. */
  until: number;
}

/** A plan is held as bytes and as objects, which take about twice as much. */
const HELD_PER_ENCODED_BYTE = 3;
/** A small buffer keeps a whole slab of the runtime's pool alive. */
const HELD_PER_PLAN = 8192;
/** No one plan may push out more than this share of the others. */
const LARGEST_SHARE = 1 / 8;

export type RememberedPlans = LRUCache<string, RememberedPlan>;

export function rememberedPlans(mostBytes: number): RememberedPlans {
  return new LRUCache({
    maxSize: mostBytes,
    maxEntrySize: mostBytes * LARGEST_SHARE,
    sizeCalculation: ({ resolved, target }, key) =>
      HELD_PER_PLAN + HELD_PER_ENCODED_BYTE * (encodedOnce(resolved.plan).length + target.length + key.length),
  });
}
