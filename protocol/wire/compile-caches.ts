import { z } from "zod";
import { Bytes, Digest, Text } from "./common.ts";
import { OpenWrite } from "./files.ts";
import { PlanFile } from "./plans.ts";
import { ManifestFile } from "./publishes.ts";

export const CompileCacheKey = z.strictObject({
  release: Text,
  fingerprint: Digest.describe("A hash of the worker's device, driver and library versions"),
});
export type CompileCacheKey = z.infer<typeof CompileCacheKey>;

export const FoundCompileCache = z.object({
  state: z
    .enum(["off", "missing", "saving", "saved"])
    .describe("`off` unless the endpoint was deployed with `compileCache`. `saving` while a worker is sending one"),
  file: PlanFile.optional().describe("The archive, if it is saved"),
});
export type FoundCompileCache = z.infer<typeof FoundCompileCache>;

export const CompileCacheRequest = CompileCacheKey.extend({
  size: Bytes.positive(),
  digest: Digest,
  chunks: ManifestFile.shape.chunks,
});
export type CompileCacheRequest = z.infer<typeof CompileCacheRequest>;

export const OpenCompileCache = z.object({
  write: OpenWrite.optional().describe("Send and commit it as any write. Left out if another worker was first"),
});
export type OpenCompileCache = z.infer<typeof OpenCompileCache>;
