import { rm } from "node:fs/promises";
import { blockCount } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import { download } from "../download/download.ts";
import { fileSink } from "../download/sinks.ts";
import type { Renew } from "../download/sources.ts";
import { describeSource, identityOf } from "../download/sources.ts";
import { sumFiles } from "../local/file-sums.ts";
import { track } from "../observer.ts";
import type { BySource, PullOptions } from "./options.ts";
import type { PlanService } from "./plans.ts";
import { bytesIn, type Fetch } from "./stage.ts";

/** A store that has lost everything is mended by the workers that follow, a part each. */
const MOST_REPORTS = 200;

/** Makes the function that downloads a pull's files, and adds their bytes to `fetched`. */
export function fetcher(
  { release }: Plan,
  { resolve, report, threads }: PlanService,
  options: PullOptions,
  fetched: BySource,
): Fetch {
  /** Sources whose bytes passed the CRC32s and failed the digest. */
  const forged = new Set<string>();
  const lastSource = new Map<string, string>();
  const reports: Promise<unknown>[] = [];
  const renew: Renew = async (paths, signal) => {
    const { files } = await resolve({ release, paths, purpose: "renew" }, signal);
    return files.map((file) => ({
      ...file,
      sources: file.sources.filter((source) => !forged.has(identityOf(source))),
    }));
  };

  const fetch: Fetch = async (wanted) => {
    const advance = track(options, "downloading", sum(wanted, bytesIn));
    await download(wanted, {
      renew,
      threads,
      onNote: options.onNote,
      signal: options.signal,
      onBlock(bytes, source, file) {
        fetched[source.kind] += bytes;
        if (options.verify === "sha256") lastSource.set(file.digest, identityOf(source));
        advance(bytes);
      },
      onBadSource(source, file, block, reason) {
        if (reports.length === MOST_REPORTS) return;
        options.onNote?.(`${JSON.stringify(file.path)} could not be read from ${describeSource(source)}: ${reason}.`);
        if (source.copy) reports.push(report(source.copy, block));
      },
    }).finally(() => Promise.all(reports));
    if (options.verify !== "sha256") return;

    const staged = wanted.map((each) => ({ ...each, size: each.file.size }));
    const summed = await sumFiles(
      staged,
      track(
        options,
        "verifying",
        sum(staged, ({ size }) => size),
      ),
      options.signal,
    );
    const wrong = summed.filter(({ file, digest }) => digest !== file.digest);
    for (const { location } of wrong) await rm(location);
    const again = wrong.map(({ file, location }) => {
      forged.add(lastSource.get(file.digest) ?? "");
      const sources = file.sources.filter((source) => !forged.has(identityOf(source)));
      if (sources.length === 0)
        throw new WarmstartError(
          "transfer_failed",
          `${JSON.stringify(file.path)} failed its SHA-256 from every source.`,
        );
      return {
        file: { ...file, sources },
        location,
        runs: [{ from: 0, to: blockCount(file.size) }],
        sink: fileSink(location),
      };
    });
    if (again.length > 0) await fetch(again);
  };
  return fetch;
}
