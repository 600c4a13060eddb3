import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { PlanFile, Source } from "../../../protocol/wire/plans.ts";
import { download } from "../download/download.ts";
import type { Fills } from "../download/fills.ts";
import { type ChunkSource, reuseChunks, takeByDeltas } from "../download/reuse.ts";
import { type Destination, type DiskRequest, missingRuns, toDisk } from "../download/sinks.ts";
import { describeSource, identityOf, isUsable } from "../download/sources.ts";
import { bytesIn, type FileRequest } from "../download/spans.ts";
import { withRightContent } from "../local/file-sums.ts";
import { track } from "../observer.ts";
import type { PullOptions } from "./options.ts";
import type { PlanService } from "./plans.ts";
import { type PullReporter, reportBadBlock } from "./report.ts";
import { type Need, withRoom } from "./room.ts";

/** If a store has lost everything, each worker reports only this many files, and those that follow report the rest. */
const MOST_REPORTS = 200;
const FORM_NAMES = { plain: "", compact: "The compact form of ", delta: "The delta of " };

function isPartlyFromDisk(request: FileRequest): boolean {
  return bytesIn(request) < request.file.size;
}

/** Gets the bytes of a release's files, and adds those that came over the network to the reporter's counts. */
export class Fetcher {
  /** Sources whose bytes passed the CRC32s and failed the digest. */
  readonly #forged = new Set<string>();
  /** By digest. */
  readonly #lastSource = new Map<string, string>();
  readonly #fills: Fills;
  #reports = 0;

  /** With `isDiskUntrusted`, another user may have written a delta's base, and could have made it fit the CRC32s. */
  constructor(
    private readonly service: PlanService,
    private readonly release: string,
    private readonly options: PullOptions,
    private readonly reporter: PullReporter,
    private readonly isDiskUntrusted = false,
  ) {
    this.#fills = service.followFills();
  }

  /** Completes files: keeps the blocks that an earlier pull left, makes what it can from `sources`, and downloads the rest. */
  async fetch(
    files: Destination[],
    sources: ChunkSource[],
    diskOf: (file: PlanFile) => string,
    otherNeeds: Need[] = [],
  ): Promise<void> {
    const requests: DiskRequest[] = [];
    for (const each of files)
      requests.push(toDisk(each, existsSync(each.location) ? await missingRuns(each.location, each.file) : undefined));
    const needs = requests.map((request) => ({ folder: diskOf(request.file), size: bytesIn(request) }));
    await withRoom([...needs, ...otherNeeds], async () => {
      await reuseChunks(requests, sources);
      await this.#download([...(await takeByDeltas(requests, sources, this.options.signal)), ...requests]);
      if (this.options.verify === "sha256") await this.#verify(requests);
      else if (this.isDiskUntrusted) await this.#verify(requests.filter(isPartlyFromDisk));
    });
  }

  #download(requests: FileRequest[]): Promise<void> {
    const { service, options, reporter } = this;
    const advance = track(options, "downloading", sum(requests, bytesIn));
    const renew = service.renewer(
      this.release,
      requests.some(({ delta }) => delta),
    );
    return download(requests, {
      ...options,
      threads: service.threads,
      form: service.form,
      // A piece is checked by CRC32 alone, so it may have been what was forged.
      fills: this.#forged.size === 0 ? this.#fills : undefined,
      onWait: (explanation) => {
        options.onNote?.(explanation);
        advance(0);
      },
      renew: async (paths, signal) => (await renew(paths, signal)).map((file) => this.#withoutForged(file)),
      onBlock: (bytes, source, file) => {
        reporter.sources[source.kind] += bytes;
        if (options.verify === "sha256" || this.isDiskUntrusted) this.#lastSource.set(file.digest, identityOf(source));
        advance(bytes);
      },
      onWire: (bytes) => {
        reporter.bytesOnWire += bytes;
      },
      onBadSource: ({ source, form, file, block, reason }) => {
        if (this.#reports === MOST_REPORTS) return undefined;
        const what = FORM_NAMES[form] + JSON.stringify(file.path);
        options.onNote?.(`${what} could not be read from ${describeSource(source)}: ${reason}.`);
        if (source.copy) this.#reports++;
        return reportBadBlock(service.api, source, block);
      },
    });
  }

  /** Checks the files' digests. One that is wrong is downloaded again, from the sources that have not forged any. */
  async #verify(requests: DiskRequest[]): Promise<void> {
    if (requests.length === 0) return;
    const right = new Set(await withRightContent(requests, this.options, "verifying"));
    const wrong = requests.filter((request) => !right.has(request));
    if (wrong.length === 0) return;
    for (const { location } of wrong) await rm(location);
    const again = wrong.map((request) => {
      const { file: tried, location } = request;
      // If some of it came from the disk, the source may be blameless.
      if (!isPartlyFromDisk(request)) this.#forged.add(this.#lastSource.get(tried.digest) ?? "");
      const file = this.#withoutForged(tried);
      if (file.sources.length > 0) return toDisk({ file, location });
      throw new WarmstartError("transfer_failed", `${JSON.stringify(file.path)} failed its SHA-256 from every source.`);
    });
    await this.#download(again);
    await this.#verify(again);
  }

  #withoutForged(file: PlanFile): PlanFile {
    const isTrusted = (source?: Source): boolean => isUsable(source) && !this.#forged.has(identityOf(source));
    const compact = isTrusted(file.compact?.source) ? file.compact : undefined;
    return { ...file, sources: file.sources.filter(isTrusted), compact };
  }
}
