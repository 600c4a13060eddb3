// A worker whose disk has the last release that it saw starts from that while the service cannot be reached.

import { sha256Hex } from "../../protocol/checksums.ts";
import { codeOf, WarmstartError } from "../../protocol/errors.ts";
import type { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import { type DiskCache, readJsonFile, writeWhole } from "../disk-cache/cache.ts";
import { hasRightBlob } from "../disk-cache/filling.ts";
import type { PullOptions } from "./options.ts";
import type { PlanService } from "./plans.ts";
import { checkFiles, needsBytes } from "./plans.ts";
import type { FolderState } from "./state.ts";

/** A service that hangs must not hold up a worker which could start without it. */
const PATIENCE_MS = 15_000;

function savedPlanFile(cache: DiskCache, target: string, { include = [], exclude = [], layout }: PullOptions): string {
  return cache.at("releases", `${sha256Hex(JSON.stringify([target, include, exclude, layout ?? ""]))}.json`);
}

export function savePlan(cache: DiskCache, target: string, plan: Plan, options: PullOptions): Promise<void> {
  const bare = { ...plan, warnings: undefined, files: plan.files.map((file) => ({ ...file, sources: [] })) };
  return writeWhole(savedPlanFile(cache, target, options), JSON.stringify(bare));
}

/** Asks the service. If that is unreachable, gives the release of `whole`, a current folder, or else the cache's. */
export async function resolveOrRecall(
  { resolve, target, cache }: PlanService,
  request: ResolveRequest,
  whole: FolderState | undefined,
  options: PullOptions,
): Promise<{ plan: Plan; isOffline: boolean }> {
  const isAsked = (release: string | undefined): boolean =>
    release !== undefined && release === (options.release ?? release);
  const held = whole?.target === target && isAsked(whole.release) ? whole : undefined;
  const saved = !held && cache ? await readJsonFile<Plan>(savedPlanFile(cache, target, options)) : undefined;
  if (!held && !isAsked(saved?.release)) return { plan: await resolve(request, options.signal), isOffline: false };

  const patience = AbortSignal.timeout(PATIENCE_MS);
  try {
    return {
      plan: await resolve(request, AbortSignal.any([patience, ...(options.signal ? [options.signal] : [])])),
      isOffline: false,
    };
  } catch (error) {
    options.signal?.throwIfAborted();
    if (!patience.aborted && !["unavailable", "internal"].includes(codeOf(error) ?? "")) throw error;
    if (held)
      return {
        plan: { release: held.release, models: held.models, expiresAt: "", unchanged: true, files: [] },
        isOffline: true,
      };
    if (saved && cache && (await isAllCached(cache, saved, options))) return { plan: saved, isOffline: true };
    throw patience.aborted
      ? new WarmstartError("unavailable", `The service has not answered for ${PATIENCE_MS / 1000} s.`)
      : error;
  }
}

async function isAllCached(cache: DiskCache, { files }: Plan, options: PullOptions): Promise<boolean> {
  checkFiles(files, false);
  for (const file of files.filter(needsBytes)) if (!(await hasRightBlob(cache, file, options))) return false;
  return true;
}
