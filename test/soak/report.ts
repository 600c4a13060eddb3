import { sum } from "../../protocol/quantities.ts";
import type { CrashRun } from "./crashes.ts";
import { DRILLS } from "./drills.ts";
import { VICTIMS } from "./kills.ts";
import type { Counts } from "./traffic.ts";

const COLUMNS = ["acknowledged", "refused", "failed", "inDoubt"] as const;
const MOST_VIOLATIONS = 30;

export function progressOf({ traffic, killed, drilled, settings, phase }: CrashRun, seconds: number): string {
  const operations = `${traffic.acknowledged} of ${settings.operations} operations`;
  const faults = `${killed.length} of ${settings.kills} kills, ${drilled.length} of ${settings.drills} drills`;
  return `${Math.round(seconds)} s: ${operations}, ${faults}; ${phase}`;
}

export function summaryOf(run: CrashRun): string {
  const { traffic, killed, drilled, seen, evicted, compactReads, trafficMs, atRest, violations } = run;
  const all = [...traffic.counts];
  const line = (name: string, cells: (string | number)[]): string =>
    name.padEnd(28) + cells.map((cell) => String(cell).padStart(14)).join("");
  const total = (name: string, counts: Counts[]): string =>
    line(
      name,
      COLUMNS.map((column) => sum(counts, (each) => each[column])),
    );
  const writes = all.filter(([{ isWrite }]) => isWrite);
  return [
    line("operation", ["acknowledged", "refused", "failed", "in doubt"]),
    ...all.map(([{ name }, counts]) => total(name, [counts])),
    total(
      "all writes",
      writes.map(([, counts]) => counts),
    ),
    total("all", [...traffic.counts.values()]),
    "",
    line("victim", ["kills"]),
    ...VICTIMS.map((victim) => line(victim, [killed.filter((each) => each === victim).length])),
    line("all", [killed.length]),
    "",
    line("drill", ["runs"]),
    ...DRILLS.map((drill) => line(drill, [drilled.filter((each) => each === drill).length])),
    "",
    `Pieces were read ${seen.piecesByUrl} times by their URLs, and ${seen.piecesServed - seen.piecesByUrl} times by pulls. Runners were killed in ${seen.killsInMidFill} fills.`,
    `Without Postgres, ${seen.degradedStarts} workers started, and revoked keys were refused ${seen.revokedKeysRefused} times.`,
    `Without the global store, ${seen.startsWithoutGlobalStore} workers started.`,
    `${seen.strangersRefused} unknown keys were refused, beside ${seen.stalledConnections} stalled connections.`,
    `The traffic took ${Math.round(trafficMs / 1000)} s, and evicted at least ${evicted.size} replicas.`,
    `Compact copies were read ${compactReads.byUrl} times by their URLs, and by ${compactReads.byPull} pulls.`,
    `${run.deltas.size} deltas were seen in the stores, and ${run.deltaPulls} pulls read one.`,
    `${run.listener.counts.delivered} events were delivered, after ${run.listener.counts.failedAttempts} attempts that the receiver failed.`,
    `At rest, ${atRest.checked} files, keys, versions, tags and endpoints were checked, and ${atRest.objects} objects listed.`,
    ...violations.slice(0, MOST_VIOLATIONS).map((message) => `VIOLATION: ${message}`),
    violations.length > 0
      ? `${violations.length} violations.`
      : "No acknowledged write was lost, no wrong byte served and nothing leaked, `check --deep` is clean, and `recover` brought all back.",
  ].join("\n");
}
