interface Line<T> {
  running: Promise<unknown>;
  next?: Promise<T>;
}

/**
 * Lets a burst of equal requests share their work, without any of them getting an answer older than itself.
 * A request never joins the run in progress, which may have read the database before a change that the caller
 * knows of. It joins the next one:
 *
 *   A ─[ run 1 ]─> A
 *      B, C, D ───[ run 2 ]─> B, C, D
 */
export class SharedRuns<T> {
  readonly #lines = new Map<string, Line<T>>();

  run(key: string, work: () => Promise<T>): Promise<T> {
    const line = this.#lines.get(key);
    if (!line) return this.#start(key, work);
    line.next ??= line.running.then(() => this.#start(key, work));
    return line.next;
  }

  #start(key: string, work: () => Promise<T>): Promise<T> {
    const result = work();
    const leave = (): void => {
      if (!line.next) this.#lines.delete(key);
    };
    const line: Line<T> = { running: result.then(leave, leave) };
    this.#lines.set(key, line);
    return result;
  }
}
