// Tells the service how a pull went, and never waits for it. The report is handed to the kernel on a connection that
// is already open. With none open it is dropped, since opening one takes a wait, so one is kept open during the pull.

import type { Api } from "../api.ts";
import { firstGiven } from "../settings.ts";
import type { BySource } from "./options.ts";

export type Outcome = "succeeded" | "failed" | "given up";

export function isReportOff(environment: NodeJS.ProcessEnv): boolean {
  return ["off", "0", "false", "no"].includes(firstGiven(environment.WARMSTART_REPORT)?.toLowerCase() ?? "");
}

/** Times one pull, from when it is made. */
export class PullReporter {
  /** The pull adds to these. */
  readonly sources: BySource = { disk: 0, network: 0, global: 0, external: 0 };
  readonly #startedAt = performance.now();
  #release: string | undefined;
  #stopKeeping: (() => void) | undefined;

  /** With no `path`, nothing is sent. */
  constructor(
    private readonly api: Api,
    private readonly path: string | undefined,
    private readonly region: string | undefined,
  ) {}

  get seconds(): number {
    return Math.round(performance.now() - this.#startedAt) / 1000;
  }

  /** Says that there is a pull to report. `undefined` takes that back. */
  begin(release: string | undefined): void {
    this.#release = release;
    if (this.path && release) this.#stopKeeping ??= this.api.requester.keepConnected(new URL(this.api.url));
  }

  /** A pull that its caller gave up says nothing of the service, and is not reported. */
  async end(outcome: Outcome): Promise<void> {
    const { path, region, seconds, sources } = this;
    if (path && this.#release && outcome !== "given up")
      await this.api.tell(path, { release: this.#release, region, seconds, sources, failed: outcome === "failed" });
    this.#stopKeeping?.();
  }
}
