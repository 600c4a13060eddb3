// What the service has acknowledged, and so what it may answer.

import type { NewKey } from "../../protocol/wire/accounts.ts";
import type { Content, Manifest } from "./contents.ts";

/** The service has broken a promise. */
export class Violation extends Error {}

/**
 * One thing that changes, such as a path or a tag, with one writer and any number of readers. A read may give the last
 * write that was acknowledged or seen before the read began, or any later one, in flight or in doubt:
 *
 *   writes   a ── b ── c (in doubt) ── d (in flight)
 *                 ^ the floor          a read may give b, c or d; once one has given c, never b again
 *
 * A write is in doubt after any failure, a 503 too: the database may have gone just after the commit.
 */
export class Register<Value> {
  /** Each write's possible values. There are several where a file in doubt was renamed. */
  readonly #writes: Value[][];
  #floor = 0;
  #acknowledged = 0;
  readonly acknowledgedValues: Value[] = [];

  constructor(
    readonly name: string,
    first: Value,
  ) {
    this.#writes = [[first]];
  }

  possible(): Value[] {
    return this.#writes.slice(this.#floor).flat();
  }

  /** Call it before the request is sent. Unless one of the two outcomes is then called, the write stays in doubt. */
  write(...values: Value[]): { acknowledge(): void; refuse(): void } {
    const at = this.#writes.push(values) - 1;
    return {
      acknowledge: () => {
        this.#floor = at;
        this.#acknowledged = at;
        this.acknowledgedValues.push(...values);
      },
      refuse: () => {
        if (this.#floor === at) throw new Violation(`${this.name} was changed by a write that was refused.`);
        this.#writes[at] = [];
      },
    };
  }

  /**
   * Call it before the request is sent, and the result with what came back. A degraded answer must have every
   * acknowledged write, but may lack one that has only been seen, such as a rollout's switch.
   */
  read(): (seen: string, matches: (value: Value) => boolean, isDegraded?: boolean) => void {
    const [seenFloor, acknowledged] = [this.#floor, this.#acknowledged];
    return (seen, matches, isDegraded) => {
      const floor = isDegraded ? acknowledged : seenFloor;
      const allowed = this.#writes.slice(floor);
      const at = allowed.findIndex((values) => values.some(matches));
      if (at < 0) throw new Violation(`${this.name} gave ${seen}, and not ${allowed.flat().map(String).join(" or ")}.`);
      this.#floor = Math.max(this.#floor, floor + at);
    };
  }

  /** `read`, for a value that can be compared as it is. */
  readValue(): (seen: Value, isDegraded?: boolean) => void {
    const check = this.read();
    return (seen, isDegraded) => check(String(seen), (value) => value === seen, isDegraded);
  }
}

export interface FileEntry {
  volume: string;
  path: string;
  content: Register<Content | "nothing">;
}

export interface VersionEntry {
  id: string;
  manifest: Manifest;
  state: Register<"published" | "nothing">;
}

export interface KeyEntry {
  id: string;
  key: string;
  state: Register<"works" | "is refused">;
}

/** What one actor writes: some files and keys, a model, and an endpoint of the same name. */
export interface Holdings {
  name: string;
  region: string;
  /** The key of the endpoint's workers, once that has been set up. */
  worker: NewKey;
  files: FileEntry[];
  keys: KeyEntry[];
  /** All that it has ever tried to publish, by id. */
  versions: Map<string, VersionEntry>;
  /** Those that are not known to be deleted, oldest first. */
  kept: VersionEntry[];
  tags: Record<"main" | "stable", Register<string>>;
  /** The version that the endpoint was last told to mount, which a rollback leaves alone. */
  mounted: Register<string>;
  /** The version that it serves or is on its way to, and the one that it serves. */
  wanted: Register<string>;
  live: Register<string>;
  /** What each side of its canary endpoint gets. */
  sides: Record<"live" | "canary", Register<string>>;
  /** Whether the endpoint has the compact form on. */
  compact: Register<boolean>;
}

export function newHoldings(name: string, region: string, places: { volume: string; path: string }[]): Holdings {
  const version = (what: string): Register<string> => new Register(what, "nothing");
  return {
    name,
    region,
    worker: {} as NewKey,
    files: places.map((place) => ({ ...place, content: new Register<Content | "nothing">(placeOf(place), "nothing") })),
    keys: [],
    versions: new Map(),
    kept: [],
    tags: { main: version(`${name}:main`), stable: version(`${name}:stable`) },
    mounted: version(`The mount of ${name}`),
    wanted: version(`The newest release of ${name}`),
    live: version(`The live release of ${name}`),
    sides: { live: version(`The live side of ${name}-canary`), canary: version(`The canary of ${name}-canary`) },
    compact: new Register(`The compact setting of ${name}`, true),
  };
}

export function placeOf({ volume, path }: Pick<FileEntry, "volume" | "path">): string {
  return `vol://${volume}/${path}`;
}

/** Makes a request that changes these registers, each of which has been told of the write. */
export async function acknowledging<T>(writes: { acknowledge(): void }[], request: () => Promise<T>): Promise<T> {
  const result = await request();
  for (const write of writes) write.acknowledge();
  return result;
}
