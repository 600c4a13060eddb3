import { clamp, formatSize, percent } from "../../protocol/quantities.ts";
import type { Observer, Progress } from "../library/observer.ts";
import { printable } from "./text.ts";

const REDRAW_MS = 100;
/** Where there is no terminal, a task that is not over within this time gets a line this often. */
const LINE_EVERY_MS = 2000;
const BAR_CELLS = { least: 5, most: 30 };

interface Task extends Progress {
  startedAt: number;
  updatedAt: number;
  printedAt: number;
}

/** Shows notes, and a bar for each task on a terminal or plain lines elsewhere. */
export class ProgressView implements Observer {
  readonly #tasks = new Map<string, Task>();
  #drawnLines = 0;
  #drawnAt = 0;

  constructor(private readonly stream: NodeJS.WriteStream) {}

  readonly onProgress = (progress: Progress): void => {
    const now = performance.now();
    const old = this.#tasks.get(progress.task);
    if (old?.doneBytes === progress.doneBytes) return;
    const task = { startedAt: now, printedAt: now, ...old, ...progress, updatedAt: now };
    this.#tasks.set(task.task, task);
    const isDone = task.doneBytes === task.totalBytes;
    if (this.#hasBars) {
      if (isDone || !old || now - this.#drawnAt > REDRAW_MS) this.#draw();
    } else if (isDone ? task.printedAt > task.startedAt : now - task.printedAt > LINE_EVERY_MS) {
      task.printedAt = now;
      this.stream.write(`${task.task}: ${figures(task)}\n`);
    }
  };

  readonly onNote = (note: string): void => {
    this.#erase();
    this.stream.write(`${printable(note)}\n`);
    if (this.#hasBars) this.#draw();
  };

  /** Leaves the bars as they are. What comes next is written below them. */
  finish(): void {
    this.#tasks.clear();
    this.#drawnLines = 0;
  }

  get #hasBars(): boolean {
    return this.stream.isTTY && process.env.TERM !== "dumb";
  }

  #erase(): void {
    if (this.#drawnLines > 0) this.stream.write(`\x1b[${this.#drawnLines}F\x1b[J`);
    this.#drawnLines = 0;
  }

  #draw(): void {
    const tasks = [...this.#tasks.values()];
    const columns = this.stream.columns || 80;
    const nameWidth = Math.max(0, ...tasks.map(({ task }) => task.length));
    const cells = clamp(columns - nameWidth - 42, BAR_CELLS.least, BAR_CELLS.most);
    const lines = tasks.map((task) => {
      const full = Math.floor((cells * task.doneBytes) / (task.totalBytes || 1));
      const line = `${task.task.padEnd(nameWidth)} ${"█".repeat(full).padEnd(cells, "░")} ${figures(task)}`;
      // A line that wrapped could not be erased.
      return line.slice(0, columns - 1);
    });
    this.#erase();
    this.stream.write(lines.map((line) => `${line}\n`).join(""));
    this.#drawnLines = lines.length;
    this.#drawnAt = performance.now();
  }
}

function figures({ doneBytes, totalBytes, startedAt, updatedAt }: Task): string {
  const ms = updatedAt - startedAt;
  const rate = ms > REDRAW_MS ? `, ${formatSize((1000 * doneBytes) / ms)}/s` : "";
  return `${percent(doneBytes, totalBytes)} (${formatSize(doneBytes)} of ${formatSize(totalBytes)}${rate})`;
}
