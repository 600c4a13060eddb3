import type { Stats } from "node:fs";
import { lstat, readdir } from "node:fs/promises";
import { join, relative } from "node:path";
import { inPages } from "../../protocol/batches.ts";
import { ignoring, WarmstartError } from "../../protocol/errors.ts";
import { isNarrowed } from "../../protocol/globs.ts";
import { PAGE_FILES } from "../../protocol/limits.ts";
import { foldersOf } from "../../protocol/paths.ts";
import { sum } from "../../protocol/quantities.ts";
import type { Plan, PlanFile } from "../../protocol/wire/plans.ts";
import { sumFiles } from "../file-sums.ts";
import { track } from "../observer.ts";
import type { PullOptions } from "./options.ts";
import type { Resolver } from "./plans.ts";
import { type FolderState, type Held, lookAt, untouchedFiles } from "./state.ts";

/** How a folder differs from a plan. */
export interface Survey {
  /** Right as they are. */
  kept: Held[];
  needed: PlanFile[];
  /** Written by an earlier pull, and not part of this release. */
  obsolete: Held[];
  /** Where the folder has each content that is known, by digest. */
  locations: Map<string, string>;
}

export async function survey(
  dir: string,
  state: FolderState | undefined,
  plan: Plan,
  resolve: Resolver,
  options: PullOptions,
): Promise<Survey> {
  const known = new Map(
    (options.verify === "sha256" ? [] : untouchedFiles(dir, state)).map((held) => [held.path, held]),
  );
  const planned = new Set(plan.files.map(({ path }) => path));
  const others = state?.files.filter(({ path }) => !planned.has(path)) ?? [];
  const unselected = isNarrowed(options) ? await stillInRelease(others, plan, resolve, options) : [];
  const unknown = [...plan.files, ...unselected].filter(({ path }) => !known.has(path));
  for (const held of await identify(dir, unknown, options)) known.set(held.path, held);

  const isRight = ({ path, digest }: Held): boolean => known.get(path)?.digest === digest;
  const staying = new Set(unselected.filter(isRight));
  const found: Survey = {
    kept: [...plan.files.filter(isRight), ...staying].flatMap(({ path }) => known.get(path) ?? []),
    needed: plan.files.filter((file) => !isRight(file)),
    obsolete: others.filter((held) => !staying.has(held)),
    locations: new Map([...known.values()].map(({ path, digest }) => [digest, join(dir, path)])),
  };
  await checkWayIsClear(dir, found);
  return found;
}

/** Reads the files that stand where the plan's would, and are the right size, to learn what they hold. */
async function identify(dir: string, files: Held[], options: PullOptions): Promise<Held[]> {
  const candidates = files.flatMap(({ path, size }) => {
    const found = lookAt(dir, path);
    return found?.size === size ? [{ ...found, path, location: join(dir, path) }] : [];
  });
  const summed = await sumFiles(
    candidates,
    track(
      options,
      "checking",
      sum(candidates, ({ size }) => size),
    ),
    options.signal,
  );
  return summed.map(({ path, size, digest, stamp }) => ({ path, size, digest, stamp }));
}

/** Files outside the selection stay if the release has them unchanged. Otherwise the folder would mix two releases. */
async function stillInRelease(
  others: Held[],
  { release }: Plan,
  resolve: Resolver,
  { signal }: PullOptions,
): Promise<Held[]> {
  const digests = new Map<string, string>();
  for (const page of inPages(others, PAGE_FILES)) {
    const { files } = await resolve({ release, paths: page.map(({ path }) => path), purpose: "list" }, signal);
    for (const { path, digest } of files) digests.set(path, digest);
  }
  return others.filter(({ path, digest }) => digests.get(path) === digest);
}

/** Finds, before any byte is fetched, the worker's own files that stand where the release needs a folder or a file. */
async function checkWayIsClear(dir: string, { needed, obsolete }: Survey): Promise<void> {
  const going = new Set(obsolete.map(({ path }) => path));
  const inTheWay = (path: string, of: string): WarmstartError =>
    new WarmstartError(
      "conflict",
      `${join(dir, path)} is in the way of ${of}.`,
      "No pull wrote it, so it is left alone. Move it, and pull again.",
    );
  const look = (path: string): Promise<Stats | undefined> =>
    lstat(join(dir, path)).catch(ignoring("ENOENT", "ENOTDIR"));

  for (const folder of new Set(needed.flatMap(({ path }) => foldersOf(path)))) {
    const found = await look(folder);
    // A link is refused too, since writing through it would leave the folder.
    if (found && !found.isDirectory() && !going.has(folder)) throw inTheWay(folder, "a folder of the release");
  }
  for (const { path } of needed) {
    if (!(await look(path))?.isDirectory()) continue;
    const entries = await readdir(join(dir, path), { recursive: true, withFileTypes: true });
    const inside = entries
      .filter((entry) => !entry.isDirectory())
      .map((entry) => relative(dir, join(entry.parentPath, entry.name)));
    const own = inside.find((file) => !going.has(file));
    if (own) throw inTheWay(own, `the release's file ${JSON.stringify(path)}`);
  }
}
