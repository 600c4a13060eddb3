// A worker whose disk has the last release that it saw starts from that while the service cannot be reached.

import { lstat, readFile, rm } from "node:fs/promises";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { codeOf, WarmstartError } from "../../../protocol/errors.ts";
import type { Plan, ResolveRequest } from "../../../protocol/wire/plans.ts";
import { type DiskCache, readJsonFile } from "../disk-cache/cache.ts";
import { hasRightBlob } from "../disk-cache/filling.ts";
import type { PullOptions } from "./options.ts";
import type { PlanService } from "./plans.ts";
import { checkFiles, needsBytes } from "./plans.ts";
import type { FolderState } from "./state.ts";

/** A service that hangs must not hold up a worker which could start without it. */
const PATIENCE_MS = 15_000;

type Saver = Pick<PlanService, "target" | "seal">;

/** Two accounts can have endpoints of one name, so each key has its own plan. Version 0.1.0 kept one for all. */
function planFiles(
  cache: DiskCache,
  { target, seal }: Saver,
  options: PullOptions,
): { id: string; own: string; old: string } {
  const { include = [], exclude = [], layout = "" } = options;
  const id = sha256Hex(JSON.stringify([target, include, exclude, layout]));
  return { id, own: cache.at("releases", `${seal(id)}.plan`), old: cache.at("releases", `${id}.json`) };
}

/** It is sealed, since its checksums are all that stands between a worker and what others put in the cache. */
export async function savePlan(cache: DiskCache, saver: Saver, plan: Plan, options: PullOptions): Promise<void> {
  const { id, own, old } = planFiles(cache, saver, options);
  const text = JSON.stringify({
    ...plan,
    warnings: undefined,
    files: plan.files.map((file) => ({ ...file, sources: [] })),
  });
  await cache.write(own, `${saver.seal(id + text)}\n${text}`);
  await rm(old, { force: true });
}

async function savedPlan(cache: DiskCache, saver: Saver, options: PullOptions): Promise<Plan | undefined> {
  const { id, own, old } = planFiles(cache, saver, options);
  const [seal, text = ""] = (await readFile(own, "utf8").catch(() => "")).split("\n");
  if (seal === saver.seal(id + text)) return JSON.parse(text);
  const stats = await lstat(old).catch(() => undefined);
  return stats?.isFile() && (!cache.isShared || cache.isOwn(stats)) ? readJsonFile<Plan>(old) : undefined;
}

/** Asks the service. If that is unreachable, gives the release of `whole`, a current folder, or else the cache's. */
export async function resolveOrRecall(
  { resolve, target, seal, cache }: PlanService,
  request: ResolveRequest,
  whole: FolderState | undefined,
  options: PullOptions,
): Promise<{ plan: Plan; isOffline: boolean }> {
  const isAsked = (release: string | undefined): boolean =>
    release !== undefined && release === (options.release ?? release);
  const held = whole?.target === target && isAsked(whole.release) ? whole : undefined;
  const saved = !held && cache ? await savedPlan(cache, { target, seal }, options) : undefined;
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
