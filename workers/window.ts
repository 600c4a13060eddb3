// How many parts a runner copies at once. Too few leave a far link idle. Too many on a slow link all finish together,
// so that readers get nothing for a long time, and they keep parts from runners that could take them.

import { CHUNK_BYTES } from "../protocol/checksums.ts";
import { clamp } from "../protocol/quantities.ts";

/** The window holds this long's bytes. So it grows to its limit wherever a stream gives a part in less. */
const WINDOW_MS = 3000;
/** At the usual 10 MB/s a stream, the first rate is enough to open it most of the way. */
const FIRST_PARTS = 6;
const LEAST_PARTS = 4;
/** The first sample is short, since a far link is idle until it is taken. Later ones span several reads of a slow one. */
const SAMPLE_MS = { first: 50, longest: 1000 };
/** Where each stream is slow and the link is not, half as many streams again give a clearly higher rate. */
const TRIAL = { factor: 1.5, gain: 1.2, everyMs: 10_000 };

export class Window {
  #size = FIRST_PARTS;
  #least = LEAST_PARTS;
  #sample: { from: number; bytes: number } | undefined;
  #sampleMs = SAMPLE_MS.first;
  #trial: { rateBefore: number; sizeBefore: number } | undefined;
  #nextTrialAt = 0;

  constructor(private readonly most: number) {}

  get size(): number {
    return Math.min(this.#size, this.most);
  }

  /** Takes note of bytes that have arrived. */
  count(bytes: number, now: number): void {
    this.#sample ??= { from: now, bytes: 0 };
    this.#sample.bytes += bytes;
    const ms = now - this.#sample.from;
    if (ms < this.#sampleMs) return;
    const rate = this.#sample.bytes / ms;
    if (this.#sampleMs === SAMPLE_MS.longest) this.#tryMore(rate, now);
    const size = clamp(Math.ceil((rate * WINDOW_MS) / CHUNK_BYTES), this.#least, Math.max(this.most, this.#least));
    // Short samples are too rough to shrink by.
    this.#size = this.#sampleMs < SAMPLE_MS.longest ? Math.max(size, this.#size) : size;
    this.#sample = { from: now, bytes: 0 };
    this.#sampleMs = Math.min(2 * this.#sampleMs, SAMPLE_MS.longest);
  }

  #tryMore(rate: number, now: number): void {
    const trial = this.#trial;
    this.#trial = undefined;
    if (trial && rate < trial.rateBefore * TRIAL.gain) {
      this.#least = trial.sizeBefore;
      this.#nextTrialAt = now + TRIAL.everyMs;
    } else if (now >= this.#nextTrialAt && this.#size < this.most) {
      this.#trial = { rateBefore: rate, sizeBefore: this.#least };
      this.#least = Math.ceil(this.#size * TRIAL.factor);
    }
  }
}
