// How a block differs from its reference. As in planes.ts, the inner loops go by words and call nothing.

import { BadCoding } from "./block-index.ts";
import { viewOf } from "./planes.ts";

/** A sparse block starts with the number of its changes. */
export const COUNT_BYTES = 3;
/** A change is two bytes: how many bytes to pass over, and what to XOR the next one with. */
export const CHANGE_BYTES = 2;

/** A block is compared in stretches, so that one with too many changes is soon given up. */
const STRETCH_BYTES = 16 * 1024;
const differing = new Int32Array(STRETCH_BYTES / 4 + 1);

/**
 * Lists in `differing` where the words of a stretch differ, and a last one that is cut short. Gives their number. No branch
 * depends on the bytes, since one that goes wrong at each change would cost more than all the rest.
 */
function findDiffering(before: DataView, after: DataView, from: number, to: number): number {
  let [count, word] = [0, from];
  for (; word + 4 <= to; word += 4) {
    const xor = before.getInt32(word, true) ^ after.getInt32(word, true);
    differing[count] = word;
    count += (xor | -xor) >>> 31;
  }
  differing[count] = word;
  return word < to ? count + 1 : count;
}

/** The changes that turn the reference into the block, or nothing if they are more than `most`. */
export function changesBetween(reference: Uint8Array, block: Uint8Array, most: number): Buffer | undefined {
  const changes = Buffer.allocUnsafe(most * CHANGE_BYTES);
  const [before, after, length, room] = [viewOf(reference), viewOf(block), block.length, changes.length];
  let [end, next] = [0, 0];
  for (let from = 0; from < length; from += STRETCH_BYTES) {
    const count = findDiffering(before, after, from, Math.min(length, from + STRETCH_BYTES));
    for (let nth = 0; nth < count; nth++) {
      const word = differing[nth] ?? 0;
      let xor = 0;
      if (word + 4 <= length) xor = before.getInt32(word, true) ^ after.getInt32(word, true);
      else for (let at = length - 1; at >= word; at--) xor = (xor << 8) | (before.getUint8(at) ^ after.getUint8(at));
      while (xor !== 0) {
        const shift = (31 - Math.clz32(xor & -xor)) & 24;
        const at = word + (shift >> 3);
        // A longer gap than a byte can say is bridged by changes that change nothing.
        if (end + 2 * ((at - next) >> 8) >= room) return undefined;
        for (; at - next > 255; next += 256) {
          changes[end++] = 255;
          changes[end++] = 0;
        }
        changes[end++] = at - next;
        changes[end++] = xor >>> shift;
        next = at + 1;
        xor &= ~(255 << shift);
      }
    }
  }
  return changes.subarray(0, end);
}

export function applyChanges(changes: Uint8Array, block: Uint8Array): void {
  let at = -1;
  for (let change = 0, end = changes.length; change < end; change += 2) {
    at += (changes[change] ?? 0) + 1;
    block[at] = (block[at] ?? 0) ^ (changes[change + 1] ?? 0);
  }
  // A typed array ignores what is written past its end.
  if (at >= block.length) throw new BadCoding("a change is outside its block");
}

export function xorInto(block: Uint8Array, other: Uint8Array): void {
  const [to, from, length] = [viewOf(block), viewOf(other), block.length];
  let at = 0;
  for (; at + 4 <= length; at += 4) to.setInt32(at, to.getInt32(at, true) ^ from.getInt32(at, true), true);
  for (; at < length; at++) to.setUint8(at, to.getUint8(at) ^ from.getUint8(at));
}
