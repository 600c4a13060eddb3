// A followed folder: `releases/NAME/` for each release, and the link `current`. docs/reference/formats.md describes it.

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readlinkSync, rmSync } from "node:fs";
import { mkdir, readdir, rename, rm, symlink, utimes } from "node:fs/promises";
import { basename, join } from "node:path";
import { ignoring, tryOrUndefined, WarmstartError } from "../../../protocol/errors.ts";
import { STATE_FOLDER } from "../../../protocol/paths.ts";
import { statsAt } from "../local/disk.ts";
import { atExit } from "../local/exit.ts";
import { FolderLock } from "../local/lock.ts";
import type { Observer } from "../observer.ts";
import { cannotWriteTo } from "../pull/staging.ts";
import { makeReadOnly, shareFiles } from "./sharing.ts";

const [RELEASES, CURRENT] = ["releases", "current"];
const HEARTBEAT_MS = 5000;
/** Long, since a follower's heartbeat may stand still while it loads a model. */
const DEAD_AFTER_MS = 120_000;

/** One follower's use of the folder. Its lease names the releases' folders that no other follower may remove. */
export class ReleaseFolders {
  readonly #leases: string;
  readonly #lease: string;
  readonly #heartbeat: NodeJS.Timeout;
  readonly #cancelAtExit: () => void;

  constructor(
    private readonly dir: string,
    private readonly observer: Observer,
  ) {
    if (statsAt(dir, CURRENT)?.isSymbolicLink() === false) {
      const message = `${join(dir, CURRENT)} is in the way of the link to the release in use.`;
      throw new WarmstartError("conflict", message, "Move it, or use another folder.");
    }
    this.#leases = join(dir, STATE_FOLDER, "followers");
    this.#lease = join(this.#leases, randomUUID());
    try {
      for (const folder of [this.#lease, join(dir, RELEASES)]) mkdirSync(folder, { recursive: true });
    } catch (error) {
      throw cannotWriteTo(dir, error);
    }
    this.#cancelAtExit = atExit(() => rmSync(this.#lease, { recursive: true, force: true }));
    const beat = (): Promise<void> => utimes(this.#lease, new Date(), new Date()).catch(() => {});
    this.#heartbeat = setInterval(beat, HEARTBEAT_MS).unref();
  }

  pathOf(name: string): string {
    return join(this.dir, RELEASES, name);
  }

  /** The name of the folder that was last handed over. */
  get current(): string | undefined {
    return tryOrUndefined(() => basename(readlinkSync(join(this.dir, CURRENT))));
  }

  /**
   * Has `pull` complete a folder, which starts with the files of the first of `earlier` that is there. Only it and
   * `kept` are held afterwards.
   */
  prepare<T>(name: string, earlier: string[], kept: string[], pull: () => Promise<T>): Promise<T> {
    return this.#withLock(async (drafts) => {
      await this.#hold([name, ...kept]);
      if (!existsSync(this.pathOf(name))) {
        const from = [...earlier, this.current].find((each) => each && existsSync(this.pathOf(each)));
        const draft = join(drafts, randomUUID());
        // Before its first follower, plain pulls may have filled the folder itself.
        await shareFiles(from === undefined ? this.dir : this.pathOf(from), draft, drafts);
        await rename(draft, this.pathOf(name));
      }
      await this.#removeUnused(drafts);
      const result = await pull();
      await makeReadOnly(this.pathOf(name), drafts);
      return result;
    });
  }

  /** Points `current` at a folder, in one step. */
  async switchTo(name: string): Promise<void> {
    const draft = join(this.dir, STATE_FOLDER, `${CURRENT}.${basename(this.#lease)}`);
    await symlink(`${RELEASES}/${name}`, draft);
    await rename(draft, join(this.dir, CURRENT));
  }

  /** Lets go of all other folders, and removes those that nobody holds. */
  async keepOnly(names: string[]): Promise<void> {
    await this.#hold(names);
    if ((await this.#unused()).length > 0) await this.#withLock((drafts) => this.#removeUnused(drafts));
  }

  async close(): Promise<void> {
    clearInterval(this.#heartbeat);
    await rm(this.#lease, { recursive: true, force: true });
    this.#cancelAtExit();
  }

  async #hold(names: string[]): Promise<void> {
    for (const name of names) await mkdir(join(this.#lease, name), { recursive: true });
    for (const name of await namesIn(this.#lease))
      if (!names.includes(name)) await rm(join(this.#lease, name), { recursive: true, force: true });
  }

  async #unused(): Promise<string[]> {
    const used = new Set([this.current]);
    for (const token of await namesIn(this.#leases)) {
      const lease = join(this.#leases, token);
      const isDead = lease !== this.#lease && Date.now() - Number(statsAt(lease, ".")?.mtimeMs) > DEAD_AFTER_MS;
      if (isDead) await rm(lease, { recursive: true, force: true });
      for (const name of await namesIn(lease)) used.add(name);
    }
    const isOurs = (name: string): boolean =>
      name.startsWith("rel-") && existsSync(join(this.pathOf(name), STATE_FOLDER));
    return (await namesIn(join(this.dir, RELEASES))).filter((name) => isOurs(name) && !used.has(name));
  }

  /** A folder loses its name first, so that none is ever found half removed. */
  async #removeUnused(drafts: string): Promise<void> {
    for (const name of await this.#unused()) {
      const leaving = join(drafts, randomUUID());
      await rename(this.pathOf(name), leaving);
      await rm(leaving, { recursive: true, force: true });
    }
  }

  /** A folder is first held, and is removed, only under this lock. `work` gets a place for what is half made. */
  async #withLock<T>(work: (drafts: string) => Promise<T>): Promise<T> {
    const { onNote, signal } = this.observer;
    const lock = new FolderLock(join(this.dir, STATE_FOLDER, "following"));
    await lock.acquire(() => onNote?.(`Waiting for another follower of ${this.dir}.`), signal);
    try {
      return await work(lock.folder);
    } catch (error) {
      // Having stood still for long enough to lose the lock is no reason to fail: queue up again.
      if (await lock.beat()) throw error;
    } finally {
      await lock.release();
    }
    return this.#withLock(work);
  }
}

async function namesIn(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(ignoring("ENOENT", "ENOTDIR"))) ?? [];
}
