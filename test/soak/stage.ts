import type { Actor } from "./actor.ts";
import type { Cluster } from "./cluster.ts";
import type { Dice } from "./dice.ts";
import type { Holdings } from "./ledger.ts";

/** What the drills have met. A run in which one of these stays at 0 has not tested it. */
export function nothingSeen() {
  return {
    piecesByUrl: 0,
    /** By pulls too. */
    piecesServed: 0,
    killsInMidFill: 0,
    degradedStarts: 0,
    revokedKeysRefused: 0,
    startsWithoutGlobalStore: 0,
    strangersRefused: 0,
    stalledConnections: 0,
  };
}

/** What a drill works with. Its two actors take no part in the traffic, so all that they ask for has to succeed. */
export interface Stage {
  cluster: Cluster;
  dice: Dice;
  /** Its endpoint is in a region that only bursts read from. */
  coldActor: Actor;
  /** Its endpoint is small, and always has room. */
  warmActor: Actor;
  /** Those of the traffic's actors. */
  everybody: Holdings[];
  seen: ReturnType<typeof nothingSeen>;
}
