import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { describeSelection, isNarrowed, selector } from "../../../protocol/globs.ts";
import { STATE_FOLDER, withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { Plan } from "../../../protocol/wire/plans.ts";
import { atExit } from "../local/exit.ts";
import { FolderLock } from "../local/lock.ts";
import { checkNoObstacles, compareFolder } from "./compare.ts";
import { fetcher } from "./fetch.ts";
import { Folders } from "./folders.ts";
import { handOverRefs, isRef, movedRefs, stateFor, versionAt } from "./hub-cache.ts";
import { resolveOrRecall, savePlan } from "./offline.ts";
import type { BySource, PullOptions, PullResult } from "./options.ts";
import type { PlanService } from "./plans.ts";
import type { PullReporter } from "./report.ts";
import { resumeSwitch } from "./resume.ts";
import { type StagedFile, stage } from "./stage.ts";
import { openStaging, parkStaging, stagingFor } from "./staging.ts";
import { type FolderState, leavesOf, readState, untouchedFiles } from "./state.ts";
import { switchFolder } from "./switch.ts";

/** A plan, with the state of the folder when it was asked for. */
interface Look {
  state: FolderState | undefined;
  plan: Plan;
  isOffline: boolean;
}

/** Brings a folder to a release. If it is there already, that takes one request, no lock and no write. */
export async function pull(dir: string, service: PlanService, options: PullOptions): Promise<PullResult> {
  const reporter = service.startReport();
  try {
    const result = await bringUpToDate(dir, service, options, reporter);
    await reporter.end("succeeded");
    return result;
  } catch (error) {
    await reporter.end(options.signal?.aborted ? "given up" : "failed");
    throw error;
  }
}

async function bringUpToDate(
  dir: string,
  service: PlanService,
  options: PullOptions,
  reporter: PullReporter,
): Promise<PullResult> {
  const { sources } = reporter;
  // This comes before the service is asked, so that the folder is whole again even if the service is away.
  if (readState(dir)?.status === "switching") await withLock(dir, options, async () => {});
  const first = await look(dir, service, options);
  for (const warning of first.plan.warnings ?? []) options.onNote?.(warning);
  const isReported = !first.plan.unchanged && !first.isOffline;
  if (isReported) reporter.begin(first.plan.release);
  const isDone = first.plan.unchanged && movedRefs(dir, first.state).length === 0;
  const { plan, state, isOffline } = isDone ? first : await update(dir, first, service, options, sources);
  // A pull that has waited for another has asked again.
  if (isReported) reporter.begin(isOffline ? undefined : plan.release);

  if (isOffline)
    options.onNote?.(
      `The service is unreachable, so this is the last release that this disk has seen: ${plan.release}.`,
    );
  const isSelected = selector(options.layout ? {} : options);
  const files = plan.unchanged ? (state?.files ?? []).filter(({ path }) => isSelected(path)) : plan.files;
  const bytes = sum(files, ({ size }) => size);
  const bytesFetched = sum(Object.values(sources), Number);
  sources.disk = Math.max(0, bytes - bytesFetched);
  return {
    release: plan.release,
    models: plan.models,
    files: withoutFolders(files).length,
    bytes,
    bytesFetched,
    seconds: reporter.seconds,
    sources,
    offline: isOffline || undefined,
  };
}

async function look(dir: string, service: PlanService, options: PullOptions): Promise<Look> {
  const { release, include, exclude, verify, layout, link } = options;
  const state = stateFor(dir, service.target, layout);
  const isWhole =
    state?.status === "current" &&
    verify !== "sha256" &&
    state.layout === layout &&
    Boolean(state.link) === Boolean(link) &&
    describeSelection(state) === describeSelection(options) &&
    isUntouchedButForRefs(dir, state);
  const request = { release, include, exclude, chunks: true, folders: true, have: isWhole ? state.release : undefined };
  const { plan, isOffline } = await resolveOrRecall(service, request, isWhole ? state : undefined, options);
  if (!plan.unchanged && plan.files.length === 0) {
    const which = isNarrowed(options) ? ` that matches ${describeSelection(options)}` : "";
    throw new WarmstartError(
      "not_found",
      `The release ${plan.release} has no file${which}.`,
      [...(plan.warnings ?? []), "`warmstart model show` lists a model's files."].join(" "),
    );
  }
  return { state, plan, isOffline };
}

function isUntouchedButForRefs(dir: string, state: FolderState): boolean {
  const files = state.files.filter(({ path }) => !isRef(state, path));
  return untouchedFiles(dir, { ...state, files }).length === files.length;
}

/** After a pull, the Hub's clients find the revision that it asked for. */
async function restoreRefs(dir: string, lockFolder: string, state: FolderState): Promise<void> {
  const moved = movedRefs(dir, state);
  if (moved.length === 0) return;
  await checkNoObstacles(dir, leavesOf(moved), new Set());
  await openStaging(dir, lockFolder);
  const [folders, staged] = [new Folders(dir), [] as StagedFile[]];
  for (const [count, file] of moved.entries()) {
    const location = join(stagingFor(dir, lockFolder, folders.junctionOf(file.path)), `${file.digest}.${count}`);
    await rm(location, { force: true });
    await writeFile(location, versionAt(state, file.path));
    staged.push({ file, location });
  }
  const kept = state.files.filter((held) => !moved.includes(held));
  await switchFolder(dir, lockFolder, { ...state, kept, staged, outgoing: new Set(), before: state });
}

function update(
  dir: string,
  first: Look,
  service: PlanService,
  options: PullOptions,
  fetched: BySource,
): Promise<Look> {
  let inHand: Look | undefined = first;
  return withLock(dir, options, async (lockFolder, signal) => {
    // If another pull has been here meanwhile, the plan in hand could take the folder back to an older release.
    const isFresh = JSON.stringify(stateFor(dir, service.target, options.layout)) === JSON.stringify(inHand?.state);
    const latest = inHand && isFresh ? inHand : await look(dir, service, options);
    inHand = undefined;
    if (!latest.plan.unchanged) await apply(dir, latest, lockFolder, service, { ...options, signal }, fetched);
    else if (latest.state) await restoreRefs(dir, lockFolder, latest.state);
    return latest;
  });
}

/** Does `work` under the folder's lock, once any switch that an earlier holder left has been dealt with. */
async function withLock<T>(
  dir: string,
  options: PullOptions,
  work: (lockFolder: string, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  await mkdir(join(dir, STATE_FOLDER), { recursive: true }).catch((error: unknown) => {
    throw new WarmstartError("invalid", `Cannot write to the folder ${dir}: ${messageOf(error)}`);
  });
  for (;;) {
    const lock = new FolderLock(join(dir, STATE_FOLDER, "lock"));
    await lock.acquire(() => options.onNote?.(`Waiting for another pull into ${dir}.`), options.signal);
    const park = (): void => parkStaging(dir, lock.folder);
    const cancelAtExit = atExit(park);
    try {
      const signal = AbortSignal.any([lock.lost, ...(options.signal ? [options.signal] : [])]);
      const state = readState(dir);
      if (state?.status === "switching") await resumeSwitch(dir, lock.folder, state, signal);
      return await work(lock.folder, signal);
    } catch (error) {
      // Having stood still for long enough to lose the lock is no reason to fail: queue up again.
      if (
        await lock.confirm().then(
          () => true,
          () => !lock.lost.aborted,
        )
      )
        throw error;
    } finally {
      cancelAtExit();
      try {
        park();
      } finally {
        await lock.release();
      }
    }
  }
}

async function apply(
  dir: string,
  { state, plan, isOffline }: Look,
  lockFolder: string,
  service: PlanService,
  options: PullOptions,
  fetched: BySource,
): Promise<void> {
  const { cache, target } = service;
  const { include, exclude, layout, link } = options;
  const found = await compareFolder(
    dir,
    state,
    plan,
    isOffline ? async () => ({ ...plan, files: [] }) : service.resolve,
    options,
  );
  const { release, models } = plan;
  const stageAndSwitch = async (): Promise<void> => {
    const staged = await stage(dir, lockFolder, found, fetcher(plan, service, options, fetched), cache, options);
    if (state) await handOverRefs(dir, lockFolder, state, [...found.kept, ...found.needed], found.others);
    const pulled = { release, models, include, exclude, target, layout, link: link || undefined };
    await switchFolder(dir, lockFolder, { ...found, ...pulled, staged, before: state });
  };
  if (!cache) return stageAndSwitch();
  await cache.withLease(
    plan.files.map(({ digest }) => digest),
    stageAndSwitch,
  );
  if (!isOffline) await savePlan(cache, service, plan, options);
  // What this folder links to is spared once more, so that a pull larger than the cap does not end with broken links.
  await cache.withLease(link ? plan.files.map(({ digest }) => digest) : [], () => cache.trim());
}
