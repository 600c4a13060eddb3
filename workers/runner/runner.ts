import { messageOf } from "../../protocol/errors.ts";
import { clamp } from "../../protocol/quantities.ts";
import { waitAtMost } from "../../protocol/waiting.ts";
import { regionOfStore } from "../../server/core/configuration/configuration.ts";
import type { Context } from "../../server/core/context.ts";
import type { Subjects, Task } from "../../server/core/jobs/queue.ts";
import { patiently } from "../../server/core/outage.ts";
import { countDue, type JobFilter, type Leased, leaseJobs, nextDueInMs, returnJob } from "./leases.ts";
import { runStep, tasksRunBy } from "./run-step.ts";
import { AT_ONCE, type Budget } from "./step.ts";

export interface RunnerOptions {
  budget: Budget;
  region?: string;
  /** The stores that this process can use at the moment. */
  reachable(): string[];
}

/** How soon a runner notices a job that another process queued. Its own process wakes it at once. */
const POLL_MS = 200;
/** A floor, so that a job which is due but locked by another does not make this one spin. */
const LEAST_WAIT_MS = 20;

/** These share the budget's slots for fills. */
const LONG_JOBS: Task[] = ["fill", "share", "transfer", "sum", "download", "compact"];

function volumeSharedBy({ task, subject }: Leased): string[] {
  return task === "share" ? [(subject as Subjects["share"]).volumeId] : [];
}

/** Takes jobs from the queue and runs them, several at a time. Any number of runners may share a database. */
export class Runner {
  readonly #running = new Map<Leased, Promise<void>>();
  #isStopping = false;
  #isWoken = false;
  #endPause = (): void => {};
  #lastProblem = "";
  /** Steps begun so far. */
  steps = 0;

  constructor(
    private readonly processCtx: Context,
    private readonly options: RunnerOptions,
  ) {}

  /** Made anew for each use, so that jobs have the same transports and clock as requests, even ones that were set later. */
  private get ctx(): Context {
    return patiently(this.processCtx);
  }

  wake(): void {
    this.#isWoken = true;
    this.#endPause();
  }

  /** Makes `run` return once the steps in progress have wound up. */
  stop(): void {
    this.#isStopping = true;
    this.wake();
  }

  get stepsInProgress(): number {
    return this.#running.size;
  }

  /** Gives up the leases of the steps that have not wound up, which fences them off. */
  async handBack(): Promise<void> {
    const held = [...this.#running.keys()].map((job) => returnJob(this.ctx.db, job, AT_ONCE));
    await Promise.all(held).catch((error: unknown) => this.#report(error));
  }

  /** Runs jobs until it is stopped or, given `idleMs`, until none is running or due within that time. */
  async run(idleMs?: number): Promise<void> {
    while (!this.#isStopping) {
      const isPoll = !this.#isWoken && this.#running.size === 0;
      this.#isWoken = false;
      const woken = new Promise<void>((resolve) => {
        this.#endPause = resolve;
      });
      const dueInMs = await (isPoll ? this.#poll() : this.#takeJobs()).catch((error: unknown) => this.#report(error));
      const isIdle = this.#running.size === 0 && !this.#isWoken;
      if (idleMs !== undefined && isIdle && (dueInMs ?? Number.POSITIVE_INFINITY) > idleMs) break;
      await waitAtMost(clamp(dueInMs ?? POLL_MS, LEAST_WAIT_MS, POLL_MS), woken);
    }
    await Promise.all(this.#running.values());
  }

  nextDueInMs(): Promise<number | undefined> {
    return nextDueInMs(this.ctx.db, this.#filter());
  }

  countDue(most: number): Promise<number> {
    return countDue(this.ctx.db, this.#filter(), most);
  }

  /** An idle runner mostly finds nothing, and to look costs the database a third of what trying to lease does. */
  async #poll(): Promise<number | undefined> {
    const dueInMs = await this.nextDueInMs();
    if (dueInMs !== undefined && dueInMs <= 0) return this.#takeJobs();
    this.#lastProblem = "";
    return dueInMs;
  }

  /** Starts as many due jobs as it has slots for. Gives the time until the next is due, if it knows. */
  async #takeJobs(): Promise<number | undefined> {
    const { budget } = this.options;
    const delivering = [...this.#running.keys()].filter(({ task }) => task === "deliver").length;
    const free = budget.slots - (this.#running.size - delivering);
    if (free === 0) return undefined;
    const long = [...this.#running.keys()].filter(({ task }) => LONG_JOBS.includes(task));
    const freeForFills = budget.fillSlots - long.length;
    const filter = { ...this.#filter(), sharing: this.#sharing() };
    if (freeForFills === 0) filter.tasks = filter.tasks.filter((task) => !LONG_JOBS.includes(task));
    const freeForForms = budget.compactSlots - long.filter(({ task }) => task === "compact").length;
    if (freeForForms === 0) filter.tasks = filter.tasks.filter((task) => task !== "compact");
    if (delivering >= budget.deliverySlots) filter.tasks = filter.tasks.filter((task) => task !== "deliver");
    const leased = await leaseJobs(this.ctx.db, filter, Math.min(free, freeForFills || free), freeForForms);
    this.#lastProblem = "";
    // One statement may lease two shares of a volume, and the second is for another runner.
    const surplus: Leased[] = [];
    for (const job of leased) {
      if (volumeSharedBy(job).some((id) => this.#sharing().includes(id))) surplus.push(job);
      else this.#start(job);
    }
    for (const job of surplus) await returnJob(this.ctx.db, job, AT_ONCE);
    if (leased.length > 0) return 0;
    return this.#running.size > 0 ? undefined : this.nextDueInMs();
  }

  #start(job: Leased): void {
    this.steps++;
    const finished = runStep(this.ctx, this.options.budget, job, () => this.#isStopping)
      .catch((error: unknown) => this.#report(error))
      .finally(() => {
        this.#running.delete(job);
        this.wake();
      });
    this.#running.set(job, finished);
  }

  #sharing(): string[] {
    return [...this.#running.keys()].flatMap(volumeSharedBy);
  }

  #filter(): JobFilter {
    const { region, reachable } = this.options;
    const stores = reachable();
    const localStores = stores.filter((store) => regionOfStore(this.ctx.configuration, store) === region);
    return { tasks: tasksRunBy(this.ctx), stores, localStores, globalStore: this.ctx.configuration.globalStore };
  }

  #report(error: unknown): undefined {
    const problem = messageOf(error);
    if (problem !== this.#lastProblem) this.ctx.log("error", "the runner cannot use the database", { problem });
    this.#lastProblem = problem;
    return undefined;
  }
}
