import { createHmac } from "node:crypto";
import { blockCount, CRC_BYTES, sha256Hex } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { OWN_ENDPOINT } from "../../../protocol/names.ts";
import { checkPathOf, collisionIn } from "../../../protocol/paths.ts";
import type { Plan, PlanFile, ResolveRequest } from "../../../protocol/wire/plans.ts";
import { type Api, at } from "../api.ts";
import type { DiskCache } from "../disk-cache/cache.ts";
import { threadsFrom } from "../download/threads.ts";
import { firstGiven } from "../settings.ts";
import { isReportOff, PullReporter } from "./report.ts";

/** What to resolve, and from where. */
export interface ResolveTarget {
  /** Else `WARMSTART_ENDPOINT`, else the worker key's own endpoint, else `RUNPOD_ENDPOINT_ID`. */
  endpoint?: string;
  /** A model reference, in place of an endpoint. */
  model?: string;
  /** Else `WARMSTART_REGION`, else `RUNPOD_DC_ID`. */
  region?: string;
}

/** Gets a whole plan, all pages of it. */
export type Resolver = (request: ResolveRequest, signal?: AbortSignal) => Promise<Plan>;

/** What a pull needs of the service. */
export interface PlanService {
  resolve: Resolver;
  /** Names what is resolved, and where, for as long as a disk remembers it. */
  target: string;
  /** An HMAC that only a holder of the same key can make. */
  seal(text: string): string;
  cache?: DiskCache;
  /** How many reading threads to use, if that is not left to the load. */
  threads?: number;
  /** Tells of a block that a copy gave wrongly. It never fails, and takes little time. */
  report(copy: string, block: number): Promise<unknown>;
  /** Starts timing a pull. */
  startReport(): PullReporter;
}

const REPORT_MS = 2000;

export function reporterFor(api: Api): PlanService["report"] {
  return (copy, block) =>
    api
      .call("POST", at`/copies/${copy}/reports`, {
        body: { block },
        once: true,
        signal: AbortSignal.timeout(REPORT_MS),
      })
      .catch(() => {});
}

export function targetId(url: string, route: string, key = ""): string {
  return sha256Hex([url, route, route === `endpoint ${OWN_ENDPOINT}` ? key : ""].join("\n"));
}

export function planServiceFor(api: Api, target: ResolveTarget, environment: NodeJS.ProcessEnv): PlanService {
  const route =
    target.model === undefined
      ? `endpoint ${firstGiven(target.endpoint, environment.WARMSTART_ENDPOINT) ?? OWN_ENDPOINT}`
      : `model ${target.model.trim()}`;
  const region = firstGiven(target.region, environment.WARMSTART_REGION, environment.RUNPOD_DC_ID);
  // A model's pull belongs to no endpoint.
  const isReported = target.model === undefined && !isReportOff(environment);
  return {
    resolve: resolverFor(api, routeOf(target, environment, "resolve"), region),
    startReport: () => new PullReporter(api, isReported ? routeOf(target, environment, "reports") : undefined, region),
    report: reporterFor(api),
    threads: threadsFrom(environment),
    target: targetId(api.url, route, api.key),
    seal: (text) =>
      createHmac("sha256", api.key ?? "")
        .update(text)
        .digest("hex"),
  };
}

/** False of a file whose content is in the plan itself. */
export function needsBytes({ size, inline }: PlanFile): boolean {
  return size > 0 && inline === undefined;
}

function routeOf({ endpoint, model }: ResolveTarget, environment: NodeJS.ProcessEnv, action: string): string {
  if (model !== undefined) return at`/models/${model.trim()}/${action}`;
  const name = firstGiven(endpoint, environment.WARMSTART_ENDPOINT);
  const fallback = name ? undefined : firstGiven(environment.RUNPOD_ENDPOINT_ID);
  return at`/endpoints/${name ?? OWN_ENDPOINT}/${action}` + (fallback ? at`?default=${fallback}` : "");
}

function resolverFor(api: Api, route: string, region: string | undefined): Resolver {
  return async (request, signal) => {
    const page = (cursor?: string): Promise<Plan> =>
      api.call("POST", route, { body: { ...request, region, cursor }, signal });
    const { cursor: first, models = [], files = [], ...head } = await page();
    for (let cursor = first; cursor; ) {
      const next = await page(cursor);
      if (next.release !== head.release || next.cursor === cursor) throw badPlan("its pages do not follow one another");
      files.push(...next.files);
      cursor = next.cursor;
    }
    checkFiles(files, request.purpose !== "list");
    return { ...head, models, files };
  };
}

export function badPlan(flaw: string): WarmstartError {
  return new WarmstartError("invalid", `The service sent a plan that cannot be followed: ${flaw}.`);
}

/** A plan decides what is written where, so it is checked even though it comes from the service. */
export function checkFiles(files: PlanFile[], isSigned: boolean): void {
  for (const { path, kind, size, digest, crc32 = "", sources = [], inline } of files) {
    checkPathOf({ path, kind });
    const hasSums =
      /^[0-9a-f]{64}$/.test(digest) && Buffer.byteLength(crc32, "base64") === blockCount(size) * CRC_BYTES;
    if (!Number.isSafeInteger(size) || size < 0 || !hasSums)
      throw badPlan(`${JSON.stringify(path)} lacks its size or checksums`);
    const isReadable = sources.length > 0 && sources.every(({ url }) => /^https?:/.test(url) && URL.canParse(url));
    if (isSigned && size > 0 && inline === undefined && !isReadable)
      throw badPlan(`${JSON.stringify(path)} has no usable source`);
  }
  const collision = collisionIn(files.map(({ path }) => path));
  if (collision) throw badPlan(collision);
}
