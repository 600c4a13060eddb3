import { fileURLToPath } from "node:url";
import { defaultProvider } from "@aws-sdk/credential-provider-node";
import { messageOf } from "../../../protocol/errors.ts";
import { within } from "../../../protocol/waiting.ts";
import type { Configuration, StoreSettings } from "../../core/configuration/configuration.ts";
import type { Context } from "../../core/context.ts";
import { takeUnwritten } from "../../core/standby/objects.ts";
import { PROBE_EVERY_MS, probeStore } from "../../core/stores.ts";
import { DirectoryStore } from "../../stores/directory.ts";
import { S3Store } from "../../stores/s3.ts";
import type { CredentialSource, S3Credentials } from "../../stores/s3-location.ts";
import type { Store } from "../../stores/store.ts";
import { nodeTransport } from "./transport.ts";

interface Host {
  secret: string;
  region?: string;
  /** The id that the database has for a directory store. */
  marker(store: string, proposed?: string): Promise<string | undefined>;
  isDatabaseAway?(): boolean;
}

export function openStores({ stores }: Configuration, host: Host): Map<string, Store> {
  const chain = defaultCredentials();
  const open = ({ name, type, location, region }: StoreSettings): Store => {
    if (type === "s3") {
      const credentials = location.credentials === "default" ? chain : location.credentials;
      return new S3Store(name, { ...location, credentials }, nodeTransport());
    }
    return new DirectoryStore(name, {
      root: fileURLToPath(location.url),
      publicUrl: location.publicUrl,
      secret: host.secret,
      fetch,
      now: Date.now,
      // A store with an address of its own may be on another machine, and a folder made here would pose as it.
      mayCreate: location.publicUrl === undefined || (host.region !== undefined && host.region === region),
      marker: (proposed) => host.marker(name, proposed),
      isDatabaseAway: host.isDatabaseAway,
    });
  };
  return new Map([...stores].map(([name, settings]) => [name, open(settings)]));
}

const LOOKUP_MS = 10_000;
/** The least time between two look-ups, and the least life with which credentials still sign. */
const PAUSE_MS = 1000;
/** Credentials that state no expiry may be in a file that another program rewrites. */
const REREAD_MS = 60_000;
const SILENT = { debug() {}, info() {}, warn() {}, error() {} };

/**
 * The AWS SDK's default chain. Left to itself it renews in the last minutes, when a URL would have no more than those
 * to live, and it goes on giving expired credentials while renewal fails. This renews at half their life, in the
 * background, and never gives expired ones.
 */
function defaultCredentials(): CredentialSource {
  let held: S3Credentials | undefined;
  let problem: string | undefined;
  let lookup: Promise<void> | undefined;
  let dueAt = 0;
  const leftMs = (): number => (held ? (held.expiration?.getTime() ?? Number.POSITIVE_INFINITY) - Date.now() : 0);

  const renew = async (): Promise<void> => {
    try {
      // A new chain each time, since a chain remembers its answer.
      held = await within(LOOKUP_MS, defaultProvider({ logger: SILENT })());
      problem = leftMs() > PAUSE_MS ? undefined : "those that it found have expired";
      dueAt = Date.now() + (held.expiration ? Math.max(PAUSE_MS, leftMs() / 2 || 0) : REREAD_MS);
    } catch (error) {
      problem = messageOf(error);
      dueAt = Date.now() + PAUSE_MS;
    }
    lookup = undefined;
  };

  return async () => {
    if (Date.now() >= dueAt) lookup ??= renew();
    // After a failure nobody waits, so that a source which hangs does not hold up every resolve.
    if (leftMs() <= PAUSE_MS && problem === undefined) await lookup;
    if (held && leftMs() > PAUSE_MS) return held;
    throw new Error(`the default credential chain gave no credentials: ${problem ?? "they have expired"}`);
  };
}

/** Keeps probing the stores from this process, and knows which of them it reaches. */
export class StoreWatch {
  readonly #problems = new Map<string, string | undefined>();
  #round: Promise<unknown> = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(
    private readonly ctx: Context,
    private readonly runner: { region?: string } | undefined,
  ) {}

  /** Returns after the first round of probes. */
  async start(): Promise<void> {
    this.#round = Promise.allSettled([...this.ctx.stores.values()].map((store) => this.#probe(store)));
    await this.#round;
    if (!this.#isStopped) this.#timer = setTimeout(() => this.start(), PROBE_EVERY_MS);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    await this.#round;
  }

  reachable(): string[] {
    return [...this.#problems].flatMap(([name, problem]) => (problem === undefined ? [name] : []));
  }

  async #probe(store: Store): Promise<void> {
    const was = this.#problems.get(store.name);
    const problem = await probeStore(this.ctx, store, this.runner);
    this.#problems.set(store.name, problem);
    if (problem && !was) this.ctx.log("warn", "this process cannot reach a store", { store: store.name, problem });
    if (was && !problem) this.ctx.log("info", "this process reaches a store again", { store: store.name });
    // Then any process can write a revocation that the store has missed, should the database be gone when it is back.
    if (problem && store.name === this.ctx.configuration.globalStore) await takeUnwritten(this.ctx);
  }
}
