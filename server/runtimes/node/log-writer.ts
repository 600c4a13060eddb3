import type { Writable } from "node:stream";
import { logLine } from "../../core/log.ts";

/** About four seconds of lines at the highest rate of resolves. */
const MOST_UNREAD_BYTES = 4 * 2 ** 20;

/**
 * Writes the lines of one turn of the event loop in one call. A reader that falls behind costs the service neither
 * time nor memory: lines are dropped, and their number is logged once it has caught up.
 */
class LogWriter {
  #lines: string[] = [];
  #dropped = 0;

  constructor(private readonly stream: Writable) {}

  write(line: string): void {
    if (this.#lines.push(line) === 1) setImmediate(() => this.flush());
  }

  flush(): void {
    const lines = this.#lines;
    if (lines.length === 0) return;
    this.#lines = [];
    if (this.stream.writableLength > MOST_UNREAD_BYTES) {
      this.#dropped += lines.length;
      return;
    }
    if (this.#dropped > 0)
      lines.unshift(logLine("warn", "nothing was reading the log, so lines were dropped", { lines: this.#dropped }));
    this.#dropped = 0;
    this.stream.write(`${lines.join("\n")}\n`);
  }
}

export function stderrWriter(): (line: string) => void {
  const writer = new LogWriter(process.stderr);
  process.once("exit", () => writer.flush());
  return (line) => writer.write(line);
}
