import { randomUUID } from "node:crypto";
import { rmdirSync, rmSync } from "node:fs";
import { chmod, mkdir, readdir, rename, rm, rmdir, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { codeOf, ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";
import { withFile } from "./disk.ts";
import { atExit } from "./exit.ts";

const HEARTBEAT_MS = 500;
/** A holder whose heartbeat stands still for this long, by the waiter's own clock, is taken to be dead. */
const STALE_MS = 4000;
const POLL_MS = 50;

/**
 * A lock that works across containers and on network filesystems, where process ids and `flock` do not. It is a
 * folder with one entry, named by its holder's token:
 *
 *   take       rename  lock.TOKEN/ (holding TOKEN)  ->  lock/     fails while lock/ has an entry
 *   heartbeat  touch   lock/TOKEN                                 fails once it has been taken over
 *   take over  rename  lock/OLD  ->  lock/TOKEN                   succeeds for one waiter only
 */
export class FolderLock {
  readonly #token = randomUUID();
  /** For the holder's work in progress. A takeover moves it to the new holder, and so out of the old one's reach. */
  readonly folder: string;
  readonly #lost = new AbortController();
  #heartbeat: NodeJS.Timeout | undefined;
  #cancelAtExit: (() => void) | undefined;

  /** With a `mode` that lets them write to its folders, other users can take it over. */
  constructor(
    private readonly path: string,
    private readonly mode?: number,
  ) {
    this.folder = join(path, this.#token);
  }

  /** Aborts when another process has taken the lock over. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  /** Waits for the lock. `onWait` is called once if another has it. */
  async acquire(onWait: () => void, signal?: AbortSignal): Promise<void> {
    await this.#attempt(() => this.#waitFor(onWait, signal));
    this.#heartbeat = setInterval(() => this.beat(), HEARTBEAT_MS);
  }

  async #waitFor(onWait: () => void, signal?: AbortSignal): Promise<boolean> {
    let seen: { beat: string; at: number } | undefined;
    while (!(await this.#take())) {
      if (!seen) onWait();
      const { holder, beatAt } = await this.#holder();
      const beat = `${holder} ${beatAt}`;
      if (beat !== seen?.beat) seen = { beat, at: performance.now() };
      if (performance.now() - seen.at > STALE_MS && (await this.#takeOver(holder))) break;
      await sleep(POLL_MS);
      signal?.throwIfAborted();
    }
    return true;
  }

  /**
   * Takes the lock for a moment, with no heartbeat, if it is free or has been silent for `deadAfterMs`. That is
   * measured against the holder's clock, which may be wrong, so it should be long.
   */
  tryAcquire(deadAfterMs: number): Promise<boolean> {
    return this.#attempt(async () => {
      if (await this.#take()) return true;
      const { holder, beatAt } = await this.#holder();
      return beatAt !== undefined && Date.now() - beatAt > deadAfterMs && this.#takeOver(holder);
    });
  }

  /** Renews the heartbeat, and gives whether the lock is still held. An error of the disk does not count as a loss. */
  async beat(): Promise<boolean> {
    await this.#touch().catch((error: unknown) => {
      const message = `Another process took over ${this.path} while this one stood still.`;
      if (codeOf(error) === "ENOENT") this.#lost.abort(new WarmstartError("conflict", message));
    });
    return !this.lost.aborted;
  }

  async release(): Promise<void> {
    clearInterval(this.#heartbeat);
    await rm(this.folder, { recursive: true, force: true, maxRetries: 2 });
    await rmdir(this.path).catch(ignoring("ENOENT", "ENOTEMPTY", "EEXIST"));
    this.#cancelAtExit?.();
  }

  /** The cleanup is registered first, since the process may end just after the rename that takes the lock. */
  async #attempt(take: () => Promise<boolean>): Promise<boolean> {
    this.#cancelAtExit = atExit(() => {
      for (const folder of [`${this.path}.${this.#token}`, this.folder])
        rmSync(folder, { recursive: true, force: true });
      rmdirSync(this.path);
    });
    let isTaken = false;
    try {
      isTaken = await take();
      return isTaken;
    } finally {
      if (!isTaken) this.#cancelAtExit();
    }
  }

  async #touch(): Promise<void> {
    const now = new Date();
    await utimes(this.folder, now, now).catch(async (error: unknown) => {
      if (codeOf(error) !== "EPERM") throw error;
      // Only its owner may set the time of a folder that was taken over. A new entry moves it too.
      const entry = join(this.folder, randomUUID());
      await writeFile(entry, "");
      await rm(entry);
    });
  }

  async #holder(): Promise<{ holder: string; beatAt?: number }> {
    const [holder = ""] = (await readdir(this.path).catch(ignoring("ENOENT"))) ?? [];
    // Opened, since NFS would answer a plain stat from its cache.
    const stats = await withFile(join(this.path, holder), (entry) => entry.stat()).catch(ignoring("ENOENT"));
    return { holder, beatAt: stats?.mtimeMs };
  }

  async #takeOver(holder: string): Promise<boolean> {
    if (holder === "") return false;
    return (await rename(join(this.path, holder), this.folder).then(() => true, ignoring("ENOENT"))) ?? false;
  }

  async #take(): Promise<boolean> {
    const draft = `${this.path}.${this.#token}`;
    await mkdir(join(draft, this.#token), { recursive: true });
    if (this.mode) for (const folder of [join(draft, this.#token), draft]) await chmod(folder, this.mode);
    if (await rename(draft, this.path).then(() => true, ignoring("ENOTEMPTY", "EEXIST"))) return true;
    await rm(draft, { recursive: true });
    return false;
  }
}
