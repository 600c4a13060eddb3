import type { Context } from "../../core/context.ts";
import { PROBE_EVERY_MS, probeStore } from "../../core/stores.ts";
import type { Store } from "../../stores/store.ts";

/** Keeps probing the stores from this process, and knows which of them it reaches. */
export class StoreWatch {
  readonly #problems = new Map<string, string | undefined>();
  #round: Promise<unknown> = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(
    private readonly ctx: Context,
    private readonly runnerRegion: string | undefined,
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
    const problem = await probeStore(this.ctx, store, this.runnerRegion);
    this.#problems.set(store.name, problem);
    if (problem && !was) this.ctx.log("warn", "this process cannot reach a store", { store: store.name, problem });
    if (was && !problem) this.ctx.log("info", "this process reaches a store again", { store: store.name });
  }
}
