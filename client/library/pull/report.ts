// What a worker tells the service of a pull. No report ever makes the pull fail.

import type { Source } from "../../../protocol/wire/plans.ts";
import { type Api, at } from "../api.ts";

/** Bytes by where they came from. */
export type BySource = Record<"disk" | Source["kind"], number>;

export type PullFigures = Pick<PullReporter, "seconds" | "sources" | "bytesOnWire">;

export type Outcome = "succeeded" | "failed" | "given up";

const BAD_BLOCK_REPORT_MS = 2000;

/** Tells of a block that a source gave wrongly, so that the service checks that copy. */
export async function reportBadBlock(api: Api, { copy }: Source, block: number): Promise<void> {
  const request = { body: { block }, once: true, signal: AbortSignal.timeout(BAD_BLOCK_REPORT_MS) };
  if (copy) await api.call("POST", at`/copies/${copy}/reports`, request).catch(() => {});
}

/**
 * Times one pull, from when it is made, and reports it without ever waiting for the network. The report is handed to
 * the kernel on an open connection, or else dropped, so a connection is kept open during the pull.
 */
export class PullReporter {
  /** The pull adds to these. */
  readonly sources: BySource = { disk: 0, network: 0, global: 0, external: 0 };
  bytesOnWire = 0;
  readonly #startedAt = performance.now();
  #release: string | undefined;
  #stopKeeping: (() => void) | undefined;

  /** With no `path`, nothing is sent. */
  constructor(
    private readonly api: Api,
    private readonly path: string | undefined,
    private readonly region: string | undefined,
    private readonly worker: string | undefined,
  ) {}

  get seconds(): number {
    return Math.round(performance.now() - this.#startedAt) / 1000;
  }

  /** Says that there is a pull to report. `undefined` takes that back. */
  begin(release: string | undefined): void {
    this.#release = release;
    if (this.path && release) this.#stopKeeping ??= this.api.requester.keepConnected(new URL(this.api.url));
  }

  /** A pull that its caller gave up is not reported, since it says nothing about the service. */
  async end(outcome: Outcome): Promise<void> {
    const { path, region, worker, seconds, sources, bytesOnWire } = this;
    const failed = outcome === "failed";
    if (path && this.#release && outcome !== "given up")
      await this.api.tell(path, { release: this.#release, region, worker, seconds, sources, bytesOnWire, failed });
    this.#stopKeeping?.();
  }
}
