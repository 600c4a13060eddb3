import { WarmstartError } from "../../protocol/errors.ts";

const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;

export type LogLevel = (typeof LOG_LEVELS)[number];

/** Callers pass errors through `messageOf`, which strips signatures and passwords. */
export type Log = (level: LogLevel, message: string, fields?: Record<string, unknown>) => void;

/** A log whose every line says which request or job it belongs to. */
export function withFields(log: Log, shared: Record<string, unknown>): Log {
  return (level, message, fields) => log(level, message, { ...shared, ...fields });
}

export function logLevelIn({ WARMSTART_LOG_LEVEL: value }: { WARMSTART_LOG_LEVEL?: string }): LogLevel {
  const level = LOG_LEVELS.find((each) => each === (value?.trim().toLowerCase() || "info"));
  if (level) return level;
  const hint = `The levels are ${LOG_LEVELS.join(", ")}.`;
  throw new WarmstartError("bad_configuration", `WARMSTART_LOG_LEVEL cannot be ${JSON.stringify(value)}.`, hint);
}

export function logLine(...[level, message, fields]: Parameters<Log>): string {
  return JSON.stringify({ time: new Date().toISOString(), level, message, ...fields });
}

/** One JSON object a line, for the events of level `least` and above. */
export function jsonLog(least: LogLevel, write: (line: string) => void): Log {
  const kept = new Set(LOG_LEVELS.slice(LOG_LEVELS.indexOf(least)));
  return (level, message, fields) => {
    if (kept.has(level)) write(logLine(level, message, fields));
  };
}
