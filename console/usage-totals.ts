import { sum } from "../protocol/quantities.ts";
import type { UsageDay } from "../protocol/wire/monitoring.ts";

export type VolumeUsage = Omit<UsageDay, "day" | "hitRate">;

/** Each volume over all the days, the dearest first. What it stores is as of its last day. */
export function byVolume(days: UsageDay[]): VolumeUsage[] {
  const groups = new Map<string, UsageDay[]>();
  for (const day of days) groups.set(day.volume, [...(groups.get(day.volume) ?? []), day]);
  return [...groups.values()]
    .flatMap((own) =>
      own.slice(-1).map(({ volume, kind, storedBytes }) => ({
        volume,
        kind,
        storedBytes,
        readRequests: sum(own, (day) => day.readRequests),
        writeRequests: sum(own, (day) => day.writeRequests),
        plannedBytes: sum(own, (day) => day.plannedBytes),
        cost: sum(own, (day) => day.cost),
      })),
    )
    .sort((a, b) => b.cost - a.cost || b.storedBytes - a.storedBytes);
}

/** The `count` days that end with `last`, oldest first. */
export function daysUpTo(last: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => {
    const day = new Date(last);
    day.setUTCDate(day.getUTCDate() - (count - 1 - index));
    return day.toISOString().slice(0, 10);
  });
}
