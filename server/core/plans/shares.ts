// Which tensors a request means, and which bytes those are. Pure functions.

import { nameMatcher } from "../../../protocol/globs.ts";
import type { TensorPlace, TensorRequest } from "../../../protocol/wire/plans.ts";

/** As in model.layers.7.mlp, transformer.h.7.attn, encoder.block.7.layer and blk.7.attn_q. */
const LAYER = /(?:^|\.)(?:layers?|h|blocks?|blk|\w+_blocks)\.(\d+)\./;

export function isChosenBy({ patterns = [], names, layers }: TensorRequest): (tensor: TensorPlace) => boolean {
  const [matches, named] = [nameMatcher(patterns), names && new Set(names)];
  return ({ name }) => {
    const layer = Number(LAYER.exec(name)?.[1]);
    return (
      (patterns.length === 0 || matches(name)) &&
      (named?.has(name) ?? true) &&
      (!layers || (layer >= layers[0] && layer < layers[1]))
    );
  };
}

/** Whether a share depends on the bytes of all the chosen tensors. */
export function isCutByBytes({ worldSize = 1, split }: TensorRequest): boolean {
  return worldSize > 1 && split !== "slices";
}

/** The bytes of the chosen tensors: in the files before the one at hand, and in all. */
export type ByteTotals = { before: number; total: number };

/** One rank's share of a file's tensors. All ranks' shares together are each byte exactly once. */
export function shareOf(some: TensorPlace[], wanted: TensorRequest, bytes: ByteTotals): TensorPlace[] {
  const { rank = 0, worldSize = 1, split } = wanted;
  if (split === "slices") return some.flatMap((tensor) => sliceOf(tensor, rank, worldSize) ?? []);
  let { before } = bytes;
  // A tensor goes to the rank in whose part of all the bytes its middle lies.
  return some.filter(({ length }) => {
    before += length;
    return Math.min(worldSize - 1, Math.floor(((before - length / 2) * worldSize) / (bytes.total || 1))) === rank;
  });
}

function greatestDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestDivisor(b, a % b);
}

/** A scalar goes to rank 0. Rows that are not whole bytes, as in F4, are cut only where a byte ends. */
function sliceOf(tensor: TensorPlace, rank: number, worldSize: number): TensorPlace | undefined {
  const [rows = 0, ...rest] = tensor.shape;
  if (rows === 0) return rank === 0 ? tensor : undefined;
  const groups = greatestDivisor(rows, tensor.length);
  const [from = 0, to = 0] = [rank, rank + 1].map((each) => Math.floor((each * groups) / worldSize));
  const groupBytes = tensor.length / groups;
  return {
    ...tensor,
    shape: [(to - from) * (rows / groups), ...rest],
    offset: tensor.offset + from * groupBytes,
    length: (to - from) * groupBytes,
  };
}
