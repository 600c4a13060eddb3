/** Lines that belong together: a paragraph, a table or a block of code. */
export type Block = string;

export const GENERATED = "<!-- Written by `npm run docs`. Change the code that it comes from, and not this file. -->";

/** Keeps what would be markup as text, but for code spans, which descriptions do use. */
export function plain(text: string): string {
  return text.replace(/`[^`]*`|[\\*<[$]/g, (found) => (found.length > 1 ? found : `\\${found}`));
}

export function sentence(text: string): string {
  return plain(text.charAt(0).toUpperCase() + text.slice(1)).replace(/\.?$/, ".");
}

/** A link to a heading of the same page, by GitHub's rule for anchors. */
export function linkTo(heading: string): string {
  const anchor = heading.toLowerCase().replace(/[^\w -]/g, "");
  return `[${heading}](#${anchor.replaceAll(" ", "-")})`;
}

/** Nothing, if there are no rows. */
export function table(header: string[], rows: string[][]): Block[] {
  const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return rows.length > 0 ? [[header, header.map(() => "---"), ...rows].map(line).join("\n")] : [];
}

/** Nothing, if there are no lines. */
export function code(language: string, lines: string[]): Block[] {
  return lines.length > 0 ? [[`\`\`\`${language}`, ...lines, "```"].join("\n")] : [];
}
