import { WarmstartError } from "../../protocol/errors.ts";
import { LOG_LEVELS, type Log, type LogLevel } from "../core/log.ts";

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
