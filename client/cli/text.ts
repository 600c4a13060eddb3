import { shortVersion } from "../../protocol/names.ts";
import type { MountedVersion } from "../../protocol/wire/plans.ts";

/** Users' text stays text on a terminal too: control characters are shown, not obeyed. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

/** Lines with their columns aligned. */
export function table(rows: string[][]): string[] {
  const widths: number[] = [];
  for (const row of rows)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

export function formatTime(iso: string): string {
  return `${iso.slice(0, 16).replace("T", " ")} UTC`;
}

/** Rounded down, so that 100% means all. */
export function percent(part: number, whole: number): string {
  return `${whole === 0 ? 100 : Math.floor((100 * part) / whole)}%`;
}

export function formatModels(models: MountedVersion[]): string {
  return models
    .map(({ model, version, subdir }) => `${model}@${shortVersion(version)}${subdir ? `=${subdir}` : ""}`)
    .join(", ");
}

/** As one word for a shell. */
export function quoted(text: string): string {
  return /^[\w/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
