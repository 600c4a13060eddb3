/** What a process, or an isolate of the edge runtime, knows of an outage of the database. */
export class OutageState {
  /**
   * When the outage was noticed, and why the database was last found unusable. Nothing while it is usable. Until it is
   * certain, the database may only be slow.
   */
  current: { since: number; problem: string; isCertain: boolean } | undefined;
  /** The requests that were answered from the standby. */
  answers = 0;
  /** What the last health check in an outage found of the global store. */
  globalStore: { isUp: boolean; until: number } | undefined;
}
