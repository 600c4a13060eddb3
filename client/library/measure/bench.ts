// Measures a deployment from where this process runs. It writes nothing to disk, and is not counted as a pull.

import { isNarrowed } from "../../../protocol/globs.ts";
import { formatSize, sum, totalSize } from "../../../protocol/quantities.ts";
import type { Plan, PlanFile, ResolveRequest, Source } from "../../../protocol/wire/plans.ts";
import { Api, type CallOptions } from "../api.ts";
import type { Renew } from "../download/sources.ts";
import type { Observer } from "../observer.ts";
import { noFilesIn, PlanService, type ResolveTarget } from "../pull/plans.ts";
import { type ClientOptions, readSettings } from "../settings.ts";
import { type Burst, readSmall, runBurst, type SmallReads } from "./latency.ts";
import { chooseFiles, groupBySource, type LargeRead, readLarge, type SourceGroup } from "./throughput.ts";

export interface BenchOptions
  extends ClientOptions,
    Omit<Observer, "signal">,
    Omit<ResolveTarget, "model">,
    Pick<ResolveRequest, "include" | "exclude"> {
  /** The most that the large read takes from each source. */
  size: number;
  /** How many small reads each source gets. */
  reads: number;
  workers: number;
  /** The longest that each measurement goes on. */
  durationMs: number;
}

export interface SourceFigures extends Pick<Source, "kind" | "region"> {
  large?: LargeRead;
  small?: SmallReads;
}

export interface BenchResult {
  release: string;
  /** In the release, or in the selection from it. */
  files: number;
  bytes: number;
  sources: SourceFigures[];
  burst?: Burst;
  /** From all the stores, which may charge for them. */
  bytesRead: number;
  errors: number;
  /** What was left out, or makes a figure less reliable. */
  notes: string[];
}

/** Below `least` a read's time is all latency. Below `reliable` it ends before its connections are up to speed. */
const LARGE_BYTES = { least: 8e6, reliable: 200e6 };

/** A failure that was tried again would be counted as a slow success. */
class ApiWithoutRetries extends Api {
  override call<T>(method: string, path: string, options?: CallOptions): Promise<T> {
    return super.call(method, path, { ...options, once: true });
  }
}

async function measureSource(group: SourceGroup, renew: Renew, options: BenchOptions): Promise<SourceFigures> {
  const { kind, region, files } = group;
  // The small reads go first, or they would find the store's caches warmed by the large one.
  const small = options.reads > 0 ? await readSmall(files, options) : undefined;
  const large = totalSize(files) >= LARGE_BYTES.least ? await readLarge(group, renew, options) : undefined;
  return { kind, region, large, small };
}

function notesOn(files: PlanFile[], sources: SourceFigures[]): string[] {
  if (files.length === 0) return ["No file has any bytes, so only resolves were measured."];
  const short = sources.filter(({ large }) => large && large.bytes > 0 && large.bytes < LARGE_BYTES.reliable);
  return [
    files.some(({ filling }) => filling) &&
      "The region lacked some of the files. Their fills have begun, so a later run can measure its network volume.",
    sources.some(({ large }) => !large) &&
      `There was no large read from a source that has less than ${formatSize(LARGE_BYTES.least)} of the files.`,
    short.length > 0 && `A large read of less than ${formatSize(LARGE_BYTES.reliable)} may understate a fast link.`,
  ].filter((note) => typeof note === "string");
}

export async function bench(options: BenchOptions): Promise<BenchResult> {
  const { include, exclude, environment = process.env } = options;
  const { url, key } = readSettings(options);
  const service = new PlanService(new Api(url, key), options, environment);
  const listed = await service.resolve({ include, exclude, purpose: "list" });
  const { release, files: all, warnings: unmatched = [] } = listed;
  if (all.length === 0 && isNarrowed(options)) throw noFilesIn(listed, options);
  // A renewal does the work of a worker's resolve, but adds nothing to the counts of pulls, usage and heat.
  const paths = chooseFiles(all, options.size).map(({ path }) => path);
  const request: ResolveRequest = { release, paths, purpose: "renew" };
  const { files, warnings = [] } = await service.resolve(request);

  const sources: SourceFigures[] = [];
  for (const group of groupBySource(files)) sources.push(await measureSource(group, service.renewer(release), options));
  // Each worker has an `Api` of its own, and so a new connection.
  const coldResolve = (signal: AbortSignal): Promise<Plan> =>
    new PlanService(new ApiWithoutRetries(url, key), options, environment).resolve(request, signal);
  const burst = options.workers > 0 ? await runBurst(coldResolve, options) : undefined;

  const parts = [...sources.flatMap(({ large, small }) => [large, small]), burst].flatMap((part) => part ?? []);
  return {
    release,
    files: all.length,
    bytes: totalSize(all),
    sources,
    burst,
    bytesRead: sum(parts, ({ bytes }) => bytes),
    errors: sum(parts, ({ errors }) => sum(errors, ({ count }) => count)),
    notes: [...unmatched, ...warnings, ...notesOn(files, sources)],
  };
}
