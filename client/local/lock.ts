import { randomUUID } from "node:crypto";
import { mkdir, readdir, rename, rm, rmdir, utimes } from "node:fs/promises";
import { join } from "node:path";
import { ignoring, WarmstartError } from "../../protocol/errors.ts";
import { sleep } from "../../protocol/waiting.ts";
import { withFile } from "./disk.ts";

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

  constructor(private readonly path: string) {
    this.folder = join(path, this.#token);
  }

  /** Aborts when another process has taken the lock over. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  /** Waits for the lock. `onWait` is called once if another has it. */
  async acquire(onWait: () => void, signal?: AbortSignal): Promise<void> {
    let seen: { beat: string; at: number } | undefined;
    while (!(await this.#take())) {
      if (!seen) onWait();
      const [holder = ""] = (await readdir(this.path).catch(ignoring("ENOENT"))) ?? [];
      const theirs = join(this.path, holder);
      // Opened, since NFS would answer a plain stat from its cache.
      const beat = `${holder} ${(await withFile(theirs, (entry) => entry.stat()).catch(ignoring("ENOENT")))?.mtimeMs}`;
      if (beat !== seen?.beat) seen = { beat, at: performance.now() };
      const isDead = holder !== "" && performance.now() - seen.at > STALE_MS;
      if (isDead && (await rename(theirs, this.folder).then(() => true, ignoring("ENOENT")))) break;
      await sleep(POLL_MS);
      signal?.throwIfAborted();
    }
    this.#heartbeat = setInterval(() => this.confirm().catch(() => {}), HEARTBEAT_MS);
  }

  /** Takes it only if it is free, and for a moment: it has no heartbeat. */
  tryAcquire(): Promise<boolean> {
    return this.#take();
  }

  /** Throws unless the lock is still held. */
  async confirm(): Promise<void> {
    const now = new Date();
    if (!(await utimes(this.folder, now, now).then(() => true, ignoring("ENOENT")))) {
      this.#lost.abort(
        new WarmstartError("conflict", `Another process took over ${this.path} while this one stood still.`),
      );
    }
    this.lost.throwIfAborted();
  }

  async release(): Promise<void> {
    clearInterval(this.#heartbeat);
    await rm(this.folder, { recursive: true, force: true });
    await rmdir(this.path).catch(ignoring("ENOENT", "ENOTEMPTY", "EEXIST"));
  }

  async #take(): Promise<boolean> {
    const draft = `${this.path}.${this.#token}`;
    await mkdir(join(draft, this.#token), { recursive: true });
    if (await rename(draft, this.path).then(() => true, ignoring("ENOTEMPTY", "EEXIST"))) return true;
    await rm(draft, { recursive: true });
    return false;
  }
}
