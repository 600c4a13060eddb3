import type { TensorPlace, Weights } from "../wire/tensors.ts";

/** What the start of a weights file says about the file. */
export type Header =
  /** The header goes on past the bytes given: try again with at least this many. */
  | { needsBytes: number }
  | { flaw: string }
  /** The file has at least this many bytes, or with `isExact` just so many. */
  | { fileBytes: number; isExact: boolean; weights?: Weights; tensors?: TensorPlace[] };

/** The limit of the safetensors format, and far above the largest GGUF vocabulary. */
export const MAX_HEADER_BYTES = 100_000_000;

/** Values in a safetensors header or an index of shards. A tensor takes about nine, so this is some 270,000 in one file. */
export const MAX_HEADER_VALUES = 2_500_000;
