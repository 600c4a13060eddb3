// Mixed traffic on a real cluster, whose processes are killed meanwhile.

import { once } from "node:events";
import { range } from "../../protocol/batches.ts";
import { messageOf } from "../../protocol/errors.ts";
import { sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import { query } from "../support/servers.ts";
import { Actor, doorsOf, operatorOf } from "./actor.ts";
import { Cluster, REGION } from "./cluster.ts";
import { Dice } from "./dice.ts";
import { checkAtRest, checkEmptied, checkRecovered, checkShutdown } from "./ending.ts";
import { killAndRestart, planKills, type Victim } from "./kills.ts";
import type { Holdings } from "./ledger.ts";
import { LARGE_ACTORS, setUpEndpoint, VERSION_BYTES } from "./model-operations.ts";
import { Traffic } from "./traffic.ts";

export interface Settings {
  /** The run goes on until it has had both. */
  operations: number;
  kills: number;
  seed: number;
  actors: number;
  /** The policy's `delete_after`. */
  waitS: number;
  /** An empty one, for the servers' data and logs. */
  folder: string;
  signal?: AbortSignal;
  /** Runs between the traffic and the last checks. A test does damage here, to see that they notice. */
  meddle?(cluster: Cluster): Promise<void>;
}

/** A replica that is on its way out, of a file that a version still has. */
const EVICTED = `select id from copies c where role = 'replica' and state = 'deleting' and checked_at is not null
  and problem is null and exists (select from version_files where blob_id = c.blob_id)`;

/** One run. Its fields say how far it has got. */
export class CrashRun {
  readonly violations: string[] = [];
  readonly traffic = new Traffic((message) => this.#violate(message));
  readonly killed: Victim[] = [];
  readonly evicted = new Set<unknown>();
  readonly #actors: Actor[] = [];
  phase = "starting";
  trafficMs = 0;
  atRest = { checked: 0, objects: 0 };
  readonly #cluster: Cluster;
  #areKillsOver = false;

  constructor(readonly settings: Settings) {
    this.#cluster = new Cluster(settings.folder, (message) => this.#violate(message));
  }

  get compactReads(): Actor["compactReads"] {
    const reads = this.#actors.map(({ compactReads }) => compactReads);
    return { byUrl: sum(reads, ({ byUrl }) => byUrl), byPull: sum(reads, ({ byPull }) => byPull) };
  }

  /** Never throws: what goes wrong is in `violations`. It stops at the first phase that has any. */
  async run(): Promise<this> {
    const cluster = this.#cluster;
    const { signal = new AbortController().signal } = this.settings;
    const interrupted = once(signal, "abort");
    const actors = this.#actors;
    const phases: Record<string, () => Promise<unknown>> = {
      starting: async () => actors.push(...(await this.#start())),
      traffic: () => this.#drive(actors),
      "checking at rest": async () => {
        await this.settings.meddle?.(cluster);
        this.atRest = await checkAtRest(cluster, actors);
      },
      recovering: () => checkRecovered(cluster, actors),
      "deleting everything": () => checkEmptied(cluster, actors),
      "shutting down": () => checkShutdown(cluster),
    };
    for (const [phase, work] of Object.entries(phases)) {
      if (this.#isCutShort()) break;
      this.phase = phase;
      const working = work().catch((error: unknown) => cluster.violate(`While ${phase}: ${messageOf(error)}`));
      // These start processes, and have to end before those can be stopped.
      await (["starting", "traffic", "recovering"].includes(phase) ? working : Promise.race([working, interrupted]));
    }
    if (signal.aborted) this.violations.push("The run was interrupted.");
    await cluster.stop();
    return this;
  }

  /** Ctrl-C reaches the servers too, so what fails after it means nothing. */
  #violate(message: string): void {
    if (!this.settings.signal?.aborted) this.violations.push(message);
  }

  #isCutShort(): boolean {
    return this.violations.length > 0 || this.settings.signal?.aborted === true;
  }

  async #start(): Promise<Actor[]> {
    const { actors: count, seed, folder, waitS } = this.settings;
    await this.#cluster.start(waitS);
    const client = operatorOf(this.#cluster.member("api-1"), folder);
    await client.createVolume({ kind: "global", name: "files" });
    await client.createVolume({
      kind: "network",
      name: "regional",
      region: REGION,
      tier: "high-performance",
      size: 1e10,
    });
    // Room for each of its endpoints' live release and the next, and little more, so that most fills have to evict.
    const size = (2 * (count - LARGE_ACTORS) + 1) * VERSION_BYTES;
    await client.createVolume({ kind: "network", name: "small", region: REGION, size });
    const doors = doorsOf(this.#cluster, await client.createKey({ name: "soak", role: "write" }));
    const everybody: Holdings[] = [];
    const actors = range(0, count).map((number) => new Actor(number, seed, folder, doors, everybody));
    everybody.push(...actors.map(({ own }) => own));
    await Promise.all(actors.map(setUpEndpoint));
    return actors;
  }

  async #drive(actors: Actor[]): Promise<void> {
    const startedAt = performance.now();
    const isOver = (): boolean =>
      this.#isCutShort() || (this.#areKillsOver && this.traffic.acknowledged >= this.settings.operations);
    await Promise.all([
      ...actors.map((actor) => this.traffic.run(actor, isOver)),
      this.#kill().catch((error: unknown) => this.#violate(`After a kill: ${messageOf(error)}`)),
      this.#countEvictions(isOver),
    ]);
    this.trafficMs = performance.now() - startedAt;
  }

  /** Spreads the kills evenly over the operations. */
  async #kill(): Promise<void> {
    const { operations, kills, seed } = this.settings;
    const dice = new Dice(`${seed}.kills`);
    for (const victims of planKills(dice, kills)) {
      const dueAt = (operations * (this.killed.length + 1)) / (kills + 1);
      while (this.traffic.acknowledged < dueAt && !this.#isCutShort()) await sleep(20);
      if (this.#isCutShort()) return;
      await killAndRestart(this.#cluster, dice, victims);
      this.killed.push(...victims);
    }
    this.#areKillsOver = true;
  }

  async #countEvictions(isOver: () => boolean): Promise<void> {
    while (!isOver()) {
      await sleep(2000);
      for (const { id } of await query(this.#cluster.databaseUrl, EVICTED).catch(() => [])) this.evicted.add(id);
    }
  }
}
