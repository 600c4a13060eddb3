// While the service cannot be reached, a worker starts from the last release that its disk has.

import { createHmac } from "node:crypto";
import { lstat, readFile, rm } from "node:fs/promises";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { codeOf, WarmstartError } from "../../../protocol/errors.ts";
import type { Plan, ResolveRequest } from "../../../protocol/wire/plans.ts";
import { type DiskCache, readJsonFile } from "../disk-cache/cache.ts";
import { hasRightBlob } from "../disk-cache/filling.ts";
import { eitherSignal } from "../observer.ts";
import type { PullOptions } from "./options.ts";
import { checkFiles, needsBytes, type PlanService } from "./plans.ts";
import type { FolderState } from "./state.ts";

/** A service that hangs must not hold up a worker which could start without it. */
export const PATIENCE_MS = 15_000;

/** The last plan that a cache has seen for one key, target and selection. */
export class SavedPlan {
  readonly #id: string;
  /** Two accounts can have endpoints of one name, so each key has its own file. */
  readonly #file: string;
  /** Version 0.1.0 kept one file for all keys. */
  readonly #oldFile: string;

  constructor(
    private readonly cache: DiskCache,
    private readonly service: PlanService,
    private readonly options: PullOptions,
  ) {
    const { include = [], exclude = [], layout = "" } = options;
    this.#id = sha256Hex(JSON.stringify([service.target, include, exclude, layout]));
    this.#file = cache.at("releases", `${this.#signature("")}.plan`);
    this.#oldFile = cache.at("releases", `${this.#id}.json`);
  }

  /** A plan is signed with the key, since its checksums are a worker's only guard against the cache's other users. */
  #signature(text: string): string {
    const hmac = createHmac("sha256", this.service.api.key ?? "");
    return hmac.update(this.#id + text).digest("hex");
  }

  async write(plan: Plan): Promise<void> {
    const files = plan.files.map((file) => ({
      ...file,
      sources: [],
      compact: undefined,
      delta: undefined,
      fill: undefined,
    }));
    const text = JSON.stringify({ ...plan, warnings: undefined, degraded: undefined, files });
    await this.cache.write(this.#file, `${this.#signature(text)}\n${text}`);
    await rm(this.#oldFile, { force: true });
  }

  async read(): Promise<Plan | undefined> {
    const [signature, text = ""] = (await readFile(this.#file, "utf8").catch(() => "")).split("\n");
    if (signature === this.#signature(text)) return JSON.parse(text);
    const stats = await lstat(this.#oldFile).catch(() => undefined);
    const isTrusted = stats?.isFile() && (!this.cache.isShared || this.cache.isOwn(stats));
    return isTrusted ? readJsonFile<Plan>(this.#oldFile) : undefined;
  }

  async isAllCached({ files }: Plan): Promise<boolean> {
    checkFiles(files, false);
    for (const file of files.filter(needsBytes))
      if (!(await hasRightBlob(this.cache, file, this.options))) return false;
    return true;
  }
}

/** Asks the service. If that is unreachable, gives the release of `intact`, a current folder, or else the cache's. */
export async function resolveOrRecall(
  service: PlanService,
  request: ResolveRequest,
  intact: FolderState | undefined,
  saved: SavedPlan | undefined,
  signal: AbortSignal | undefined,
): Promise<{ plan: Plan; isOffline: boolean }> {
  const fits = ({ release }: { release: string }): boolean => release === (request.release ?? release);
  const isInFolder = intact?.target === service.target && fits(intact);
  const recalled = isInFolder
    ? { release: intact.release, models: intact.models, expiresAt: "", unchanged: true, files: [] }
    : await saved?.read();
  if (!recalled?.release || !fits(recalled)) return { plan: await service.resolve(request, signal), isOffline: false };

  const patience = AbortSignal.timeout(PATIENCE_MS);
  try {
    return { plan: await service.resolve(request, eitherSignal(patience, signal)), isOffline: false };
  } catch (error) {
    signal?.throwIfAborted();
    if (!patience.aborted && !["unavailable", "internal"].includes(codeOf(error) ?? "")) throw error;
    if (isInFolder || (await saved?.isAllCached(recalled))) return { plan: recalled, isOffline: true };
    if (!patience.aborted) throw error;
    throw new WarmstartError("unavailable", `The service has not answered for ${PATIENCE_MS / 1000} s.`);
  }
}
