// Readers for what people type after a flag. One that throws makes the call a wrong one, with exit status 2.
import { InvalidArgumentError } from "commander";
import { WarmstartError } from "../../protocol/errors.ts";
import { parseRef } from "../../protocol/names.ts";
import { parseDuration, parseSize } from "../../protocol/quantities.ts";
import { suggest } from "../../protocol/suggest.ts";

/** Makes a reader of a parser that throws `WarmstartError`. */
export function reading<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      if (!(error instanceof WarmstartError)) throw error;
      throw new InvalidArgumentError([error.message, error.hint].filter(Boolean).join(" "));
    }
  };
}

/** Keeps the text as typed, once `check` has accepted it. It is for a path, in which every space counts. */
export function checkedAsTyped(check: (text: string) => unknown): (text: string) => string {
  return reading((text) => {
    check(text);
    return text;
  });
}

/** The same for a name, which loses the spaces around it. */
export function checkedBy(check: (text: string) => unknown): (text: string) => string {
  return (text) => checkedAsTyped(check)(text.trim());
}

export const size = reading(parseSize);
export const duration = reading(parseDuration);
export const modelRef = checkedBy(parseRef);

export function nonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("It is empty.");
  return text;
}

export function repeated<T>(parse: (text: string) => T): (text: string, before: T[] | undefined) => T[] {
  return (text, before = []) => [...before, parse(text)];
}

export function commaList(text: string, before: string[] = []): string[] {
  return [...before, ...text.split(/[,\s]+/).filter(Boolean)];
}

/** An empty value adds nothing, and so clears a list that would otherwise be kept. */
export function globList(text: string, before: string[] = []): string[] {
  return text.trim() === "" ? before : [...before, text];
}

/** The reader carries its `choices`, for completion. */
export function oneOf<T extends string>(choices: readonly T[], plural: string): (text: string) => T {
  const reader = (text: string): T => {
    const choice = choices.find((candidate) => candidate === text.trim().toLowerCase());
    if (choice === undefined) throw new InvalidArgumentError(suggest(text, choices, plural));
    return choice;
  };
  return Object.assign(reader, { choices });
}

export function percentage(text: string): number {
  const digits = /^(\d+(?:\.\d+)?)%?$/.exec(text.trim())?.[1];
  if (digits !== undefined && Number(digits) <= 100) return Number(digits);
  throw new InvalidArgumentError("Give a percentage from 0 to 100.");
}

export function wholeNumber(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text.trim()) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}

/** How the help gives the settings of a command that acts as a worker. */
export const WORKER_DEFAULTS = {
  endpoint: "(default: $WARMSTART_ENDPOINT, else the worker key's own, else $RUNPOD_ENDPOINT_ID)",
  region: "(default: $WARMSTART_REGION, else $RUNPOD_DC_ID)",
};
