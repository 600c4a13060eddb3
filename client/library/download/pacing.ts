import { availableParallelism } from "node:os";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { clamp } from "../../../protocol/quantities.ts";
import type { Decoders } from "./decoders.ts";
import type { RangeRead } from "./range-read.ts";
import {
  adapt,
  BLOCKS_PER_REQUEST,
  blocksPerRequest,
  type Concurrency,
  chooseForm,
  FAR_CONCURRENCY,
  FIRST_CONCURRENCY,
  type Form,
  type FormChoice,
  type FormWindow,
  firstForm,
  formNow,
  median,
  type Pace,
  usualRate,
} from "./tuning.ts";

const SAMPLES = 32;
/** A shorter read says little about its connection. */
const LEAST_BYTES_FOR_A_RATE = BLOCK_BYTES / 2;
/** Assumed until there is something to measure: 1 MB/s, and a far store. */
const FIRST_PACE: Pace = { rate: 1000, latencyMs: 500 };
/** A window is long enough for new connections to have shown what they add. */
const WINDOW = { leastMs: 150, latencies: 6 };
/** Past these shares of the event loop's time, or of all cores', the processor is the limit and not the link. */
const BUSY = { loop: 0.8, machine: 0.5, besideStore: 0.4 };
/** A store with less latency than this may be on this machine, and compete for its cores. */
const FAR_MS = 20;
/** With less latency than this, a few connections fill the link. */
const BESIDE_MS = 6;
/** With less than this left to do, new connections would not repay their start. */
const ENDGAME_MS = 2000;
/** With fewer blocks left than this, the plain form would not repay the change. */
const LEAST_BLOCKS_FOR_PLAIN = 64;
/** The coded blocks that may wait for a decoder before the sockets pause. */
const BACKLOG = { least: 8, most: 16 };
/** A connection that is this many times slower than the usual is on a slow path. */
const LAGGARD = 3;

/** How far a download has got. */
export interface Totals {
  /** Bytes on the wire. */
  received: number;
  /** The files' own bytes. */
  delivered: number;
  /** The blocks that nobody is reading yet. */
  queued: number;
}

/** The stretch of time that is being measured, with the counters as they were at its start. */
class OpenWindow {
  readonly startedAt = performance.now();
  readonly loop = performance.eventLoopUtilization();
  readonly cpu = process.cpuUsage();
  wasPaused = false;
  wasBacklogged = false;

  constructor(
    readonly totals: Totals,
    public wasThrottled = false,
  ) {}
}

/** Measures a download as it runs: the usual pace of one connection, how many are worth having, and in which form. */
export class Pacing {
  readonly #rates: number[] = [];
  readonly #latencies: number[] = [];
  #runningRates: number[] = [];
  #concurrency: Concurrency = FIRST_CONCURRENCY;
  #choice: FormChoice;
  #wasEverBacklogged = false;
  /** The most that a window has delivered since the decoders fell behind. A single window may have been unlucky. */
  #bestWhileBehind = 0;
  #leastLatencyMs = Number.POSITIVE_INFINITY;
  #window = new OpenWindow({ received: 0, delivered: 0, queued: 0 });
  usual = FIRST_PACE;

  constructor(
    private readonly decoders: Decoders,
    compactBlocks: number,
    private readonly fixedForm?: Form,
  ) {
    this.#choice = firstForm(fixedForm ? 0 : compactBlocks);
  }

  get connections(): number {
    return this.#concurrency.connections;
  }

  /** Of new spans. */
  get form(): Form {
    return this.fixedForm ?? formNow(this.#choice, this.isFar);
  }

  /** The requests that open a download are short, since the first answer may show that they are in the wrong form. */
  blocksPerRequest(queued: number): number {
    const isBlind = this.#choice.isOpening && this.#latencies.length === 0;
    return isBlind ? BLOCKS_PER_REQUEST.least : blocksPerRequest(queued, this.connections, this.usual);
  }

  get isFar(): boolean {
    return this.#latencies.length > 0 && this.#leastLatencyMs >= FAR_MS;
  }

  /** Connections that began together end their blocks together, so the decoders may have one of each waiting. */
  get mostBacklog(): number {
    return clamp(this.connections, BACKLOG.least, BACKLOG.most);
  }

  /** Far away a slow path stays slow, so a new connection does better. */
  isLagging({ received, meanRate }: RangeRead): boolean {
    return this.isFar && received > 0 && meanRate * LAGGARD < this.usual.rate;
  }

  isWorthKeeping(read: RangeRead): boolean {
    return read.received < LEAST_BYTES_FOR_A_RATE || !this.isLagging(read);
  }

  noteAnswer(latencyMs: number): void {
    const wasFar = this.isFar;
    this.#leastLatencyMs = Math.min(this.#leastLatencyMs, latencyMs);
    if (this.#latencies.push(latencyMs) > SAMPLES) this.#latencies.shift();
    if (this.#latencies.length === 1) this.usual = { ...this.usual, latencyMs };
    // A near store's first answer may be slow, so a later one can take this back.
    if (this.isFar !== wasFar && !this.#window.wasThrottled)
      this.#concurrency = wasFar ? FIRST_CONCURRENCY : FAR_CONCURRENCY;
  }

  noteRead({ received, meanRate }: RangeRead): void {
    if (received < LEAST_BYTES_FOR_A_RATE) return;
    if (this.#rates.push(meanRate) > SAMPLES) this.#rates.shift();
    this.usual = { ...this.usual, rate: usualRate(this.#rates, this.#runningRates) ?? meanRate };
  }

  noteThrottled(): void {
    this.#window.wasThrottled = true;
  }

  /** Reading has had to wait for the decoders. */
  noteBacklog({ delivered, queued }: Totals): void {
    const { isFar } = this;
    const isFirst = !this.#wasEverBacklogged;
    this.#window.wasBacklogged = this.#wasEverBacklogged = true;
    if (isFar || !isFirst || queued < LEAST_BLOCKS_FOR_PLAIN) return;
    // A pull from a near store may be over before more decoders are ready, so the plain form is tried first.
    const rate = (delivered - this.#window.totals.delivered) / (performance.now() - this.#window.startedAt);
    this.#choice = chooseForm(this.#choice, { rate, decoders: "behind", wasBusy: true, isFar });
  }

  /** `isPaused` says that the sockets wait for the disk or the decoders. */
  tick(reads: readonly RangeRead[], totals: Totals, isPaused: boolean): void {
    this.#runningRates = reads.map(({ meanRate }) => meanRate).filter(Boolean);
    this.usual = {
      rate: usualRate(this.#rates, this.#runningRates) ?? FIRST_PACE.rate,
      latencyMs: median(this.#latencies) ?? FIRST_PACE.latencyMs,
    };
    // Neither the wait for the first byte nor that for a fill is the link's rate.
    if (totals.received === 0 || (reads.length === 0 && totals.queued === 0))
      this.#window = new OpenWindow(totals, this.#window.wasThrottled);
    const window = this.#window;
    window.wasPaused ||= isPaused;
    const ms = performance.now() - window.startedAt;
    if (ms < Math.max(WINDOW.leastMs, WINDOW.latencies * Math.min(this.#leastLatencyMs, this.usual.latencyMs))) return;

    const rate = (totals.received - window.totals.received) / ms;
    const { user, system } = process.cpuUsage(window.cpu);
    const cores = availableParallelism();
    const share = (user + system) / 1000 / ms / Math.max(2, cores);
    const isCrowded = share > (this.isFar ? BUSY.machine : BUSY.besideStore);
    const isLoopBusy = performance.eventLoopUtilization(window.loop).utilization > BUSY.loop;
    const isEnding =
      totals.queued === 0 || (totals.queued * BLOCK_BYTES <= rate * ENDGAME_MS && !this.#concurrency.before);
    const isMachineBusy = window.wasPaused || isCrowded || isLoopBusy;
    const wasBusy = isMachineBusy || isEnding;
    const wasCrowded = isCrowded && this.#leastLatencyMs < BESIDE_MS;
    const { wasThrottled } = window;
    this.#concurrency = adapt(this.#concurrency, { rate, wasThrottled, wasBusy, wasCrowded }, cores);
    if (totals.queued >= LEAST_BLOCKS_FOR_PLAIN)
      this.#choice = chooseForm(this.#choice, this.#formWindow(totals, isMachineBusy));
    this.#window = new OpenWindow(totals);
  }

  #formWindow(now: Totals, wasBusy: boolean): FormWindow {
    const { isFar } = this;
    const { startedAt, totals, wasBacklogged, wasPaused } = this.#window;
    const rateOf = (count: "received" | "delivered"): number =>
      (now[count] - totals[count]) / (performance.now() - startedAt);
    // A burst may fill the backlog too, but then the decoders run out of work.
    const isBehind = wasBacklogged && !this.decoders.canGrow && this.decoders.idleAt < startedAt;
    this.#bestWhileBehind = isBehind ? Math.max(this.#bestWhileBehind, rateOf("delivered")) : 0;
    if (isBehind) return { rate: this.#bestWhileBehind, decoders: "behind", wasBusy, isFar };
    const { form, decodingRate = 0 } = this.#choice;
    if (form === "compact" || wasBacklogged || wasPaused)
      return { rate: rateOf("delivered"), decoders: "keeping up", wasBusy, isFar };
    // Nothing has held the sockets back, so the wire's rate is what plain reads deliver, even if some compact ones go on.
    const rate = rateOf("received");
    return { rate, decoders: "idle", wasBusy: wasBusy && !(isFar && rate < decodingRate), isFar };
  }
}
