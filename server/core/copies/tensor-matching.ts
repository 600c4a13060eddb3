// Makes a delta's base map, by finding each tensor of a new file among earlier files.

import type { Segment } from "../../../protocol/compact/base-map.ts";
import type { TensorPlace } from "../../../protocol/wire/plans.ts";

/** Each segment costs its reader a request, and a place in every plan. */
export const SEGMENTS = { leastBytes: 4096, most: 2000 };

export interface BaseMap<Base> {
  /** Those that the segments name, by their place here. */
  bases: Base[];
  map: Segment[];
}

function keyOf({ name, dtype, shape, length }: TensorPlace): string {
  return JSON.stringify([name, dtype, shape, length]);
}

/** It is shown the earlier files one at a time, the likeliest first, so that their indexes need not all be in memory. */
export class TensorMatching<Base> {
  readonly #unmatched: Map<string, TensorPlace>;
  readonly #shown: Base[] = [];
  readonly #segments: Segment[] = [];

  constructor(tensors: readonly TensorPlace[]) {
    this.#unmatched = new Map(tensors.filter(({ length }) => length > 0).map((tensor) => [keyOf(tensor), tensor]));
  }

  get isComplete(): boolean {
    return this.#unmatched.size === 0;
  }

  show(file: Base, tensors: readonly TensorPlace[]): void {
    const base = this.#shown.push(file) - 1;
    for (const earlier of tensors) {
      const key = keyOf(earlier);
      const tensor = this.#unmatched.get(key);
      if (!tensor) continue;
      this.#unmatched.delete(key);
      this.#segments.push({ offset: tensor.offset, length: tensor.length, base, baseOffset: earlier.offset });
    }
  }

  result(): BaseMap<Base> {
    const kept = merged(this.#segments)
      .filter(({ length }) => length >= SEGMENTS.leastBytes)
      .sort((a, b) => b.length - a.length)
      .slice(0, SEGMENTS.most)
      .sort((a, b) => a.offset - b.offset);
    const used = [...new Set(kept.map(({ base }) => base))];
    return {
      bases: used.flatMap((base) => this.#shown.slice(base, base + 1)),
      map: kept.map((segment) => ({ ...segment, base: used.indexOf(segment.base) })),
    };
  }
}

/** Joins the segments that are neighbours both in the file and in one base. */
function merged(segments: Segment[]): Segment[] {
  const joined: Segment[] = [];
  for (const next of segments.toSorted((a, b) => a.offset - b.offset)) {
    const last = joined.at(-1);
    const follows =
      last?.base === next.base &&
      last.offset + last.length === next.offset &&
      last.baseOffset + last.length === next.baseOffset;
    if (follows) last.length += next.length;
    else joined.push({ ...next });
  }
  return joined;
}
