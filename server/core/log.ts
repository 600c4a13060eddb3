export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;

export type LogLevel = (typeof LOG_LEVELS)[number];

/** Callers pass errors through `messageOf`, which strips signatures and passwords. */
export type Log = (level: LogLevel, message: string, fields?: Record<string, unknown>) => void;

/** A log whose every line says which request or job it belongs to. */
export function withFields(log: Log, shared: Record<string, unknown>): Log {
  return (level, message, fields) => log(level, message, { ...shared, ...fields });
}
