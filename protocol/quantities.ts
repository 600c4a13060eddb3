import { WarmstartError } from "./errors.ts";

const SIZE_PREFIXES = ["", "k", "m", "g", "t", "p"];
const MS_PER_UNIT: Record<string, number> = { ms: 1, s: 1e3, m: 60e3, h: 3600e3, d: 86_400e3 };

/** Reads `500MB`, `100 gb` or `1.5TiB` as bytes. */
export function parseSize(text: string): number {
  const match = /^(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?$/.exec(text.trim().toLowerCase());
  const bytes =
    match && Math.round(Number(match[1]) * (match[3] ? 1024 : 1000) ** SIZE_PREFIXES.indexOf(match[2] ?? ""));
  if (!bytes || !Number.isSafeInteger(bytes)) {
    throw new WarmstartError("invalid", `"${text}" is not a size.`, "Write it like 500MB, 100GB or 1.5TiB.");
  }
  return bytes;
}

/** Reads `90s`, `2 h` or `1h30m` as milliseconds. A bare number is seconds. */
export function parseDuration(text: string): number {
  const compact = text
    .toLowerCase()
    .replaceAll(/\s/g, "")
    .replace(/^[\d.]+$/, "$&s");
  const term = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/gy;
  const ms = sum(compact.matchAll(term), ([, count, unit = ""]) => Number(count) * (MS_PER_UNIT[unit] ?? 0));
  if (compact === "" || compact.replace(term, "") !== "" || ms > Number.MAX_SAFE_INTEGER) {
    throw new WarmstartError("invalid", `"${text}" is not a duration.`, "Write it like 90s, 15m, 2h or 7d.");
  }
  return ms;
}

/** Three digits and a decimal unit. With `Math.ceil`, the text reads back as at least `bytes`. */
export function formatSize(bytes: number, round: (value: number) => number = Math.round): string {
  if (bytes < 1000) return `${round(bytes)} B`;
  const power = Math.min(Math.floor(Math.log10(bytes) / 3), SIZE_PREFIXES.length - 1);
  const step = 10 ** (Math.floor(Math.log10(bytes)) - 2);
  return `${(round(bytes / step) * step) / 1000 ** power} ${SIZE_PREFIXES[power]?.toUpperCase()}B`;
}

/** `toLocaleString` would cost a short command a fifth of its time, to load the locale. */
export function withCommas(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** `1 file`, `2,048 files`, `3 copies`. */
export function counted(count: number, noun: string): string {
  return `${withCommas(count)} ${count === 1 ? noun : `${noun.replace(/(?<![aeiou])y$/, "ie")}s`}`;
}

/** Rounded down, so that 100% means all. */
export function percent(part: number, whole: number): string {
  return `${whole === 0 ? 100 : Math.floor((100 * part) / whole)}%`;
}

export function sum<T>(items: Iterable<T>, amount: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += amount(item);
  return total;
}

export function totalSize(files: Iterable<{ size: number }>): number {
  return sum(files, ({ size }) => size);
}

export function clamp(value: number, least: number, most: number): number {
  return Math.min(Math.max(value, least), most);
}
