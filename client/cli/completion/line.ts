// Reads and writes words as a shell does, as far as completion needs. It expands nothing and runs nothing.

export interface Line {
  /** Without their quotes and backslashes. The last is the one at the cursor, which may be empty. */
  words: string[];
  /** The quote that is still open at the cursor. */
  quote: "" | "'" | '"';
}

/** A run of spaces, a quoted piece that may lack its end, an escaped character, or plain text. */
const PIECE = /(\s+)|'([^']*)('?)|"((?:\\.?|[^"\\])*)("?)|\\(.?)|[^\s'"\\]+/gs;

export function readLine(text: string): Line {
  const line: Line = { words: [], quote: "" };
  let word = "";
  for (const [piece, space, single, singleEnd, double, doubleEnd, escaped] of text.trimStart().matchAll(PIECE)) {
    if (space) {
      line.words.push(word);
      word = "";
    } else word += single ?? double?.replace(/\\([$`"\\])/g, "$1") ?? escaped ?? piece;
    line.quote = singleEnd === "" ? "'" : doubleEnd === "" ? '"' : "";
  }
  line.words.push(word);
  return line;
}

/** The text as it must be typed inside that quote. */
export function escaped(text: string, quote: Line["quote"]): string {
  if (quote === "'") return text.replaceAll("'", "'\\''");
  if (quote === '"') return text.replace(/[$`"\\]/g, "\\$&").replaceAll("!", '"\\!"');
  return text.replace(/[^\w/.,:@=+%\P{ASCII}-]/gu, "\\$&");
}
