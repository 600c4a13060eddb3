/** A cache that forgets each entry at its time, and the oldest ones when it is full. */
export class ExpiringMap<V> {
  readonly #entries = new Map<string, { value: V; until: number }>();

  constructor(private readonly capacity: number) {}

  get(key: string, now: number): V | undefined {
    const entry = this.#entries.get(key);
    return entry && now < entry.until ? entry.value : undefined;
  }

  set(key: string, value: V, until: number): V {
    this.#entries.delete(key);
    if (this.#entries.size >= this.capacity) {
      // Half at a time: finding the first key of a Map gets slower with each one deleted before it.
      for (const old of [...this.#entries.keys()].slice(0, Math.ceil(this.capacity / 2))) this.#entries.delete(old);
    }
    this.#entries.set(key, { value, until });
    return value;
  }
}
