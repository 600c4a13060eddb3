// A blob's heat on a volume is its count of reads, in which each read weighs half as much after every half-life.
// It is kept as log2 of that count scaled to a fixed moment, so old values never need updating to be compared.
import { type SQL, sql } from "drizzle-orm";

/** A burst of a thousand reads counts as one after ten of these, a day and a half. */
export const HALF_LIFE_MS = 4 * 3600_000;

/** Past this difference the colder of two heats adds nothing that a double can hold. */
const NEGLIGIBLE = 60;

export function heatOf(reads: number, atMs: number): number {
  return Math.log2(reads) + atMs / HALF_LIFE_MS;
}

export function addHeat(a: number, b: number): number {
  return Math.max(a, b) + Math.log2(1 + 2 ** -Math.abs(a - b));
}

/** `addHeat`, for the database to do under its row lock. */
export function addHeatInSql(a: SQL, b: SQL): SQL {
  return sql`greatest(${a}, ${b}) + ln(1 + power(2::float8, -least(abs(${a} - ${b}), ${NEGLIGIBLE}))) / ln(2::float8)`;
}
