import { resolve } from "node:path";
import { setFlagsFromString } from "node:v8";
import pLimit from "p-limit";
import type { WarmstartError } from "../../../protocol/errors.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import { Runner } from "../../../workers/runner/runner.ts";
import type { Budget } from "../../../workers/runner/step.ts";
import { joinInstallation } from "../../core/accounts/installation.ts";
import { requireRegion } from "../../core/configuration/configuration.ts";
import type { Context } from "../../core/context.ts";
import { jsonLog, type Log, logLevelIn } from "../../core/log.ts";
import { Memory } from "../../core/memory/memory.ts";
import { FLUSH_EVERY_MS, flushTally } from "../../core/reporting/flush.ts";
import { storeMarker } from "../../core/stores.ts";
import { nodeContext, stderrWriter } from "./context.ts";
import { openBreaker, openDatabase } from "./database.ts";
import { Joining } from "./joining.ts";
import { type Serving, serve } from "./server.ts";
import { findOrMakeSecret, loadConfiguration, SECRET_FILES, type Settings } from "./settings.ts";
import { openStores, StoreWatch } from "./stores.ts";

export interface StartOptions extends Settings {
  /** Where to answer requests. Left out, the process only runs jobs. */
  listen?: { host: string; port: number };
  jobs: boolean;
  region?: string;
  log?: Log;
}

interface Started {
  ctx: Context;
  url?: string;
  /** The file that holds the operator's key, unless it came from the environment. */
  keyFile?: string;
  /** Gives the reason, if it started during an outage and the database then turns it down. It should be stopped. */
  refused: Promise<WarmstartError>;
  /** Finishes the requests and steps in progress, then closes everything. */
  stop(): Promise<void>;
}

/** For the requests and steps in progress, and then for the leases and counts. With closing, all is within 30 s. */
const STOP_MS = { drain: 10_000, database: 3000 };

/** A store that is silent holds up a start for no longer. */
const FIRST_PROBES_MS = 1000;

/**
 * V8 counts buffers that are garbage against the heap's limit. With its own choice of limit, a small heap is marked in
 * full five times a second while bytes stream, which takes longer than they do.
 */
const HEAP_GROWTH = "--heap-growing-percent=300";

/** A distant store gives about 10 MB/s a stream. Parts are streamed, so each costs only its sockets' buffers. */
export function nodeBudget(): Budget {
  return {
    slots: 32,
    fillSlots: 24,
    deliverySlots: 128,
    compactSlots: 2,
    codingLanes: 3,
    copying: pLimit(32),
    checking: pLimit(24),
    stepMs: 30_000,
    stepBytes: 16 * 2 ** 30,
    stepObjects: 2000,
  };
}

/** Wires the parts of a Node process together, and starts them. */
export async function start(options: StartOptions): Promise<Started> {
  const { environment, data, listen, jobs } = options;
  setFlagsFromString(HEAP_GROWTH);
  const log = options.log ?? jsonLog(logLevelIn(environment), stderrWriter());
  const configuration = await loadConfiguration(options);
  const region = options.region === undefined ? undefined : requireRegion(configuration.regions, options.region).name;
  const secret = await findOrMakeSecret(options, "WARMSTART_SECRET");
  const operatorKey = listen ? await findOrMakeSecret(options, "WARMSTART_ADMIN_KEY") : "";
  const memory = new Memory();
  const url = environment.DATABASE_URL?.trim() ?? "";
  const breaker = url ? openBreaker(url, memory.outage, log) : undefined;
  const database = breaker ?? (await openDatabase(undefined, data));
  const { db } = database;
  const isDatabaseAway = (): boolean => memory.outage.current !== undefined;
  const stores = openStores(configuration, { secret, region, marker: storeMarker.bind(null, db), isDatabaseAway });
  const wake = (): void => runner.wake();
  const parts = { db, patientDb: breaker?.patientDb, configuration, stores, secret, operatorKey, log, wake };
  const ctx = nodeContext(parts, environment, memory);
  const joining = breaker && new Joining(ctx, breaker, url);
  const watch = new StoreWatch(ctx, jobs ? { region } : undefined);
  const runner = new Runner(ctx, { budget: nodeBudget(), region, reachable: () => watch.reachable() });
  let serving: Serving | undefined;
  let running = Promise.resolve();
  const flushing = setInterval(flushTally, FLUSH_EVERY_MS, ctx);
  const stop = async (): Promise<void> => {
    runner.stop();
    const [requests = 0] = await Promise.all([
      serving?.drain(STOP_MS.drain),
      waitAtMost(STOP_MS.drain, Promise.all([running, watch.stop()])),
    ]);
    const steps = runner.stepsInProgress;
    if (requests + steps > 0) ctx.log("warn", "some work did not end in time, and was cut off", { requests, steps });
    clearInterval(flushing);
    await waitAtMost(STOP_MS.database, Promise.all([runner.handBack(), flushTally(ctx)]));
    joining?.stop();
    await database.close();
  };
  try {
    await (joining ? joining.start() : joinInstallation(ctx));
    const probed = watch.start();
    await (listen || jobs ? waitAtMost(FIRST_PROBES_MS, probed) : probed);
    serving = listen && (await serve(ctx, listen));
  } catch (error) {
    await stop();
    throw error;
  }
  if (jobs) running = runner.run();
  const keyFile = environment.WARMSTART_ADMIN_KEY ? undefined : resolve(data, SECRET_FILES.WARMSTART_ADMIN_KEY);
  return { ctx, url: serving?.url, keyFile, refused: joining?.refused ?? new Promise(() => {}), stop };
}

export async function migrate({ environment, data }: Settings): Promise<void> {
  await (await openDatabase(environment.DATABASE_URL, data)).close();
}
