// How a Node process comes to use its Postgres: at its start, and again after each outage.

import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { RECORD_FOLDER } from "../../../protocol/records.ts";
import { waitAtMost, within } from "../../../protocol/waiting.ts";
import { joinInstallation } from "../../core/accounts/installation.ts";
import { postponeDeletions } from "../../core/collection/postponement.ts";
import type { Context } from "../../core/context.ts";
import type { Database } from "../../core/database.ts";
import { isDatabaseAway, isRefusedByDatabase } from "../../core/outage.ts";
import { writeOwedStates } from "../../core/standby/reading.ts";
import { isSealedWithAnotherSecret } from "../../core/standby/secret.ts";
import { SEEN_LATELY_MS, storeNamed } from "../../core/stores.ts";
import type { Breaker } from "../postgres/breaker.ts";
import { migratePostgres, openDatabase, unusable } from "./database.ts";

const RETRY_EVERY_MS = 250;
const LISTING_MS = 2000;
/** A replica says this during a failover, until it is promoted. */
const READ_ONLY = "25006";

/** Whether the global store shows that an installation has run on it, or cannot say that none has. */
async function mayHaveRunBefore(ctx: Context): Promise<boolean> {
  const { globalStore, stores } = ctx.configuration;
  const hasRecord = async (): Promise<boolean> => {
    for await (const _ of storeNamed(ctx, globalStore).list(undefined, RECORD_FOLDER)) return true;
    return false;
  };
  // A new directory store has no folder yet.
  return within(LISTING_MS, hasRecord()).catch(() => stores.get(globalStore)?.type === "s3");
}

/** A load balancer would keep a process with the wrong secret, though it can serve nobody. */
async function checkSecretByStandby(ctx: Context): Promise<void> {
  if (!(await within(LISTING_MS, isSealedWithAnotherSecret(ctx)).catch(() => false))) return;
  const message = "The database is away, and WARMSTART_SECRET is not the one that the standby was sealed with.";
  throw new WarmstartError("bad_configuration", message, "Give every process the same WARMSTART_SECRET.");
}

function explained(error: unknown): WarmstartError {
  return error instanceof WarmstartError ? error : unusable(error);
}

export class Joining {
  /** Gives the reason, if a process that started in an outage is turned down once the database is back. */
  readonly refused: Promise<WarmstartError>;
  #refuse: (reason: WarmstartError) => void = () => {};
  #hasJoined = false;
  #isStopped = false;
  #lastProblem = "";
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly ctx: Context,
    private readonly breaker: Breaker,
    private readonly url: string,
  ) {
    this.refused = new Promise((resolve) => {
      this.#refuse = resolve;
    });
  }

  /** Returns once the process has joined, or has found an outage. Throws if it is misconfigured. */
  async start(): Promise<void> {
    try {
      await this.#connect();
    } catch (error) {
      if (!isDatabaseAway(error) || isRefusedByDatabase(error)) throw explained(error);
      this.breaker.trip(messageOf(error));
      const [hasRun] = await Promise.all([mayHaveRunBefore(this.ctx), checkSecretByStandby(this.ctx)]);
      if (!hasRun) {
        // With nothing to serve, a mistyped address is likelier than an outage. This waits for `connect_timeout`, and says why.
        await (await openDatabase(this.url, "")).close();
        await this.#connect().catch((again: unknown) => Promise.reject(explained(again)));
      }
    }
    this.#retryLater();
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  #connect(): Promise<void> {
    return this.breaker.connect((db) => this.#prepare(db));
  }

  /** A process joins once. If the database comes back empty, it keeps to the standby and leaves that to `recover`. */
  async #prepare(db: Database): Promise<void> {
    const ctx = { ...this.ctx, db };
    if (!this.#hasJoined) {
      await migratePostgres(db);
      await joinInstallation(ctx);
      this.#hasJoined = true;
    }
    await postponeDeletions(ctx, ctx.memory.outage.current ? 0 : SEEN_LATELY_MS);
  }

  #retryLater(): void {
    if (this.#isStopped) return;
    this.#timer = setTimeout(async () => {
      if (this.ctx.memory.outage.current?.isCertain)
        await this.#connect().catch((error: unknown) => this.#noteFailure(error));
      if (this.ctx.memory.outage.current) await waitAtMost(RETRY_EVERY_MS, writeOwedStates(this.ctx));
      this.#retryLater();
    }, RETRY_EVERY_MS);
  }

  #noteFailure(error: unknown): void {
    if (isDatabaseAway(error) && !isRefusedByDatabase(error)) return;
    const problem = messageOf(error);
    if (problem !== this.#lastProblem) this.ctx.log("error", "the database answers, but cannot be used", { problem });
    this.#lastProblem = problem;
    if (this.#hasJoined || codeOf(error) === READ_ONLY) return;
    this.stop();
    this.#refuse(explained(error));
  }
}
