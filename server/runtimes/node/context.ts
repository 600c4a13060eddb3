import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { optionalSecret } from "../../core/accounts/installation.ts";
import type { Context } from "../../core/context.ts";
import { createMemory } from "../../core/memory/memory.ts";
import { SharedRuns } from "../../core/memory/shared-runs.ts";
import { publicLookup } from "./public-lookup.ts";
import { nodeTransport } from "./transport.ts";
import { nodeWebGet } from "./web.ts";

type Parts = Pick<Context, "db" | "configuration" | "stores" | "secret" | "operatorKey" | "log" | "wake">;

/** Adds what is the same in every Node process. */
export function nodeContext(parts: Parts, environment: NodeJS.ProcessEnv): Context {
  const lookup = parts.configuration.policy.allowPrivateBuckets ? undefined : publicLookup;
  return {
    ...parts,
    bucketTransport: nodeTransport(lookup),
    webGet: nodeWebGet(lookup),
    oldSecret: optionalSecret("WARMSTART_OLD_SECRET", environment),
    metricsKey: optionalSecret("WARMSTART_METRICS_KEY", environment),
    now: Date.now,
    crc32: fastCrc32,
    memory: createMemory(),
    resolves: new SharedRuns(),
    flushes: new SharedRuns(),
  };
}
