// A drill is a fault that lasts, with checks of what must still work meanwhile. Drills and kills take turns.

import { range } from "../../protocol/batches.ts";
import { until } from "../support/processes.ts";
import { query } from "../support/servers.ts";
import { operatorOf } from "./actor.ts";
import { burst, burstWithKills } from "./bursts.ts";
import type { Cluster } from "./cluster.ts";
import { globalStoreDown, postgresSilent, postgresStopped } from "./outages.ts";
import type { Stage } from "./stage.ts";
import { strangers } from "./strangers.ts";
import { inTime } from "./traffic.ts";

const RUNS = {
  "burst, runners killed": burstWithKills,
  "postgres stopped": postgresStopped,
  "postgres silent": postgresSilent,
  "global store down": globalStoreDown,
  strangers,
  burst,
};
export type Drill = keyof typeof RUNS;
export const DRILLS = Object.keys(RUNS) as Drill[];

export function planDrills(count: number): Drill[] {
  return range(0, count).map((at) => DRILLS[at % DRILLS.length] as Drill);
}

/** Each process notices by itself that what was away is back. */
async function untilWhole({ apis, folder, databaseUrl }: Cluster): Promise<void> {
  const isUp = async (): Promise<boolean> =>
    (await query(databaseUrl, "select from stores where problem is not null")).length === 0;
  await until("every store is known to be up", isUp);
  await Promise.all(apis.map((api) => operatorOf(api, folder).listVolumes()));
}

export async function runDrill(stage: Stage, drill: Drill): Promise<void> {
  await untilWhole(stage.cluster);
  await inTime(RUNS[drill](stage));
  await untilWhole(stage.cluster);
}
