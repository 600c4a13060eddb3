import { shortVersion } from "../../protocol/names.ts";
import { counted, formatSize } from "../../protocol/quantities.ts";
import type { FileCount } from "../../protocol/wire/files.ts";
import type { MountedVersion } from "../../protocol/wire/plans.ts";

/** A line of output, or nothing where `condition && text` does not apply. */
export type Line = string | false | undefined;

/** Users' text stays text on a terminal too: control characters are shown, not obeyed. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

/** Lines with their columns aligned. */
export function table(cells: string[][]): string[] {
  const rows = cells.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of rows)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  const padded = rows.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)));
  return padded.map((row) => row.join("  ").trimEnd());
}

/** What an empty list says, where `usual` would be wrong after a search. */
export function noneFound({ search }: { search?: string }, usual: string): string {
  return search ? `None has "${search}" in it.` : usual;
}

/** A table under its header or, if it has no rows, the sentence `whenEmpty`. */
export function listing(header: string[], rows: string[][], whenEmpty: string): string[] {
  return rows.length > 0 ? table([header, ...rows]) : [whenEmpty];
}

export function indented(lines: Line[]): string[] {
  return lines.flatMap((line) => (typeof line === "string" ? `  ${line}` : []));
}

/** An indented table of names and values. Those with no value are left out. */
export function factTable(facts: Record<string, Line>): string[] {
  return indented(table(Object.entries(facts).flatMap(([name, value]) => (value ? [[name, value]] : []))));
}

/** The phrases that apply, as one text. */
export function joined(phrases: Line[], separator: string): string {
  return phrases.filter(Boolean).join(separator);
}

export function formatFiles({ files, bytes }: FileCount): string {
  return `${counted(files, "file")}, ${formatSize(bytes)}`;
}

/** The same, for the middle of a sentence. */
export function formatAmount({ files, bytes }: FileCount): string {
  return `${counted(files, "file")} (${formatSize(bytes)})`;
}

export function formatTime(iso: string): string {
  return `${iso.slice(0, 16).replace("T", " ")} UTC`;
}

export function formatModels(models: MountedVersion[]): string {
  return models
    .map(({ model, version, subdir }) => `${model}@${shortVersion(version)}${subdir ? `=${subdir}` : ""}`)
    .join(", ");
}
