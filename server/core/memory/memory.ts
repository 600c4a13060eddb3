import { LRUCache } from "lru-cache";
import type { Bucket } from "../../stores/bucket.ts";
import type { Caller } from "../caller.ts";
import { OutageState } from "./outage-state.ts";
import { PacedBatches } from "./paced-batches.ts";
import { type FoundKey, MOST_CALLERS, RememberedKeys } from "./remembered-keys.ts";
import { type RememberedPlans, rememberedPlans } from "./remembered-plans.ts";
import { StandbyMemory } from "./standby-reads.ts";
import { Tally } from "./tally.ts";
import { Watches } from "./watches.ts";

const MOST_ENDED_LINKS = 1000;
const MOST_BUCKETS = 100;
const MOST_SHARD_INDEXES = 200;
const MOST_HUB_ENTRIES = 5000;
/** About 15 MB, which the edge runtime can spare. */
const MOST_SIGNED_URLS = 20_000;
/** About 200 plans for models of 16 GB. */
const MOST_PLAN_BYTES = 64 * 2 ** 20;

/** What a process holds between requests. All of it may be lost. */
export class Memory {
  readonly operator = new ExpiringCache<Caller>(1);
  readonly keys = new RememberedKeys();
  /** The look-ups of keys that this process has not admitted before. */
  readonly newKeys = new PacedBatches<FoundKey>();
  /** By key id, so a bearer key and its S3 pair share one. */
  readonly allowances = new LRUCache<string, Allowance>({ max: MOST_CALLERS, memoMethod: () => new Allowance() });
  /** The ids of the keys whose use has been noted lately. */
  readonly notedKeys = new ExpiringCache<true>(MOST_CALLERS);
  /** The downloads behind fills whose wants have been noted lately. */
  readonly notedReaders = new ExpiringCache<true>(MOST_CALLERS);
  readonly signedUrls = new ExpiringCache<string>(MOST_SIGNED_URLS);
  readonly buckets = new ExpiringCache<Bucket>(MOST_BUCKETS);
  /** The shards that an index names, by its blob. */
  readonly shardIndexes = new ExpiringCache<string[]>(MOST_SHARD_INDEXES);
  /** Where the Hub redirected a file of an import, or will have once it answers. */
  readonly hubLocations = new ExpiringCache<Promise<URL | undefined>>(MOST_HUB_ENTRIES);
  /** When a used-up rate limit of the Hub resets. */
  readonly hubResets = new ExpiringCache<number>(MOST_HUB_ENTRIES);
  /** For the lines about requests with no valid key: how many may be written, and how many were not since the last. */
  readonly strangersLog = { allowance: new Allowance(), leftOut: 0 };
  /** Why a link that this service made no longer works, by its token. */
  readonly endedLinks = new ExpiringCache<Error>(MOST_ENDED_LINKS);
  readonly standby = new StandbyMemory();
  /** How many health checks may ask the database, and what the latest one found. */
  readonly health: { allowance: Allowance; latest?: PromiseSettledResult<"ok" | "degraded"> } = {
    allowance: new Allowance(),
  };
  readonly watches = new Watches();
  readonly traffic = new Traffic();
  readonly outage = new OutageState();
  /** Each flush replaces it. */
  tally = new Tally();
  /** By their requests. */
  readonly plans: RememberedPlans;

  constructor(mostPlanBytes = MOST_PLAN_BYTES) {
    this.plans = rememberedPlans(mostPlanBytes);
  }
}

/** An LRU cache whose entries end at a given time. Its callers pass the time, so that it follows the context's clock. */
class ExpiringCache<V> {
  readonly #entries: LRUCache<string, { value: V; until: number }>;

  constructor(max: number) {
    this.#entries = new LRUCache({ max });
  }

  get(key: string, now: number): V | undefined {
    const entry = this.#entries.get(key);
    return entry && now < entry.until ? entry.value : undefined;
  }

  set(key: string, value: V, until: number): V {
    this.#entries.set(key, { value, until });
    return value;
  }
}

/** A token bucket. It counts what has been used, so a new one is full whatever the rate. */
export class Allowance {
  #used = 0;
  #seenAt = 0;

  /** Takes one request's share and gives 0, or takes nothing and gives the milliseconds until there is one. */
  take(now: number, perSecond: number, burstMs: number): number {
    const burst = (perSecond * burstMs) / 1000;
    // Neither a clock that is set back nor a limit that is lowered may lock the key out for long.
    const regained = (Math.max(0, now - this.#seenAt) * perSecond) / 1000;
    this.#used = Math.max(0, Math.min(this.#used, burst) - regained);
    this.#seenAt = now;
    const lacking = this.#used + 1 - burst;
    if (lacking > 0) return (lacking * 1000) / perSecond;
    this.#used += 1;
    return 0;
  }
}

/** Upper bounds, in seconds. A resolve takes a few milliseconds beside its database, and more in a burst. */
const RESOLVE_BOUNDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

export type Surface = "api" | "s3" | "hub" | "runpod" | "store" | "other";

export type DropReason = "stalled" | "crowded" | "memory" | "pipelining";

/** What this process has answered since it started. */
export class Traffic {
  /** By surface, then by status. */
  readonly requests = new Map<Surface, Map<number, number>>();
  /** `within` counts those that took no longer than each of the bounds. */
  readonly resolves = { count: 0, seconds: 0, within: RESOLVE_BOUNDS.map((bound) => ({ bound, count: 0 })) };
  /** The connections that it has cut off. */
  readonly dropped: Record<DropReason, number> = { stalled: 0, crowded: 0, memory: 0, pipelining: 0 };

  answered(surface: Surface, status: number): void {
    const counts = this.requests.get(surface) ?? new Map<number, number>();
    this.requests.set(surface, counts.set(status, (counts.get(status) ?? 0) + 1));
  }

  resolved(seconds: number): void {
    this.resolves.count++;
    this.resolves.seconds += seconds;
    for (const bucket of this.resolves.within) if (seconds <= bucket.bound) bucket.count++;
  }
}
