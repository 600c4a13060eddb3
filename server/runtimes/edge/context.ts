import { crc32 } from "node:zlib";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { waitAtMost } from "../../../protocol/waiting.ts";
import { checkSecret, joinInstallation, optionalSecrets } from "../../core/accounts/installation.ts";
import { postponeDeletions } from "../../core/collection/postponement.ts";
import type { StoreSettings } from "../../core/configuration/configuration.ts";
import { misconfigured } from "../../core/configuration/file.ts";
import { parseConfiguration } from "../../core/configuration/parse.ts";
import type { Context } from "../../core/context.ts";
import { jsonLog, logLevelIn } from "../../core/log.ts";
import { Batches } from "../../core/memory/batches.ts";
import { Memory } from "../../core/memory/memory.ts";
import { SharedRuns } from "../../core/memory/shared-runs.ts";
import { isDatabaseAway, isRefusedByDatabase } from "../../core/outage.ts";
import { S3Store } from "../../stores/s3.ts";
import type { Store } from "../../stores/store.ts";
import { Breaker } from "../postgres/breaker.ts";
import { openPool, type Pool } from "../postgres/connect.ts";
import { edgeTransport, edgeWebhookTransport } from "./transport.ts";

/** A message only wakes a runner. Those that are sent for a backlog are numbered. */
export type Message = "wake" | number;

/** What wrangler.toml and the Worker's secrets provide. Other secrets can be named in the configuration. */
export interface Bindings extends Record<string, unknown> {
  HYPERDRIVE: { connectionString: string };
  JOBS: { send(message: Message, options?: { delaySeconds: number }): Promise<unknown> };
  /** Connects straight to this Postgres, in place of Hyperdrive. */
  DATABASE_URL?: string;
  WARMSTART_CONFIG?: string;
  WARMSTART_SECRET?: string;
  WARMSTART_OLD_SECRET?: string;
  WARMSTART_ADMIN_KEY?: string;
  WARMSTART_METRICS_KEY?: string;
  WARMSTART_LOG_LEVEL?: string;
}

/** The part of a context that can outlive a request, since it holds no connection. */
type Shared = Omit<
  Context,
  "db" | "patientDb" | "wake" | "resolves" | "lookUps" | "keyLookUps" | "fillLooks" | "flushes"
>;

/** Of the six connections that an invocation may have waiting, the rest go to the stores. */
const DATABASE_CONNECTIONS = 2;
/** In an outage, one request at a time tries the database. It waits this long for it, so that an idle isolate is not behind. */
const RETRY = { waitMs: 250, afterMs: 250, lostAfterMs: 10_000 };
/** An isolate has 128 MB for everything. */
const MOST_PLAN_BYTES = 4 * 2 ** 20;
/** Each request that waits for a fill has its own statements here, so it looks seldom. */
const FILL_LOOK_MS = 300;

function prepare(env: Bindings): Shared {
  if (!env.WARMSTART_CONFIG) {
    const hint = "Give it the configuration file's text: wrangler secret put WARMSTART_CONFIG < warmstart.toml";
    throw new WarmstartError("bad_configuration", "The secret WARMSTART_CONFIG is not set.", hint);
  }
  const configuration = parseConfiguration(env.WARMSTART_CONFIG, env);
  return {
    configuration,
    stores: new Map([...configuration.stores].map(([name, settings]) => [name, openStore(settings)])),
    bucketTransport: edgeTransport,
    webhookTransport: edgeWebhookTransport,
    secret: checkSecret("WARMSTART_SECRET", env.WARMSTART_SECRET),
    operatorKey: checkSecret("WARMSTART_ADMIN_KEY", env.WARMSTART_ADMIN_KEY),
    ...optionalSecrets(env),
    now: () => Date.now(),
    crc32,
    log: jsonLog(logLevelIn(env), (line) => console.log(line)),
    memory: new Memory(MOST_PLAN_BYTES),
  };
}

function connect({ DATABASE_URL, HYPERDRIVE }: Bindings, isProbe: boolean): Pool {
  // Hyperdrive has the TLS to Postgres, and keeps prepared statements from one invocation to the next.
  if (DATABASE_URL === undefined)
    return openPool(HYPERDRIVE.connectionString, DATABASE_CONNECTIONS, {
      isProbe,
      variables: { PGSSLMODE: "disable" },
    });
  try {
    // These connections end with the invocation, so preparing would gain nothing.
    return openPool(DATABASE_URL.trim(), DATABASE_CONNECTIONS, { isProbe, prepares: false });
  } catch (error) {
    const hint = "The edge runtime has no files. For a private authority or a client certificate, use Hyperdrive.";
    throw new WarmstartError("bad_configuration", `Cannot use the secret DATABASE_URL: ${messageOf(error)}`, hint);
  }
}

/** Makes a context for each invocation, checks the installation on an isolate's first, and finds the end of an outage. */
export class Contexts {
  #shared: Shared | undefined;
  #hasJoined = false;
  #retryAt = 0;

  async open(env: Bindings, wake: () => void): Promise<{ ctx: Context; close(): Promise<void> }> {
    this.#shared ??= prepare(env);
    const shared = this.#shared;
    const { outage } = shared.memory;
    const breaker = new Breaker({ open: ({ isProbe }) => connect(env, isProbe), outage, log: shared.log });
    const { db, patientDb } = breaker;
    const ctx: Context = {
      ...shared,
      db,
      patientDb,
      wake,
      resolves: new SharedRuns(),
      lookUps: new Batches(),
      keyLookUps: new Batches(),
      fillLooks: new Batches(FILL_LOOK_MS),
      flushes: new SharedRuns(),
    };
    const retrying = outage.current && ctx.now() >= this.#retryAt ? this.#retry(ctx, breaker) : undefined;
    const close = async (): Promise<void> => {
      await retrying;
      await breaker.close();
    };
    if (retrying) await waitAtMost(RETRY.waitMs, retrying);
    else if (!outage.current && !this.#hasJoined) {
      await this.#join(ctx).catch(async (error: unknown) => {
        if (isDatabaseAway(error) && !isRefusedByDatabase(error)) return breaker.trip(messageOf(error));
        this.#shared = undefined;
        await close();
        throw isRefusedByDatabase(error) ? refusedBy(error) : error;
      });
    }
    return { ctx, close };
  }

  async #join(ctx: Context): Promise<void> {
    await joinInstallation(ctx);
    this.#hasJoined = true;
  }

  async #retry(ctx: Context, breaker: Breaker): Promise<void> {
    // The runtime may end this invocation without a word.
    this.#retryAt = ctx.now() + RETRY.lostAfterMs;
    try {
      await breaker.connect(async (db) => {
        if (!this.#hasJoined) await this.#join({ ...ctx, db });
        await postponeDeletions({ ...ctx, db }, 0);
      });
    } catch (error) {
      // Starting afresh, the next request meets the same refusal and answers with it.
      if (!this.#hasJoined && (!isDatabaseAway(error) || isRefusedByDatabase(error))) this.#shared = undefined;
    }
    this.#retryAt = ctx.now() + RETRY.afterMs;
  }
}

function refusedBy(error: unknown): WarmstartError {
  const hint = "Check Hyperdrive's connection string, or the secret DATABASE_URL.";
  return new WarmstartError("bad_configuration", `Postgres turns the service down: ${messageOf(error)}`, hint);
}

/** Refuses a store that the edge runtime cannot use. */
function openStore({ name, type, location }: StoreSettings): Store {
  const refuse = (problem: string, hint: string): Error => misconfigured(`stores.${name}${problem}.`, hint);
  if (type !== "s3")
    throw refuse(" is a directory, and the edge runtime has none", "Use S3 stores, or run `warmstart serve`.");
  const { credentials, endpointUrl } = location;
  if (credentials === "default") {
    const hint = "Give it access_key_id and secret_access_key, or run `warmstart serve`.";
    throw refuse(' has credentials = "default", and the edge runtime has no role, profile or token file', hint);
  }
  const reason = endpointUrl && edgeTransport.whyUnreachable?.(new URL(endpointUrl));
  if (reason) throw refuse(`.endpoint_url cannot be used: ${reason}`, "Give the store a name in DNS, and use that.");
  return new S3Store(name, { ...location, credentials }, edgeTransport);
}
