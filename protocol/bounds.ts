// The checks of limits that apply in more than one place.

import { badSource, WarmstartError } from "./errors.ts";
import { MAX_FILE_BYTES, MAX_VERSION_FILES } from "./limits.ts";
import { counted, withCommas } from "./quantities.ts";

const [QUOTE, BACKSLASH, COMMA, BRACKET, BRACE] = [...'"\\,[{'].map((mark) => mark.charCodeAt(0));

/** `what` is the subject of the error's sentence. */
export function checkFileCount(files: number, what: string): void {
  if (files <= MAX_VERSION_FILES) return;
  throw badSource(
    `${what} has more than ${counted(MAX_VERSION_FILES, "file")}.`,
    "Publish folders of small files with --pack, which makes each one file.",
  );
}

export function checkFileSize(size: number, what: string): void {
  if (size <= MAX_FILE_BYTES) return;
  throw new WarmstartError(
    "invalid",
    `${what} has ${withCommas(size)} bytes, and a file has ${MAX_FILE_BYTES / 2 ** 40} TiB at most.`,
  );
}

/** Counts the values in JSON text without parsing it, which would spend memory. An empty array or object counts twice. */
export function hasMoreValuesThan(most: number, json: string): boolean {
  if (json.length < most) return false;
  let [values, isInString] = [1, false];
  for (let at = 0; at < json.length && values <= most; at++) {
    const mark = json.charCodeAt(at);
    if (mark === QUOTE) isInString = !isInString;
    else if (isInString) at += Number(mark === BACKSLASH);
    else if (mark === COMMA || mark === BRACKET || mark === BRACE) values++;
  }
  return values > most;
}
