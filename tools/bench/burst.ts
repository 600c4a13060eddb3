// Workers that start in a cold region: many together, and one alone.

import { range } from "../../protocol/batches.ts";
import { ColdRegion, type ColdStart } from "./cold-region.ts";
import { entrants, PULLS } from "./contestants.ts";
import { asTimes, atMost, type Contestant, FAR_LINK, type Finding, race, type Settings } from "./measure.ts";
import type { Case, Rig } from "./rig.ts";

/** Every worker of a burst has its folder on this machine, and `--quick` has to end within three minutes. */
const MOST_MIB = { burst: 128, quickBurst: 64, fastBurst: 256, quickAlone: 1024 };
/** Bytes a second that two cores can serve to all the workers with room to spare. It sets the slow link's rate. */
const SERVED_RATE = 80e6;
const SLOW_RUNNER_RATE = FAR_LINK.rate / 5;
const KILL_AT = 0.4;
/** The goal for fifty workers is stricter than the target for twenty. */
const MOST_CROSSED = { target: 1.2, goal: 1.05, goalFrom: 50 };

type Part = (rig: Rig, settings: Settings, names: string[]) => Promise<Finding[]>;

function burstOf({ workers }: Settings, names: string[]): string[] {
  return range(0, workers).map((worker) => names[worker % names.length] ?? "");
}

function burstRegion(rig: Rig, { mib, allPeers }: Settings): Promise<ColdRegion> {
  return ColdRegion.prepare(rig, "burst", { mib: Math.min(mib, allPeers ? MOST_MIB.burst : MOST_MIB.quickBurst) });
}

async function together(rig: Rig, settings: Settings, names: string[]): Promise<Finding[]> {
  const { workers } = settings;
  const [region, clients] = [await burstRegion(rig, settings), burstOf(settings, names)];
  const rate = SERVED_RATE / workers;
  const direct = await region.start({ clients: clients.slice(0, 1), rate, isDirect: true });
  const lone = await region.start({ clients: clients.slice(0, 1), rate });
  const burst = await region.start({ clients, rate, isThorough: true });
  await region.remove();
  const most = workers >= MOST_CROSSED.goalFrom ? MOST_CROSSED.goal : MOST_CROSSED.target;
  const times = `${burst.seconds.toFixed(1)} s to ${lone.seconds.toFixed(1)} s`;
  return [
    atMost(`${workers} workers together, bytes across the link to the model's`, burst.crossed, most, asTimes),
    atMost(`the slowest of them, to a lone worker's time (${times})`, burst.seconds / lone.seconds, 1.5, asTimes),
    atMost("that lone worker, to its time from home over that link", lone.seconds / direct.seconds, 1.1, asTimes),
    atMost("of the burst, failed or with wrong bytes", burst.wrong, 0, String),
  ];
}

/** The first of them begins as a lone worker does, and here that costs the most. */
async function onFastLink(rig: Rig, settings: Settings, names: string[]): Promise<Finding[]> {
  const region = await ColdRegion.prepare(rig, "fast", { mib: Math.min(settings.mib, MOST_MIB.fastBurst) });
  const { crossed } = await region.start({ clients: burstOf(settings, names) });
  await region.remove();
  const name = `${settings.workers} workers together on the usual link, bytes across it to the model's`;
  return [atMost(name, crossed, MOST_CROSSED.target, asTimes)];
}

async function withRunnerKilled(rig: Rig, settings: Settings, names: string[]): Promise<Finding[]> {
  const [region, clients] = [await burstRegion(rig, settings), burstOf(settings, names)];
  // The link is wide here, since every worker ends up reading its own copy of the rest.
  const runnerRate = (4 * SERVED_RATE) / settings.workers;
  const { wrong } = await region.start({ clients, runnerRate, killAt: KILL_AT, isThorough: true });
  await region.remove();
  return [atMost("of a burst whose runner is killed in mid-fill, failed or with wrong bytes", wrong, 0, String)];
}

async function alone(rig: Rig, { mib, runs, allPeers }: Settings, names: string[], bf16: boolean): Promise<Finding[]> {
  const what = bf16 ? "BF16" : "random bytes";
  const region = await ColdRegion.prepare(rig, what, {
    mib: allPeers ? mib : Math.min(mib, MOST_MIB.quickAlone),
    bf16,
  });
  const ways: Record<string, Partial<ColdStart>> = {
    direct: { isDirect: true },
    cold: {},
    ...(!bf16 && { "slow runner": { runnerRate: SLOW_RUNNER_RATE } }),
  };
  const crossed = new Map<string, number>();
  const contestants: Record<string, Contestant> = {};
  for (const client of names) {
    for (const [way, start] of Object.entries(ways)) {
      contestants[`${client}, ${way}`] = async () => {
        const outcome = await region.start({ ...start, clients: [client] });
        crossed.set(`${client}, ${way}`, outcome.crossed);
        return outcome.seconds;
      };
    }
  }
  const time = await race(`A lone worker with ${what}, seconds`, allPeers ? runs : 1, contestants);
  await region.remove();
  return names.flatMap((client) =>
    Object.keys(ways)
      .slice(1)
      .map((way) => {
        const [name, direct] = [`${client}, ${way}`, `${client}, direct`];
        const finding = atMost(
          `${name}: alone with ${what}, to its time from home`,
          time(name) / time(direct),
          1.1,
          asTimes,
        );
        const bytes = asTimes((crossed.get(name) ?? 0) / (crossed.get(direct) ?? 0));
        return { ...finding, result: `${finding.result}, with ${bytes} the bytes by then` };
      }),
  );
}

export const BURST_ROWS: Record<string, Part> = {
  together,
  fast: onFastLink,
  killed: withRunnerKilled,
  alone: (rig, settings, names) => alone(rig, settings, names, false),
  "alone-bf16": (rig, settings, names) => alone(rig, settings, names, true),
};

export const burstIntoColdRegion: Case = async (rig, settings) => {
  const findings: Finding[] = [];
  for (const [name, run] of Object.entries(BURST_ROWS))
    if (settings.rows?.includes(name) ?? true) findings.push(...(await run(rig, settings, entrants(settings, PULLS))));
  return findings;
};
