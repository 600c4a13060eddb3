import { z } from "zod";
import { MAX_TENSOR_NAMES } from "../limits.ts";
import { Bytes, Globs, Text } from "./common.ts";

export const TensorRequest = z
  .strictObject({
    variant: Text.min(1).optional().describe("Such as fp16, for model.fp16.safetensors or its shards"),
    subfolder: Text.optional().describe("The folder whose weights to read, such as unet; empty for the top one"),
    patterns: Globs.optional().describe("Globs of names, such as *.q_proj.weight"),
    names: z.array(Text).max(MAX_TENSOR_NAMES).optional(),
    layers: z
      .tuple([z.int().nonnegative(), z.int().positive()])
      .optional()
      .describe("From the first, up to and without the second"),
    rank: z.int().nonnegative().optional(),
    worldSize: z.int().positive().max(65_536).optional(),
    split: z
      .enum(["tensors", "slices"])
      .optional()
      .describe("Whole tensors in runs that are balanced by bytes, or slices along dimension 0"),
  })
  .refine(({ rank = 0, worldSize = 1 }) => rank < worldSize, "the rank must be less than the world's size");
export type TensorRequest = z.infer<typeof TensorRequest>;

export const TensorPlace = z.object({
  name: z.string(),
  dtype: z.string(),
  shape: z.array(z.int()),
  offset: Bytes,
  length: Bytes,
});
export type TensorPlace = z.infer<typeof TensorPlace>;

export const Weights = z.object({
  format: z.enum(["safetensors", "gguf"]),
  tensors: z.int(),
  dtypes: z.record(z.string(), z.number()).describe("The parameters of each"),
  quantisation: z.string().optional().describe("For GGUF"),
});
export type Weights = z.infer<typeof Weights>;
