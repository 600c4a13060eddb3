import { availableParallelism } from "node:os";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import type { RangeRead } from "./range-read.ts";
import { adapt, type Concurrency, FIRST_CONCURRENCY, median, type Pace } from "./tuning.ts";

const SAMPLES = 32;
/** Assumed until there is something to measure: 1 MB/s, and a far store. */
const FIRST_PACE: Pace = { rate: 1000, latencyMs: 500 };
/** A window is long enough for new connections to have shown what they add. */
const WINDOW = { leastMs: 150, latencies: 3 };
/** Past these shares of the event loop's time, or of all cores', the processor is the limit and not the link. */
const BUSY = { loop: 0.8, machine: 0.4 };
/** A store with less latency than this may be on this machine, and compete for its cores. */
const NEAR_MS = 20;
/** With less latency than this, two connections fill the link. */
const BESIDE_MS = 6;

/** The stretch of time that is being measured, with the counters as they were at its start. */
class OpenWindow {
  readonly startedAt = performance.now();
  readonly loop = performance.eventLoopUtilization();
  readonly cpu = process.cpuUsage();
  wasBusy = false;

  constructor(
    readonly received: number,
    public wasThrottled = false,
  ) {}
}

/** Measures a download as it runs: the usual pace of one connection, and how many of them are worth having. */
export class Pacing {
  readonly #rates: number[] = [];
  readonly #latencies: number[] = [];
  #concurrency: Concurrency = FIRST_CONCURRENCY;
  #leastLatencyMs = Number.POSITIVE_INFINITY;
  #window = new OpenWindow(0);

  get connections(): number {
    return this.#concurrency.connections;
  }

  noteRead({ latencyMs, received, meanRate }: RangeRead): void {
    if (latencyMs === undefined) return;
    this.#leastLatencyMs = Math.min(this.#leastLatencyMs, latencyMs);
    if (this.#latencies.push(latencyMs) > SAMPLES) this.#latencies.shift();
    if (received >= BLOCK_BYTES / 2 && this.#rates.push(meanRate) > SAMPLES) this.#rates.shift();
  }

  noteThrottled(): void {
    this.#window.wasThrottled = true;
  }

  usual(reads: readonly RangeRead[]): Pace {
    const answered = reads.filter(({ latencyMs }) => latencyMs !== undefined);
    const rates = this.#rates.length > 0 ? this.#rates : answered.map(({ meanRate }) => meanRate).filter(Boolean);
    const latencies = [...this.#latencies, ...answered.map(({ latencyMs = 0 }) => latencyMs)];
    return { rate: median(rates) ?? FIRST_PACE.rate, latencyMs: median(latencies) ?? FIRST_PACE.latencyMs };
  }

  /** `received` counts all bytes so far. `isBusy` says that more connections would have nothing to do just now. */
  tick(received: number, latencyMs: number, isBusy: boolean): void {
    // The wait for the first byte is not the link's rate.
    if (received === 0) this.#window = new OpenWindow(0, this.#window.wasThrottled);
    const window = this.#window;
    window.wasBusy ||= isBusy;
    const ms = performance.now() - window.startedAt;
    if (ms < Math.max(WINDOW.leastMs, WINDOW.latencies * latencyMs)) return;
    const { user, system } = process.cpuUsage(window.cpu);
    const cores = (user + system) / 1000 / ms;
    const isCrowded = this.#leastLatencyMs < NEAR_MS && cores > BUSY.machine * Math.max(2, availableParallelism());
    const wasBusy =
      window.wasBusy || isCrowded || performance.eventLoopUtilization(window.loop).utilization > BUSY.loop;
    this.#concurrency = adapt(
      this.#concurrency,
      {
        rate: (received - window.received) / ms,
        wasThrottled: window.wasThrottled,
        wasBusy,
        wasCrowded: isCrowded && this.#leastLatencyMs < BESIDE_MS,
      },
      availableParallelism(),
    );
    this.#window = new OpenWindow(received);
  }
}
