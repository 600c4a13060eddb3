import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { describeSelection, selector } from "../../../protocol/globs.ts";
import { STATE_FOLDER, withoutFolders } from "../../../protocol/paths.ts";
import { sum, totalSize } from "../../../protocol/quantities.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import type { DiskCache } from "../disk-cache/cache.ts";
import { atExit } from "../local/exit.ts";
import { FolderLock } from "../local/lock.ts";
import { eitherSignal } from "../observer.ts";
import { compareFolder } from "./compare.ts";
import { Fetcher } from "./fetch.ts";
import { handOverRefs, isRef, movedRefs, stageRefs, stateFor } from "./hub-cache.ts";
import { resolveOrRecall, SavedPlan } from "./offline.ts";
import type { FollowersPull, PullOptions, PullResult } from "./options.ts";
import { noFilesIn, type PlanService } from "./plans.ts";
import type { PullReporter } from "./report.ts";
import { resumeSwitch } from "./resume.ts";
import { stage } from "./stage.ts";
import { cannotWriteTo, Staging } from "./staging.ts";
import { type FolderState, readState, untouchedFiles } from "./state.ts";
import { switchFolder } from "./switch.ts";

/** A plan, with the state of the folder when it was asked for. */
interface Resolved {
  state: FolderState | undefined;
  plan: Plan;
  isOffline: boolean;
}

/** Brings a folder to a release. If it is there already, that takes one request, no lock and no write. */
export class Pull {
  readonly #reporter: PullReporter;
  readonly #savedPlan: SavedPlan | undefined;

  constructor(
    private readonly dir: string,
    private readonly service: PlanService,
    private readonly cache: DiskCache | undefined,
    private readonly options: PullOptions & FollowersPull,
  ) {
    this.#reporter = service.startReport();
    this.#savedPlan = cache && new SavedPlan(cache, service, options);
  }

  async run(): Promise<PullResult> {
    try {
      const result = this.#resultOf(await this.#bringUpToDate());
      await this.#reporter.end("succeeded");
      return result;
    } catch (error) {
      await this.#reporter.end(this.options.signal?.aborted ? "given up" : "failed");
      throw error;
    }
  }

  async #bringUpToDate(): Promise<Resolved> {
    // An interrupted switch is finished first, so that the folder is whole again even if the service is away.
    if (readState(this.dir)?.status === "switching") await this.#withLock(async () => {});
    const first = await this.#resolve();
    for (const warning of first.plan.warnings ?? []) this.options.onNote?.(warning);
    if (first.plan.unchanged && movedRefs(this.dir, first.state).length === 0) return first;

    const isReported = !first.plan.unchanged && !first.isOffline && !this.options.isUpdate;
    if (isReported) this.#reporter.begin(first.plan.release);
    const latest = await this.#update(first);
    // A pull that waited for the lock has resolved again, and may have got another release.
    if (isReported) this.#reporter.begin(latest.isOffline ? undefined : latest.plan.release);
    return latest;
  }

  async #resolve(): Promise<Resolved> {
    const { dir, service, options } = this;
    const { release, include, exclude, layout, signal } = options;
    const state = stateFor(dir, service.target, layout);
    const forms = service.forms(state !== undefined || (await this.cache?.hasBlobs()));
    const intact = state && isIntact(dir, state, options) ? state : undefined;
    const request = { release, include, exclude, chunks: true, folders: true, forms, have: intact?.release };
    const { plan, isOffline } = await resolveOrRecall(service, request, intact, this.#savedPlan, signal);
    if (!plan.unchanged && plan.files.length === 0) throw noFilesIn(plan, options);
    return { state, plan, isOffline };
  }

  #update(first: Resolved): Promise<Resolved> {
    // The work is repeated if the lock is lost, and the first plan is good for one try only.
    let unused: Resolved | undefined = first;
    return this.#withLock(async (staging, signal) => {
      // If another pull has been here meanwhile, the first plan could take the folder back to an older release.
      const state = stateFor(this.dir, this.service.target, this.options.layout);
      const latest = unused && JSON.stringify(state) === JSON.stringify(unused.state) ? unused : await this.#resolve();
      unused = undefined;
      if (!latest.plan.unchanged) await this.#apply(latest, staging, { ...this.options, signal });
      else if (latest.state) await restoreRefs(staging, latest.state);
      return latest;
    });
  }

  /** Does `work` under the folder's lock, once any switch that an earlier holder left has been dealt with. */
  async #withLock<T>(work: (staging: Staging, signal: AbortSignal) => Promise<T>): Promise<T> {
    const { dir, options } = this;
    await mkdir(join(dir, STATE_FOLDER), { recursive: true }).catch((error: unknown) => {
      throw cannotWriteTo(dir, error);
    });
    for (;;) {
      const lock = new FolderLock(join(dir, STATE_FOLDER, "lock"));
      await lock.acquire(() => options.onNote?.(`Waiting for another pull into ${dir}.`), options.signal);
      const staging = new Staging(dir, lock.folder);
      const cancelAtExit = atExit(() => staging.park());
      try {
        const signal = eitherSignal(lock.lost, options.signal);
        const state = readState(dir);
        if (state?.status === "switching") await resumeSwitch(staging, state, signal);
        return await work(staging, signal);
      } catch (error) {
        // Having stood still for long enough to lose the lock is no reason to fail: queue up again.
        if (await lock.beat()) throw error;
      } finally {
        cancelAtExit();
        try {
          staging.park();
        } finally {
          await lock.release();
        }
      }
    }
  }

  async #apply(
    { state, plan, isOffline }: Resolved,
    staging: Staging,
    options: PullOptions & FollowersPull,
  ): Promise<void> {
    const { dir, service, cache } = this;
    const { release, models } = plan;
    const { include, exclude, layout, link } = options;
    const diff = await compareFolder(dir, state, plan, isOffline ? undefined : service, options);
    const { others } = diff;
    const next = { release, models, include, exclude, target: service.target, layout, link: link || undefined, others };
    const stageAndSwitch = async (): Promise<void> => {
      const fetcher = new Fetcher(service, release, options, this.#reporter, cache?.isShared);
      const staged = await stage(staging, diff, fetcher, cache, options);
      if (state) await handOverRefs(staging, state, [...diff.kept, ...diff.needed], others);
      await switchFolder(staging, state, next, { ...diff, staged });
    };
    if (!cache) return stageAndSwitch();

    const digests = plan.files.map(({ digest }) => digest);
    await cache.withLease(digests, stageAndSwitch);
    if (!isOffline) await this.#savedPlan?.write(plan);
    // The blobs that this folder links to are not evicted, so that a pull larger than the cap ends with no broken link.
    await cache.withLease(link ? digests : [], () => cache.trim());
  }

  #resultOf({ plan: { release, models, degraded, ...plan }, state, isOffline }: Resolved): PullResult {
    const { options } = this;
    const { sources, seconds, bytesOnWire } = this.#reporter;
    if (isOffline)
      options.onNote?.(`The service is unreachable, so this is the last release that this disk has seen: ${release}.`);
    const isSelected = selector(options.layout ? {} : options);
    const entries = plan.unchanged ? (state?.files ?? []).filter(({ path }) => isSelected(path)) : plan.files;
    const [files, bytes] = [withoutFolders(entries).length, totalSize(entries)];
    const bytesFetched = sum(Object.values(sources), Number);
    sources.disk = Math.max(0, bytes - bytesFetched);
    const offline = isOffline || undefined;
    return { release, models, files, bytes, bytesFetched, bytesOnWire, seconds, sources, offline, degraded };
  }
}

/** Whether the folder is just as a pull with these options left it, apart from its refs. */
function isIntact(dir: string, state: FolderState, options: PullOptions): boolean {
  const files = state.files.filter(({ path }) => !isRef(state, path));
  return (
    state.status === "current" &&
    options.verify !== "sha256" &&
    state.layout === options.layout &&
    Boolean(state.link) === Boolean(options.link) &&
    describeSelection(state) === describeSelection(options) &&
    untouchedFiles(dir, { ...state, files }).length === files.length
  );
}

/** Puts back the refs that a pull of another revision has changed. That needs no service. */
async function restoreRefs(staging: Staging, state: FolderState): Promise<void> {
  const moved = movedRefs(staging.dir, state);
  if (moved.length === 0) return;
  const kept = state.files.filter((file) => !moved.includes(file));
  const staged = await stageRefs(staging, state, moved);
  await switchFolder(staging, state, state, { kept, staged, outgoing: new Set() });
}
