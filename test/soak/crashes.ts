// Mixed traffic on a real cluster, which goes through kills and drills meanwhile.

import { once } from "node:events";
import { range } from "../../protocol/batches.ts";
import { messageOf } from "../../protocol/errors.ts";
import { sum } from "../../protocol/quantities.ts";
import { sleep } from "../../protocol/waiting.ts";
import { query } from "../support/servers.ts";
import { Actor, doorsOf, operatorOf } from "./actor.ts";
import { Cluster, COLD_REGION, REGION } from "./cluster.ts";
import { Dice } from "./dice.ts";
import { type Drill, planDrills, runDrill } from "./drills.ts";
import { checkAtRest, checkEmptied, checkRecovered, checkShutdown } from "./ending.ts";
import { Listener } from "./events.ts";
import { killAndRestart, planKills, type Victim } from "./kills.ts";
import type { Holdings } from "./ledger.ts";
import { LARGE_ACTORS, setUpEndpoint, VERSION_BYTES } from "./model-operations.ts";
import { nothingSeen, type Stage } from "./stage.ts";
import { Traffic } from "./traffic.ts";

export interface Settings {
  /** The run goes on until it has had all three. */
  operations: number;
  kills: number;
  drills: number;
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

const DELTAS = "select id from copies where role = 'delta' and checked_at is not null";

/** One run. Its fields say how far it has got. */
export class CrashRun {
  readonly violations: string[] = [];
  readonly traffic = new Traffic((message) => this.#violate(message));
  readonly listener = new Listener((message) => this.#violate(message));
  readonly killed: Victim[] = [];
  readonly drilled: Drill[] = [];
  readonly seen = nothingSeen();
  readonly evicted = new Set<unknown>();
  readonly deltas = new Set<unknown>();
  readonly #actors: Actor[] = [];
  phase = "starting";
  trafficMs = 0;
  atRest = { checked: 0, objects: 0 };
  readonly #cluster: Cluster;
  #areFaultsOver = false;

  constructor(readonly settings: Settings) {
    this.#cluster = new Cluster(settings.folder, (message) => this.#violate(message));
    this.#cluster.coldLink.onRead = (path, status) => {
      if (status === 404) this.#violate(`${path} is gone, and a URL for it is alive.`);
      if (path.includes("/pieces/") && status < 300) this.seen.piecesServed++;
    };
  }

  get compactReads(): Actor["compactReads"] {
    const reads = this.#actors.map(({ compactReads }) => compactReads);
    return { byUrl: sum(reads, ({ byUrl }) => byUrl), byPull: sum(reads, ({ byPull }) => byPull) };
  }

  get deltaPulls(): number {
    return sum(this.#actors, ({ deltaPulls }) => deltaPulls);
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
      "checking the events": () =>
        this.listener.check(
          operatorOf(cluster.member("api-2"), cluster.folder),
          actors.map(({ own }) => own),
        ),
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
    this.listener.stop();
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
    await this.listener.start(client, new Dice(`${seed}.receiver`));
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
    const cold = new Actor(count, seed, folder, doors, [], COLD_REGION);
    const warm = new Actor(count + 1, seed, folder, doors, []);
    for (const actor of [cold, warm]) actor.everybody.push(actor.own);
    await Promise.all([
      ...actors.map((actor) => setUpEndpoint(actor)),
      setUpEndpoint(cold, { lazy: false }),
      setUpEndpoint(warm, { lazy: false, tier: "high-performance" }),
    ]);
    return [cold, warm, ...actors];
  }

  async #drive(all: Actor[]): Promise<void> {
    const [coldActor, warmActor, ...actors] = all as [Actor, Actor, ...Actor[]];
    const [dice, everybody] = [new Dice(`${this.settings.seed}.faults`), actors.map(({ own }) => own)];
    const stage = { cluster: this.#cluster, dice, coldActor, warmActor, everybody, seen: this.seen };
    const startedAt = performance.now();
    const isOver = (): boolean =>
      this.#isCutShort() || (this.#areFaultsOver && this.traffic.acknowledged >= this.settings.operations);
    await Promise.all([
      ...actors.map((actor) => this.traffic.run(actor, isOver)),
      this.#causeFaults(stage),
      this.#countCopies(isOver),
    ]);
    this.trafficMs = performance.now() - startedAt;
  }

  /** Spreads the kills and the drills evenly over the operations. */
  async #causeFaults(stage: Stage): Promise<void> {
    const { operations, kills, drills } = this.settings;
    const faults = stage.dice.shuffled([...planKills(stage.dice, kills), ...planDrills(drills)]);
    for (const [at, fault] of faults.entries()) {
      const dueAt = (operations * (at + 1)) / (faults.length + 1);
      while (this.traffic.acknowledged < dueAt && !this.#isCutShort()) await sleep(20);
      if (this.#isCutShort()) return;
      await this.#cause(stage, fault).catch((error: unknown) => this.#violate(`In "${fault}": ${messageOf(error)}`));
    }
    this.#areFaultsOver = true;
  }

  async #cause(stage: Stage, fault: Drill | Victim[]): Promise<void> {
    if (typeof fault === "string") {
      await runDrill(stage, fault);
      this.drilled.push(fault);
    } else {
      await killAndRestart(stage.cluster, stage.dice, fault);
      this.killed.push(...fault);
    }
  }

  async #countCopies(isOver: () => boolean): Promise<void> {
    while (!isOver()) {
      await sleep(2000);
      for (const { id } of await query(this.#cluster.databaseUrl, EVICTED).catch(() => [])) this.evicted.add(id);
      for (const { id } of await query(this.#cluster.databaseUrl, DELTAS).catch(() => [])) this.deltas.add(id);
    }
  }
}
