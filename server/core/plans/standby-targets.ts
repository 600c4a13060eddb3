// What a resolve is about while the database is away. The standby has an endpoint's releases, and no other versions.

import type { ModelRef } from "../../../protocol/names.ts";
import { asFolder, TOP_PACK, withoutFilledFolders } from "../../../protocol/paths.ts";
import { within } from "../../../protocol/waiting.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Located, sizeOfCopy } from "../copies/objects.ts";
import { mountMeant, renamedInStandby } from "../models/visibility.ts";
import type { StandbyRelease } from "../standby/layout.ts";
import { notInStandby, type StandbyEndpoint, standbyEndpoint } from "../standby/reading.ts";
import type { Target } from "./route-files.ts";
import { type Layout, StandbyFiles } from "./standby-files.ts";

/** How long a store may take to say that it still has a replica. */
const REPLICA_CHECK_MS = 500;

/** As `contentsOf` lays out a release. */
function asMounted(models: MountedVersion[]): Layout {
  const subdirs = models.map(({ subdir }) => subdir);
  return {
    name: JSON.stringify(subdirs),
    arrange: (entries) => {
      for (const entry of entries) {
        const subdir = subdirs[entry.mount] ?? "";
        entry.path = entry.path === TOP_PACK ? subdir || TOP_PACK : asFolder(subdir) + entry.path;
      }
      return withoutFilledFolders(entries);
    },
  };
}

async function targetOf(
  ctx: Context,
  { account, accountId, caches }: StandbyEndpoint,
  { id, models, homes }: Pick<StandbyRelease, "id" | "models" | "homes">,
): Promise<Target> {
  const files = await StandbyFiles.open(ctx, account, models, asMounted(models));
  return { accountId, release: id, models, files, caches, homes, fillsMisses: false, down: [] };
}

/** The release that is named, or else the one that the worker gets. */
export function releaseIn(
  endpoint: StandbyEndpoint,
  worker: string | null | undefined,
  named?: string,
): StandbyRelease {
  const release = named === undefined ? endpoint.releaseFor(worker) : endpoint.releases.find(({ id }) => id === named);
  if (release) return release;
  throw notInStandby(named === undefined ? `the live release of "${endpoint.name}"` : `the release "${named}"`);
}

export async function standbyRelease(
  ctx: Context,
  endpoint: StandbyEndpoint,
  release: StandbyRelease,
): Promise<Target> {
  return { ...(await targetOf(ctx, endpoint, release)), isPlainOnly: endpoint.isPlainOnly };
}

/** A version that a worker key's endpoint serves. `tag` is what the plan says it was asked by. */
export async function standbyModel(
  ctx: Context,
  caller: Caller,
  ref: ModelRef,
  tag: string | undefined,
  worker?: string | null,
): Promise<{ target: Target; createdAt: Date } | undefined> {
  if (caller.endpoint === undefined) return undefined;
  const endpoint = await standbyEndpoint(ctx, caller, caller.endpoint);
  const own = endpoint.releaseFor(worker);
  const searched = ref.tag === undefined ? endpoint.releases : own ? [own] : [];
  const mount =
    mountMeant(searched, ref) ??
    mountMeant(searched, { ...ref, model: renamedInStandby(endpoint, ref.model) ?? ref.model });
  if (!mount) return undefined;
  const { model, version } = mount;
  const homes = searched.flatMap((release) => release.homes).filter((home) => home.model === model);
  const models = [{ model, version, tag, subdir: "", knownAs: ref.model }];
  const target = await targetOf(ctx, endpoint, { id: version, models, homes });
  const createdAt = target.files instanceof StandbyFiles ? target.files.versions[0]?.createdAt : undefined;
  return { target, createdAt: new Date(createdAt ?? 0) };
}

/**
 * The standby may name a replica that has been evicted since. A client that is redirected cannot try another source, so
 * it gets the first whose store says that it is there, or else the last.
 */
export async function firstThatExists(ctx: Context, sources: Located[]): Promise<Located | undefined> {
  for (const source of sources.slice(0, -1)) {
    if (await within(REPLICA_CHECK_MS, sizeOfCopy(ctx, source)).catch(() => 0)) return source;
  }
  return sources.at(-1);
}
