// How a command that fails tells a script why. python/warmstart/__main__.py prints the same.
import { codeOf, messageOf, WarmstartError } from "../../protocol/errors.ts";

/** Read from the arguments themselves, since a wrong call is never parsed to its end. */
export function wantsJson(args: string[]): boolean {
  return args.slice(0, args.includes("--") ? args.indexOf("--") : undefined).includes("--json");
}

export function asFailure(error: unknown): WarmstartError {
  if (error instanceof WarmstartError) return error;
  return new WarmstartError(codeOf(error) === "ENOSPC" ? "disk_full" : "internal", messageOf(error));
}

export function failureJson({ code, message, hint, field, done }: WarmstartError): object {
  return { error: { code, message, hint, field, done } };
}

/** For a command whose result is a report, and which fails if that has bad news. */
export function withVerdict(report: object, isGood: boolean, message: string): object {
  return isGood ? report : { ...report, ...failureJson(new WarmstartError("checks_failed", message)) };
}
