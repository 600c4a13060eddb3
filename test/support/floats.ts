import { seeded } from "./files.ts";

/** `length` bytes of little-endian BF16 or F32 weights, spread in a bell as real ones are. */
export function floats(dtype, seed, length) {
  const width = dtype === "F32" ? 4 : 2;
  const count = Math.ceil(length / width);
  const noise = new Int16Array(new Uint8Array(seeded(String(seed), 6 * count)).buffer);
  const values = new Float32Array(count).map(
    (_, at) => (noise[3 * at] + noise[3 * at + 1] * 0.9973 + noise[3 * at + 2] * 0.9871) * 6e-7,
  );
  const halves = new Uint16Array(values.buffer);
  const elements = width === 4 ? values : new Uint16Array(count).map((_, at) => halves[2 * at + 1]);
  return Buffer.from(elements.buffer, 0, length);
}

/** The same BF16 weights, with this percentage of them moved by one unit in the last place. */
export function nudged(weights, percent, seed = "nudge") {
  const words = new Uint16Array(new Uint8Array(weights).buffer);
  const dice = new Uint16Array(new Uint8Array(seeded(seed, weights.length)).buffer);
  return Buffer.from(
    words.map((word, at) => (dice[at] < percent * 655.36 ? word + (dice[at] % 2 ? 1 : -1) : word)).buffer,
  );
}
