interface Queue<T> {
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
  readonly #queues = new Map<string, Queue<T>>();

  run(key: string, work: () => Promise<T>): Promise<T> {
    const queue = this.#queues.get(key);
    if (!queue) return this.#start(key, work);
    queue.next ??= queue.running.then(() => this.#start(key, work));
    return queue.next;
  }

  #start(key: string, work: () => Promise<T>): Promise<T> {
    const result = work();
    const leave = (): void => {
      if (!queue.next) this.#queues.delete(key);
    };
    const queue: Queue<T> = { running: result.then(leave, leave) };
    this.#queues.set(key, queue);
    return result;
  }
}
