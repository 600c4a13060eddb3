import type { BucketAddress } from "../protocol/wire/volumes.ts";

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;

export function formatSeconds(seconds: number): string {
  return seconds < 0.9995
    ? `${Math.round(seconds * 1000)} ms`
    : `${Number(seconds.toPrecision(seconds < 10 ? 2 : 3))} s`;
}

export function formatAge(ms: number): string {
  if (ms < MINUTE_MS) return "just now";
  if (ms < HOUR_MS) return `${Math.floor(ms / MINUTE_MS)} min ago`;
  return ms < 2 * DAY_MS ? `${Math.floor(ms / HOUR_MS)} h ago` : `${Math.floor(ms / DAY_MS)} days ago`;
}

export function formatClock(time: number | string): string {
  return new Date(time).toLocaleTimeString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export function formatDay(time: number | string, timeZone?: string): string {
  return new Date(time).toLocaleDateString("en", { month: "short", day: "numeric", timeZone });
}

/** The operator may name any currency, so it is shown as written. */
export function formatCost(cost: number, currency: string): string {
  const digits = cost > 0 && cost < 1 ? 4 : 2;
  return `${cost.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })} ${currency}`;
}

export function formatBucket({ bucket, prefix }: BucketAddress): string {
  return `s3://${bucket}/${prefix}`;
}
