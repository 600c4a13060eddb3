import { performance } from "node:perf_hooks";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { optionalSecrets } from "../../core/accounts/installation.ts";
import type { Context } from "../../core/context.ts";
import { logLine } from "../../core/log.ts";
import { Batches } from "../../core/memory/batches.ts";
import { Memory } from "../../core/memory/memory.ts";
import { Pacer } from "../../core/memory/pacer.ts";
import { SharedRuns } from "../../core/memory/shared-runs.ts";
import { nodeTransport, nodeWebGet, publicLookup } from "./transport.ts";
import { nodeWebhookTransport } from "./webhook-transport.ts";

type Parts = Pick<Context, "db" | "patientDb" | "configuration" | "stores" | "secret" | "operatorKey" | "log" | "wake">;

/** All who wait for fills share a statement this often. It is also how late a reader may hear of a piece. */
const FILL_LOOK_MS = 40;

/** Adds what is the same in every Node process. */
export function nodeContext(parts: Parts, environment: NodeJS.ProcessEnv, memory = new Memory()): Context {
  const lookup = parts.configuration.policy.allowPrivateBuckets ? undefined : publicLookup;
  return {
    ...parts,
    bucketTransport: nodeTransport(lookup),
    webhookTransport: nodeWebhookTransport(lookup),
    webGet: nodeWebGet(lookup),
    ...optionalSecrets(environment),
    now: Date.now,
    crc32: fastCrc32,
    memory,
    resolves: new SharedRuns(),
    lookUps: new Batches(),
    keyLookUps: new Batches(),
    fillLooks: new Batches(FILL_LOOK_MS),
    flushes: new SharedRuns(),
    pacer: new Pacer(() => performance.eventLoopUtilization()),
  };
}

/** About four seconds of lines at the highest rate of resolves. */
const MOST_UNREAD_BYTES = 4 * 2 ** 20;

/**
 * Writes the lines of one turn of the event loop in one call. A reader that falls behind costs the service neither
 * time nor memory: lines are dropped, and their number is logged once it has caught up.
 */
export function stderrWriter(): (line: string) => void {
  const waiting: string[] = [];
  let dropped = 0;
  const flush = (): void => {
    const lines = waiting.splice(0);
    if (process.stderr.writableLength > MOST_UNREAD_BYTES) dropped += lines.length;
    else if (lines.length > 0) {
      if (dropped > 0)
        lines.unshift(logLine("warn", "nothing was reading the log, so lines were dropped", { lines: dropped }));
      dropped = 0;
      process.stderr.write(`${lines.join("\n")}\n`);
    }
  };
  process.once("exit", flush);
  return (line) => {
    if (waiting.push(line) === 1) setImmediate(flush);
  };
}
