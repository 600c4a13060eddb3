import { z } from "zod";
import { BLOCK_BYTES } from "../checksums.ts";
import { MAX_FILE_BYTES, MAX_PATCH_SEGMENTS, MAX_SUMMED_RANGES } from "../limits.ts";
import { Bytes, Digest } from "./common.ts";
import { TensorPlace } from "./plans.ts";

export const BaseFile = z.object({
  path: z.string(),
  size: Bytes,
  digest: Digest,
  tensors: z.array(TensorPlace).optional().describe("Left out for GGUF"),
});
export type BaseFile = z.infer<typeof BaseFile>;

const BaseRange = z.strictObject({ base: Digest, baseOffset: Bytes.max(MAX_FILE_BYTES), length: Bytes.min(1) });
export type BaseRange = z.infer<typeof BaseRange>;

export const RangesToSum = z.strictObject({
  ranges: z
    .array(
      BaseRange.refine(
        ({ baseOffset, length }) => (baseOffset % BLOCK_BYTES) + length <= BLOCK_BYTES,
        "must lie within one block of 1 MiB",
      ),
    )
    .min(1)
    .max(MAX_SUMMED_RANGES)
    .describe("Each lies within one 1 MiB block of its base"),
});

export const RangeSums = z.object({
  crc32: z.array(z.int().nullable()).describe("In the order of the request. Null if the range cannot be read"),
});
export type RangeSums = z.infer<typeof RangeSums>;

export const Patch = z.strictObject({
  digest: Digest,
  offset: Bytes.describe("Of the part, as `uploads` gave it"),
  segments: z
    .array(BaseRange.extend({ offset: Bytes }))
    .min(1)
    .max(MAX_PATCH_SEGMENTS)
    .describe("The ranges of the blob, in order and within the part, that stored blobs have"),
});
export type Patch = z.infer<typeof Patch>;

export const Patched = z.object({ declined: z.boolean().describe("PUT the whole part to its URL instead") });
export type Patched = z.infer<typeof Patched>;
