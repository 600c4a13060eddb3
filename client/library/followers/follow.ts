// Follows an endpoint: gets each release ready in a folder of its own, and hands it over.

import { resolve } from "node:path";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { codeOf, ignoring, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { backoffMs } from "../../../protocol/waiting.ts";
import type { DiskCache } from "../disk-cache/cache.ts";
import type { PullOptions, PullResult } from "../pull/options.ts";
import { badPlan, type PlanService } from "../pull/plans.ts";
import { Pull } from "../pull/pull.ts";
import { readState } from "../pull/state.ts";
import type { Tensor } from "../tensors.ts";
import { type ChangedTensorOptions, changedTensors } from "./changed-tensors.ts";
import { ReleaseFolders } from "./release-folders.ts";
import { isOutage, Watcher } from "./watcher.ts";

export interface Update extends PullResult {
  /** A folder with the whole release. It stays as it is until the caller has had a later update, and asks for another. */
  path: string;
  /** The tensors that differ from those of the update before this one: every one, in the first. */
  tensors(options?: ChangedTensorOptions): AsyncGenerator<Tensor>;
  /** For `load`: whether it should give up, since the worker is to go back, or has long been due another release. */
  isAbandoned(): boolean;
}

export interface FollowOptions extends Omit<PullOptions, "model" | "release"> {
  /** Puts a release to use before it is yielded. If it throws, the last one stays in use, and it is called again later. */
  load?(update: Update): Promise<void>;
  /** Keeps the folder before the one in use too, for readers that cannot say when they have let go of it. */
  keepPrevious?: boolean;
}

/** A worker with no release yet waits for these to pass. One that has a release in use waits for any failure to. */
const PASSING = ["transfer_failed", "no_good_copy"];
/** A load that is merely slow has to end, or a worker would never move on while releases come faster than it loads. */
const HUNG_AFTER_MS = 600_000;
const RETRY_MS = { first: 1000, longest: 60_000 };
/** An idle follower looks this often for folders that others have left. */
const TIDY_EVERY_MS = 30_000;

export class Follower {
  readonly #folders: ReleaseFolders;
  readonly #watcher: Watcher;
  #inUse: Update | undefined;
  /** The name of the folder that `keepPrevious` keeps. */
  #previous: string | undefined;
  /** The last release that was got ready. The next one is likeliest to be close to it. */
  #newest: string | undefined;
  /** A `load` that failed may have left the worker between two releases, so even the one in use is loaded again. */
  #isUnsettled = false;
  /** The release whose failure has been reported, which further tries do not repeat. */
  #failed: string | undefined;

  constructor(
    dir: string,
    private readonly service: PlanService,
    private readonly cache: DiskCache | undefined,
    private readonly options: FollowOptions,
  ) {
    if (!dir) throw new WarmstartError("invalid", "The folder's name is empty.");
    if ("model" in options && options.model !== undefined)
      throw new WarmstartError("invalid", "Only an endpoint can be followed.", "Deploy one that mounts the model.");
    this.#folders = new ReleaseFolders(resolve(dir), options);
    // A program may still be reading what an earlier run handed over.
    if (options.keepPrevious) this.#previous = this.#folders.current;
    this.#watcher = new Watcher(service, options);
  }

  async *updates(): AsyncGenerator<Update> {
    try {
      for (;;) {
        const update = await this.#next();
        await this.#folders.switchTo(this.#nameOf(update.release));
        if (this.options.keepPrevious && this.#inUse && update.release !== this.#inUse.release)
          this.#previous = this.#nameOf(this.#inUse.release);
        this.#inUse = update;
        this.#watcher.report(update.release);
        yield update;
      }
    } finally {
      await Promise.all([this.#watcher.close(), this.#folders.close()]);
    }
  }

  async #next(): Promise<Update> {
    const { onNote, signal } = this.options;
    for (let failures = 0, hasSkipped = false; ; ) {
      const release = await this.#awaitRelease();
      const isSuperseded = (): boolean => (this.#watcher.wanted ?? release) !== release;
      const isUpdate = this.#newest !== undefined;
      let update: Update | undefined;
      try {
        update = await this.#prepare(release, isUpdate);
        // Not twice in a row, or a worker would never move on while releases come faster than it pulls them.
        if (isSuperseded() && (!hasSkipped || this.#watcher.wanted === this.#inUse?.release)) {
          hasSkipped = true;
          continue;
        }
        this.#isUnsettled = true;
        await this.options.load?.(update);
        [this.#isUnsettled, this.#failed] = [false, undefined];
        if (this.#inUse) void this.service.reportUpdate(release, false, update);
        return update;
      } catch (error) {
        signal?.throwIfAborted();
        // A release that is `gone` has been superseded.
        const isBlameless = !update && (isOutage(error) || codeOf(error) === "gone");
        // A cold start's pull has reported its own failure.
        if (!isBlameless && (update || isUpdate) && this.#failed !== release) {
          this.#failed = release;
          await this.service.reportUpdate(release, true, update);
        }
        if (!this.#inUse && !update && !isBlameless && !PASSING.includes(codeOf(error) ?? "")) throw error;
        const ms = backoffMs(++failures, RETRY_MS.first, RETRY_MS.longest);
        onNote?.(`${release} is not in use yet, and is tried again in ${Math.ceil(ms / 1000)} s. ${messageOf(error)}`);
        const { wanted } = this.#watcher;
        if (await this.#watcher.until(() => isSuperseded() || this.#watcher.wanted !== wanted, ms)) failures = 0;
      }
    }
  }

  /** Waits until there is a release to move to, and meanwhile removes the folders that are no longer needed. */
  async #awaitRelease(): Promise<string> {
    for (;;) {
      const due = this.#due();
      const kept = [...this.#handedOver(), ...this.#namesOf(due, due && this.#newest)];
      // At the start, what an earlier run has left may still be of use.
      // A disk that is too full even for this is met again by the next pull, which says so.
      if (this.#inUse) await this.#folders.keepOnly(kept).catch(ignoring("ENOSPC", "EDQUOT"));
      await this.#watcher.until(() => this.#due() !== undefined, TIDY_EVERY_MS);
      const release = this.#due();
      if (release !== undefined) return release;
    }
  }

  #due(): string | undefined {
    const { wanted, isAway } = this.#watcher;
    if (wanted !== undefined) return wanted !== this.#inUse?.release || this.#isUnsettled ? wanted : undefined;
    // A worker that starts while the service is away goes on with what it last ran.
    const { current } = this.#folders;
    const state = isAway && !this.#inUse && current ? readState(this.#folders.pathOf(current)) : undefined;
    return state?.target === this.service.target ? state.release : undefined;
  }

  async #prepare(release: string, isUpdate: boolean): Promise<Update> {
    const { service, options } = this;
    const [name, before] = [this.#nameOf(release), this.#isUnsettled ? undefined : this.#inUse];
    const path = this.#folders.pathOf(name);
    const pull = (): Promise<PullResult> =>
      new Pull(path, service, this.cache, { ...options, release, isUpdate, sharesFiles: true }).run();
    const nearest = this.#namesOf(this.#newest, this.#inUse?.release);
    const result = await this.#folders.prepare(name, nearest, this.#handedOver(), () => this.#sparingLinked(pull));
    this.#newest = release;
    const { include, exclude, signal } = options;
    const earlier = before && { release: before.release, path: before.path };
    const tensors = (choice: ChangedTensorOptions = {}): AsyncGenerator<Tensor> =>
      changedTensors(service, { release, path }, earlier, { include, exclude, signal, ...choice });
    const readyAt = performance.now();
    const isAbandoned = (): boolean => {
      const { wanted = release } = this.#watcher;
      return wanted !== release && (wanted === this.#inUse?.release || performance.now() - readyAt > HUNG_AFTER_MS);
    };
    return { ...result, path, tensors, isAbandoned };
  }

  /** The names of the folders that the caller may be reading. */
  #handedOver(): string[] {
    return [...this.#namesOf(this.#inUse?.release), ...(this.#previous ? [this.#previous] : [])];
  }

  /** The folders in use may have symbolic links into the cache, which a pull must not break to make room. */
  #sparingLinked<T>(pull: () => Promise<T>): Promise<T> {
    if (!this.cache || !this.options.link) return pull();
    const names = [this.#folders.current, ...this.#handedOver()];
    const files = names.flatMap((name) => (name && readState(this.#folders.pathOf(name))?.files) || []);
    const digests = files.map(({ digest }) => digest);
    return this.cache.withLease(digests, pull);
  }

  #namesOf(...releases: (string | undefined)[]): string[] {
    return releases.flatMap((release) => (release ? this.#nameOf(release) : []));
  }

  /** Followers that take different files of a release, or take them in different ways, have a folder each. */
  #nameOf(release: string): string {
    if (!/^rel-\w+$/.test(release)) throw badPlan(`${JSON.stringify(release)} is not a release's id`);
    const { include = [], exclude = [], layout = "", link } = this.options;
    const way = [include.join("\n"), exclude.join("\n"), layout, link ? "link" : ""];
    return way.some(Boolean) ? `${release}.${sha256Hex(way.join("\0")).slice(0, 8)}` : release;
  }
}
