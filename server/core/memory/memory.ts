import type { Bucket } from "../../stores/bucket.ts";
import type { AccessKey, Caller } from "../caller.ts";
import type { Allowance } from "./allowance.ts";
import { ExpiringMap } from "./expiring-map.ts";
import { Tally } from "./tally.ts";
import { Traffic } from "./traffic.ts";

/** What a process holds between requests. All of it may be lost. */
export interface Memory {
  callers: ExpiringMap<Caller>;
  accessKeys: ExpiringMap<AccessKey>;
  /** By key id, so a bearer key and its S3 pair share one. */
  allowances: ExpiringMap<Allowance>;
  /** The ids of the keys whose use has been noted lately. */
  notedKeys: ExpiringMap<true>;
  signedUrls: ExpiringMap<string>;
  buckets: ExpiringMap<Bucket>;
  /** The shards that an index names, by its blob. */
  shardIndexes: ExpiringMap<string[]>;
  /** Where the Hub redirected a file of an import, or will have once it answers. */
  hubLocations: ExpiringMap<Promise<URL | undefined>>;
  /** When a used-up rate limit of the Hub resets. */
  hubResets: ExpiringMap<number>;
  tally: Tally;
  traffic: Traffic;
}

const MOST_CALLERS = 10_000;
const MOST_BUCKETS = 100;
const MOST_SHARD_INDEXES = 200;
const MOST_HUB_ENTRIES = 5000;
/** About 15 MB, which the edge runtime can spare. */
const MOST_SIGNED_URLS = 20_000;

export function createMemory(): Memory {
  return {
    callers: new ExpiringMap(MOST_CALLERS),
    accessKeys: new ExpiringMap(MOST_CALLERS),
    allowances: new ExpiringMap(MOST_CALLERS),
    notedKeys: new ExpiringMap(MOST_CALLERS),
    signedUrls: new ExpiringMap(MOST_SIGNED_URLS),
    buckets: new ExpiringMap(MOST_BUCKETS),
    shardIndexes: new ExpiringMap(MOST_SHARD_INDEXES),
    hubLocations: new ExpiringMap(MOST_HUB_ENTRIES),
    hubResets: new ExpiringMap(MOST_HUB_ENTRIES),
    tally: new Tally(),
    traffic: new Traffic(),
  };
}
