import { hostname } from "node:os";
import { blockCount, CRC_BYTES, sha256Hex } from "../../../protocol/checksums.ts";
import { isSoundMap } from "../../../protocol/compact/base-map.ts";
import { COMPACT_FORMAT, DELTA_FORMAT } from "../../../protocol/compact/block-index.ts";
import { tryOrUndefined, WarmstartError } from "../../../protocol/errors.ts";
import { describeSelection, isNarrowed, type Selection } from "../../../protocol/globs.ts";
import { OWN_ENDPOINT } from "../../../protocol/names.ts";
import { checkPathOf, collisionIn } from "../../../protocol/paths.ts";
import type { CompactForm, DeltaForm, Plan, PlanFile, ResolveRequest } from "../../../protocol/wire/plans.ts";
import type { Watch, WatchRequest } from "../../../protocol/wire/workers.ts";
import { type Api, at, queryOf } from "../api.ts";
import { FILL_PATIENCE_MS, Fills } from "../download/fills.ts";
import { isUsable, type Renew } from "../download/sources.ts";
import { formFrom } from "../download/targets.ts";
import { threadsFrom } from "../download/threads.ts";
import type { Form } from "../download/tuning.ts";
import { firstGiven } from "../settings.ts";
import { type PullFigures, PullReporter } from "./report.ts";

/** A follower gives the service this long to take its report. */
const REPORT_MS = 3000;

/** What to resolve, and from where. */
export interface ResolveTarget {
  /** Else `WARMSTART_ENDPOINT`, else the worker key's own endpoint, else `RUNPOD_ENDPOINT_ID`. */
  endpoint?: string;
  /** A model reference, in place of an endpoint. */
  model?: string;
  /** Else `WARMSTART_REGION`, else `RUNPOD_DC_ID`. */
  region?: string;
  /** The id that decides whether it gets a canary. Else `WARMSTART_WORKER`, else `RUNPOD_POD_ID`, else the host's name. */
  worker?: string | null;
}

export function targetId(url: string, route: string, key = ""): string {
  return sha256Hex([url, route, route === `endpoint ${OWN_ENDPOINT}` ? key : ""].join("\n"));
}

/** Gets the plans of one endpoint or model from the service, and reports on the pulls that follow them. */
export class PlanService {
  /** Names what is resolved, and at which service, in a folder's state and in the cache. */
  readonly target: string;
  /** How many reading threads to use, if that is not left to the load. */
  readonly threads: number | undefined;
  /** Which form to read, if that is not left to the rates. */
  readonly form: Form | undefined;
  readonly #region: string | undefined;
  readonly #worker: string;
  readonly #routes: { resolve: string; reports?: string; watch?: string };

  constructor(
    readonly api: Api,
    { endpoint, model, region, worker }: ResolveTarget,
    environment: NodeJS.ProcessEnv,
    private readonly layout?: "hf",
  ) {
    this.threads = threadsFrom(environment);
    this.form = formFrom(environment);
    this.#region = firstGiven(region, environment.WARMSTART_REGION, environment.RUNPOD_DC_ID);
    this.#worker =
      firstGiven(worker ?? undefined, environment.WARMSTART_WORKER, environment.RUNPOD_POD_ID) ?? hostname();
    if (model !== undefined) {
      this.target = targetId(api.url, `model ${model.trim()}`);
      // A model's pull belongs to no endpoint, so it is not reported.
      this.#routes = { resolve: at`/models/${model.trim()}/resolve` };
      return;
    }
    const name = firstGiven(endpoint, environment.WARMSTART_ENDPOINT);
    const query = queryOf({ default: name ? undefined : firstGiven(environment.RUNPOD_ENDPOINT_ID) });
    const route = (action: string): string => at`/endpoints/${name ?? OWN_ENDPOINT}/${action}` + query;
    const isReportOff = /^(off|0|false|no)$/i.test(firstGiven(environment.WARMSTART_REPORT) ?? "");
    this.target = targetId(api.url, `endpoint ${name ?? OWN_ENDPOINT}`, api.key);
    this.#routes = {
      resolve: route("resolve"),
      reports: isReportOff ? undefined : route("reports"),
      watch: route("watch"),
    };
  }

  /** What a resolve says that it can decode, if a download is to follow it. A delta is of no use without earlier files. */
  forms(hasBases = false): number[] | undefined {
    if (this.form === "plain") return undefined;
    return hasBases ? [COMPACT_FORMAT, DELTA_FORMAT] : [COMPACT_FORMAT];
  }

  /** Gets a whole plan, all pages of it. */
  async resolve(request: ResolveRequest, signal?: AbortSignal): Promise<Plan> {
    const body = { layout: this.layout, ...request, region: this.#region, worker: this.#worker };
    const page = (cursor?: string): Promise<Plan> =>
      this.api.call("POST", this.#routes.resolve, { body: { ...body, cursor }, signal });
    const { cursor: first, models = [], files = [], ...head } = await page();
    for (let cursor = first; cursor; ) {
      const next = await page(cursor);
      if (next.release !== head.release || next.cursor === cursor) throw badPlan("its pages do not follow one another");
      files.push(...next.files);
      if (next.degraded && !head.degraded) Object.assign(head, { degraded: true, warnings: next.warnings });
      cursor = next.cursor;
    }
    checkFiles(files, request.purpose !== "list");
    return { ...head, models, files };
  }

  /** Gives a download its way to new URLs for the files of a release. */
  renewer(release: string, hasBases = false): Renew {
    const forms = this.forms(hasBases);
    return async (paths, signal) => (await this.resolve({ release, paths, forms, purpose: "renew" }, signal)).files;
  }

  /** Gives the downloads of one release their way to read behind fills. */
  followFills(): Fills {
    return new Fills((request, signal) => this.api.ask("/fills", request, FILL_PATIENCE_MS, signal));
  }

  /** The release that this worker is to run, in one try. */
  async currentRelease(silenceMs: number, signal: AbortSignal): Promise<string> {
    const body = { paths: [], purpose: "list", region: this.#region, worker: this.#worker };
    return (await this.api.ask<Plan>(this.#routes.resolve, body, silenceMs, signal)).release;
  }

  /** Waits for news of the endpoint, in one try. */
  watch(request: WatchRequest, silenceMs: number, signal: AbortSignal): Promise<Watch> {
    if (!this.#routes.watch) throw new WarmstartError("invalid", "Only an endpoint can be followed.");
    return this.api.ask(
      this.#routes.watch,
      { ...request, region: this.#region, worker: this.#worker },
      silenceMs,
      signal,
    );
  }

  /** Tells the service that a follower has put a release to use, or has failed to. It never fails. */
  async reportUpdate(release: string, failed: boolean, pulled?: PullFigures): Promise<void> {
    const { seconds = 0, sources = {}, bytesOnWire } = pulled ?? {};
    const report = {
      release,
      region: this.#region,
      worker: this.#worker,
      seconds,
      sources,
      bytesOnWire,
      failed,
      update: true,
    };
    const { reports } = this.#routes;
    if (reports) await this.api.ask(reports, report, REPORT_MS, AbortSignal.timeout(REPORT_MS)).catch(() => {});
  }

  startReport(): PullReporter {
    return new PullReporter(this.api, this.#routes.reports, this.#region, this.#worker);
  }
}

/** Whether a file has to be read from somewhere: it is not empty, and its content is not in the plan itself. */
export function needsBytes({ size, inline }: PlanFile): boolean {
  return size > 0 && inline === undefined;
}

export function noFilesIn({ release, warnings = [] }: Plan, selection: Selection): WarmstartError {
  const which = isNarrowed(selection) ? ` that matches ${describeSelection(selection)}` : "";
  const hint = [...warnings, "`warmstart model show` lists a model's files."].join(" ");
  return new WarmstartError("not_found", `The release ${release} has no file${which}.`, hint);
}

export function badPlan(flaw: string): WarmstartError {
  return new WarmstartError("invalid", `The service sent a plan that cannot be followed: ${flaw}.`);
}

function isDigest(text: string): boolean {
  return typeof text === "string" && /^[0-9a-f]{64}$/.test(text);
}

function isUsableForm({ format, index, source }: CompactForm, wanted: number): boolean {
  return format === wanted && typeof index === "string" && isUsable(source);
}

function isUsableDelta(delta: DeltaForm, size: number): boolean {
  const { bases, map } = delta;
  const isSound = (): boolean => bases.every(isDigest) && Array.isArray(map) && isSoundMap(map, size, bases.length);
  return isUsableForm(delta, DELTA_FORMAT) && tryOrUndefined(isSound) === true;
}

/**
 * A plan decides what is written where, so it is checked even though it comes from the service. A form that is not as it
 * should be is taken out, since the plain one serves without it.
 */
export function checkFiles(files: PlanFile[], isSigned: boolean): void {
  for (const file of files) {
    const { path, kind, size, digest, crc32 = "", sources = [], inline, compact, delta } = file;
    checkPathOf({ path, kind });
    const hasSums = isDigest(digest) && Buffer.byteLength(crc32, "base64") === blockCount(size) * CRC_BYTES;
    if (!Number.isSafeInteger(size) || size < 0 || !hasSums)
      throw badPlan(`${JSON.stringify(path)} lacks its size or checksums`);
    const isReadable = sources.length > 0 && sources.every(isUsable);
    if (isSigned && size > 0 && inline === undefined && !isReadable)
      throw badPlan(`${JSON.stringify(path)} has no usable source`);
    if (compact && !isUsableForm(compact, COMPACT_FORMAT)) file.compact = undefined;
    if (delta && !isUsableDelta(delta, size)) file.delta = undefined;
  }
  const collision = collisionIn(files.map(({ path }) => path));
  if (collision) throw badPlan(collision);
}
