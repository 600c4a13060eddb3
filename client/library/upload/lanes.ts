import { availableParallelism, cpus } from "node:os";
import pLimit from "p-limit";
import { clamp, sum } from "../../../protocol/quantities.ts";

export const MOST_PARTS_AT_ONCE = 16;
const WINDOW_MS = 200;
/** With this share of the cores idle, the processor is not what holds an upload back. */
const IDLE_SHARE = 0.25;
const THIS_MACHINE = /^(localhost|127\.[\d.]+|\[::1\])$/;

function machineTimes(): { idle: number; all: number; at: number } {
  const times = cpus().map((core) => core.times);
  return {
    idle: sum(times, ({ idle }) => idle),
    all: sum(times, (core) => sum(Object.values(core), Number)),
    at: performance.now(),
  };
}

/**
 * How many parts are sent at once. A store on this machine shares its cores, and parts that they cannot keep up with
 * only pile up in sockets' buffers. So there it starts with one for each core, and doubles while cores stand idle.
 */
export class Lanes {
  readonly #limit = pLimit(MOST_PARTS_AT_ONCE);
  #window: ReturnType<typeof machineTimes> | undefined;
  #hasBegun = false;

  run(url: string, send: () => Promise<void>): Promise<void> {
    if (!this.#hasBegun && THIS_MACHINE.test(new URL(url).hostname)) {
      this.#limit.concurrency = clamp(availableParallelism(), 2, MOST_PARTS_AT_ONCE);
      this.#window = machineTimes();
    }
    this.#hasBegun = true;
    return this.#limit(() => send().finally(() => this.#adapt()));
  }

  /** Silence may mean that the parts are starving each other on a thin link. */
  noteSilence(): void {
    this.#window = undefined;
    this.#limit.concurrency = Math.max(2, this.#limit.concurrency - 2);
  }

  #adapt(): void {
    const before = this.#window;
    if (!before || performance.now() - before.at < WINDOW_MS) return;
    this.#window = machineTimes();
    if (this.#window.idle - before.idle < IDLE_SHARE * (this.#window.all - before.all)) return;
    this.#limit.concurrency = Math.min(MOST_PARTS_AT_ONCE, 2 * this.#limit.concurrency);
  }
}
