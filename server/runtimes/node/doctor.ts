// The service's half of `warmstart doctor`, for when it will not start. Unlike a start, it applies no migration and
// makes no secret or database.

import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { Checklist, failed, ok, type Verdict, warning } from "../../../protocol/diagnoses.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { Diagnosis, Examination, Trial, TrialEnd } from "../../../protocol/wire/upkeep.ts";
import { joinInstallation, optionalSecrets } from "../../core/accounts/installation.ts";
import type { Configuration } from "../../core/configuration/configuration.ts";
import { type Database, withRollback } from "../../core/database.ts";
import { logLevelIn } from "../../core/log.ts";
import { examineDatabase, examineInstallation } from "../../core/reporting/doctor.ts";
import { adviseOnDatabase } from "../../core/reporting/doctor-advice.ts";
import { beginTrial, endTrial, type TrialContext } from "../../core/reporting/doctor-trials.ts";
import { storeMarker } from "../../core/stores.ts";
import type { Connected } from "../postgres/connect.ts";
import { nodeContext } from "./context.ts";
import { openUnmigrated } from "./database.ts";
import { findSecret, loadConfiguration, type Settings } from "./settings.ts";
import { openStores } from "./stores.ts";

/** With no service, nothing answers a directory store's URLs. This only fills their place. */
const NO_ORIGIN = "http://127.0.0.1";

export class LocalExaminer {
  #connected: Connected | undefined;
  #ctx: TrialContext | undefined;
  #isDatabaseBroken = false;

  constructor(private readonly options: Settings) {}

  async examine(): Promise<Examination> {
    const list = new Checklist({ part: "configuration" });
    const { configuration, secret } = await this.#readSettings(list);
    const database = await this.#examineDatabase();
    this.#isDatabaseBroken = database.some(({ status }) => status === "failed");
    // Trying the default stores would make their folders, in what may be a mistyped --data.
    const hasNoStores = this.options.config === undefined && !existsSync(this.options.data);
    if (!configuration || hasNoStores) return { checks: [...list.checks, ...database], stores: [] };

    const isCurrent = database.some(({ check, status }) => check === "migrations" && status === "ok");
    const db = isCurrent ? this.#connected?.db : undefined;
    const marker = async (store: string, proposed?: string): Promise<string | undefined> =>
      (db && (await storeMarker(db, store))) ?? proposed;
    // With no secret yet, use a random one, as a first start would.
    const host = { secret: secret ?? randomBytes(32).toString("hex"), marker };
    this.#ctx = { configuration, stores: openStores(configuration, host), now: Date.now, db };
    if (db && list.checks.every(({ status }) => status === "ok"))
      await list.run("installation", this.#tryJoining.bind(this, { ...this.#ctx, db }, host.secret));
    const warnings = db ? await examineInstallation({ db, configuration }, database) : [];
    return { checks: [...list.checks, ...database, ...warnings], stores: [...configuration.stores.keys()] };
  }

  async beginTrial(store: string): Promise<Trial> {
    const ctx = this.#examined();
    if (ctx.configuration.stores.get(store)?.type === "s3") return beginTrial(ctx, store, NO_ORIGIN);
    const skipped = { part: "store", store, status: "skipped" } as const;
    if (this.#isDatabaseBroken) {
      const detail = "Only the database knows its folder's id.";
      return { checks: [{ ...skipped, check: "reach", detail }], time: new Date().toISOString() };
    }
    const { links, ...trial } = await beginTrial(ctx, store, NO_ORIGIN);
    if (links) trial.checks.push({ ...skipped, check: "presign", detail: "Only a running service answers its URLs." });
    return trial;
  }

  endTrial(id: string): Promise<TrialEnd> {
    return endTrial(this.#examined(), id);
  }

  async close(): Promise<void> {
    await this.#connected?.close();
  }

  #examined(): TrialContext {
    if (!this.#ctx) throw new Error("A trial needs a sound configuration.");
    return this.#ctx;
  }

  async #readSettings(list: Checklist): Promise<{ configuration?: Configuration; secret?: string }> {
    const { environment } = this.options;
    const read: { configuration?: Configuration; secret?: string } = {};
    await list.run("file", async () => {
      read.configuration = await loadConfiguration(this.options);
      return ok(counted(read.configuration.stores.size, "store"));
    });
    await list.run("variables", async () => {
      read.secret = await findSecret(this.options, "WARMSTART_SECRET");
      await findSecret(this.options, "WARMSTART_ADMIN_KEY");
      optionalSecrets(environment);
      logLevelIn(environment);
      return ok("well formed");
    });
    return read;
  }

  async #examineDatabase(): Promise<Diagnosis[]> {
    const { environment, data } = this.options;
    const reach = (verdict: Verdict): Diagnosis[] => [{ part: "database", check: "reach", ...verdict }];
    try {
      this.#connected = await openUnmigrated(environment.DATABASE_URL, data);
    } catch (error) {
      const isInUse = error instanceof WarmstartError && error.code === "in_use";
      const fix = "A service is running on it. Leave out --data and --config, to ask that service.";
      return reach(failed(messageOf(error), isInUse ? fix : adviseOnDatabase(messageOf(error))));
    }
    if (this.#connected) return examineDatabase({ db: this.#connected.db, now: Date.now });
    const fix = "Set DATABASE_URL, or name the service's --data. Otherwise `serve` makes an embedded one there.";
    return reach(warning(`There is no database in ${data} yet.`, fix));
  }

  /** Joins the installation as a start would, and rolls that back. */
  async #tryJoining(parts: TrialContext & { db: Database }, secret: string): Promise<Verdict> {
    const ignore = (): void => {};
    const ctx = nodeContext({ ...parts, secret, operatorKey: "", log: ignore, wake: ignore }, this.options.environment);
    return withRollback(ctx, async (db) => {
      await joinInstallation({ ...ctx, db });
      return ok("the secret and the global store are the database's");
    });
  }
}
