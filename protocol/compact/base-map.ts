// A delta's base map says which bytes of earlier blobs, its bases, each stretch of a blob is coded against.

import type { ByteRange } from "../checksums.ts";

export interface Segment extends ByteRange {
  /** Its place in the delta's list of bases. */
  base: number;
  baseOffset: number;
}

/** Whether the segments are in order, do not overlap, lie in a blob of this size, and each name one of its bases. */
export function isSoundMap(map: readonly Segment[], size: number, bases: number): boolean {
  let end = 0;
  for (const { offset, length, base, baseOffset } of map) {
    const hasCounts = [offset, length, base, baseOffset].every((each) => Number.isSafeInteger(each) && each >= 0);
    if (!hasCounts || offset < end || base >= bases) return false;
    end = offset + length;
  }
  return end <= size;
}

/** The parts of the segments that lie in a range of the blob. A map's segments are in order, and do not overlap. */
export function segmentsIn(map: readonly Segment[], { offset, length }: ByteRange): Segment[] {
  let [first, last] = [0, map.length];
  while (first < last) {
    const middle = (first + last) >>> 1;
    const segment = map[middle];
    if (segment && segment.offset + segment.length <= offset) first = middle + 1;
    else last = middle;
  }
  const found: Segment[] = [];
  for (let segment = map[first]; segment && segment.offset < offset + length; segment = map[++first]) {
    const start = Math.max(offset, segment.offset);
    const end = Math.min(offset + length, segment.offset + segment.length);
    const baseOffset = segment.baseOffset + start - segment.offset;
    if (end > start) found.push({ offset: start, length: end - start, base: segment.base, baseOffset });
  }
  return found;
}
