// A list of files as the standby holds it. It gives the rows that `files.ts` and its neighbours otherwise select.

import { groupBy, inParallel } from "../../../protocol/batches.ts";
import type { FileKind } from "../../../protocol/checksums.ts";
import { comparePaths } from "../../../protocol/paths.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import type { StandbyPage } from "../../../schema/standby.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { type VersionState, versionSubject } from "../standby/layout.ts";
import { latestOf, notInStandby, readObject, shared } from "../standby/reading.ts";

/** A file, under the path that the list gives it. */
export interface Entry {
  path: string;
  kind: FileKind;
  /** Its version, as a place in the list's mounts, and its path there. */
  mount: number;
  ownPath: string;
}

const HELD_PER_ENTRY = 120;

/** The place of the first item that passes a test, which all later ones pass too. */
export function firstWhere<T>(items: readonly T[], test: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Gives the files of some mounts their paths in a list. `name` stands for it among the lists that a process keeps. */
export interface Layout {
  name: string;
  arrange(entries: Entry[]): Entry[];
}

export class StandbyFiles {
  private constructor(
    private readonly ctx: Context,
    private readonly keys: string[],
    readonly versions: VersionState[],
    /** In the order of their paths. */
    readonly entries: Entry[],
  ) {}

  static async open(ctx: Context, account: string, mounts: MountedVersion[], layout: Layout): Promise<StandbyFiles> {
    const keyOf = async (mount: MountedVersion): Promise<string> => {
      const latest = await latestOf(ctx, versionSubject(account, mount));
      if (!latest) throw notInStandby(`the files of ${mount.model}@${mount.version}`);
      return latest.key;
    };
    const keys = await Promise.all(mounts.map(keyOf));
    const versions = await Promise.all(keys.map((key) => readObject<VersionState>(ctx, key)));
    return new StandbyFiles(ctx, keys, versions, []).arranged(layout);
  }

  /** The same versions in another layout. */
  async arranged(layout: Layout): Promise<StandbyFiles> {
    const { ctx, keys, versions } = this;
    const entries = await shared(ctx, `${layout.name} ${keys}`, Number.POSITIVE_INFINITY, async () => {
      const own = versions.flatMap(({ paths, kinds }, mount) => {
        const kindOf = new Map(kinds);
        return paths.map((path): Entry => ({ path, kind: kindOf.get(path) ?? "file", mount, ownPath: path }));
      });
      const sorted = layout.arrange(own).sort((a, b) => comparePaths(a.path, b.path));
      return [sorted, sorted.length * HELD_PER_ENTRY];
    });
    return new StandbyFiles(ctx, keys, versions, entries);
  }

  /** Those of these paths that it has. */
  only(paths: Iterable<string>): StandbyFiles {
    const found = [...new Set(paths)].sort(comparePaths).flatMap((path) => {
      const entry = this.entries[firstWhere(this.entries, (each) => comparePaths(each.path, path) >= 0)];
      return entry?.path === path ? [entry] : [];
    });
    return new StandbyFiles(this.ctx, this.keys, this.versions, found);
  }

  /** The first entries after a path that pass a test. */
  after(path: string, most: number, isWanted: (entry: Entry) => boolean = () => true): Entry[] {
    const found: Entry[] = [];
    let at = firstWhere(this.entries, (entry) => comparePaths(entry.path, path) > 0);
    for (let entry = this.entries[at]; entry && found.length < most; entry = this.entries[++at])
      if (isWanted(entry)) found.push(entry);
    return found;
  }

  /** What `pick` makes of each entry's row. A page's other rows are not held, so all of a large list can be gone through. */
  rowsOf<Row extends { path: string }, T>(entries: Entry[], pick: (row: Row, entry: Entry) => T): Promise<T[]> {
    return this.#fromPages(entries, async ({ files }) => {
      const found = await readObject<Row[]>(this.ctx, files.key);
      return (entry) =>
        pick(found[firstWhere(found, ({ path }) => comparePaths(path, entry.ownPath) >= 0)] as Row, entry);
    });
  }

  /** Each entry's index of tensors, as JSON. */
  tensorsOf(entries: Entry[]): Promise<(string | undefined)[]> {
    return this.#fromPages(entries, async ({ tensors }) => {
      const indexes = new Map(tensors && (await readObject<[string, string][]>(this.ctx, tensors.key)));
      return ({ ownPath }) => indexes.get(ownPath);
    });
  }

  async #fromPages<T>(entries: Entry[], read: (page: StandbyPage) => Promise<(entry: Entry) => T>): Promise<T[]> {
    const byPage = groupBy(entries.entries(), ([, { mount, ownPath }]) => {
      const pages = this.versions[mount]?.pages ?? [];
      return pages[firstWhere(pages, ({ last }) => comparePaths(last, ownPath) >= 0)];
    });
    const found = new Array<T>(entries.length);
    await inParallel(byPage, STORE_CALLS_AT_ONCE, async ([page, onPage]) => {
      if (!page) throw notInStandby(JSON.stringify(onPage[0][1].path));
      const resultOf = await read(page);
      for (const [at, entry] of onPage) found[at] = resultOf(entry);
    });
    return found;
  }
}
