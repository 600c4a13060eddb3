// Which tensors a request means, and which bytes those are. Pure functions.

import { nameMatcher } from "../../protocol/globs.ts";
import { sum } from "../../protocol/quantities.ts";
import type { TensorPlace, TensorRequest } from "../../protocol/wire/tensors.ts";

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

/** One rank's share of the tensors. All ranks' shares together are each byte exactly once. */
export function shareOf<T extends TensorPlace>(all: T[], { rank = 0, worldSize = 1, split }: TensorRequest): T[] {
  if (split === "slices") return all.flatMap((tensor) => sliceOf(tensor, rank, worldSize) ?? []);
  const total = sum(all, ({ length }) => length) || 1;
  let before = 0;
  // A tensor goes to the rank in whose part of all the bytes its middle lies.
  return all.filter(({ length }) => {
    before += length;
    return Math.min(worldSize - 1, Math.floor(((before - length / 2) * worldSize) / total)) === rank;
  });
}

/** A scalar, or a tensor whose rows are not whole bytes, goes to rank 0 whole. */
function sliceOf<T extends TensorPlace>(tensor: T, rank: number, worldSize: number): T | undefined {
  const [rows = 0, ...rest] = tensor.shape;
  if (rows === 0 || tensor.length % rows !== 0) return rank === 0 ? tensor : undefined;
  const [from = 0, to = 0] = [rank, rank + 1].map((each) => Math.floor((each * rows) / worldSize));
  const rowBytes = tensor.length / rows;
  return {
    ...tensor,
    shape: [to - from, ...rest],
    offset: tensor.offset + from * rowBytes,
    length: (to - from) * rowBytes,
  };
}
