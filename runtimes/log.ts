import type { Log } from "../core/context.ts";

/** One JSON object a line. Callers pass errors through `messageOf`, which strips signatures and passwords. */
export function jsonLog(write: (line: string) => void): Log {
  return (level, message, fields) =>
    write(JSON.stringify({ time: new Date().toISOString(), level, message, ...fields }));
}
