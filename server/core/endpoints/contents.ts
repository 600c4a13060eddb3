// Which versions and files an endpoint's mounts stand for.

import { eq } from "drizzle-orm";
import { checkFileCount } from "../../../protocol/bounds.ts";
import type { FileKind } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { formatMount, type Mount } from "../../../protocol/names.ts";
import { asFolder, checkPathOf, collisionIn, TOP_PACK, withoutFilledFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";
import { blobs } from "../../../schema/blobs.ts";
import type { EndpointRow } from "../../../schema/endpoints.ts";
import { versionFiles } from "../../../schema/models.ts";
import { currentReleases } from "../accounts/endpoints.ts";
import type { Database } from "../database.ts";
import { requireVersion } from "../models/lookup.ts";

/** A mount that has both a tag and a version is held at that version. */
export type HeldMount = Mount | MountedVersion;

/** What a list of mounts means at this moment. */
export interface Contents {
  models: MountedVersion[];
  versionIds: string[];
  homeIds: string[];
  files: { path: string; kind: FileKind; blobId: string; size: number }[];
  bytes: number;
}

export async function contentsOf(db: Database, accountId: string, mounts: HeldMount[]): Promise<Contents> {
  const contents: Contents = { models: [], versionIds: [], homeIds: [], files: [], bytes: 0 };
  for (const mount of mounts) {
    const { model, version } = await requireVersion(db, accountId, asMount(mount));
    checkFileCount(contents.files.length + version.files, "With all its models, the release");
    const files = await db
      .select({ path: versionFiles.path, kind: versionFiles.kind, blobId: blobs.id, size: blobs.size })
      .from(versionFiles)
      .innerJoin(blobs, eq(blobs.id, versionFiles.blobId))
      .where(eq(versionFiles.versionId, version.id));
    const mounted = (path: string): string =>
      path === TOP_PACK ? mount.subdir || path : asFolder(mount.subdir) + path;
    const { tag, subdir, knownAs } = mount;
    contents.models.push({ model: mount.model, version: version.hash, tag, subdir, knownAs });
    contents.versionIds.push(version.id);
    contents.homeIds.push(model.homeId);
    contents.files = contents.files.concat(files.map((file) => ({ ...file, path: mounted(file.path) })));
    contents.bytes += sum(files, ({ size }) => size);
  }
  // One model may be mounted in an empty folder of another.
  contents.files = withoutFilledFolders(contents.files);
  contents.files.forEach(checkPathOf);
  const collision = collisionIn(contents.files.map(({ path }) => path));
  if (!collision) return contents;
  const message = `The mounts ${mounts.map(asMount).map(formatMount).join(" and ")} collide: ${collision}.`;
  throw new WarmstartError("conflict", message, "Give each model a folder of its own, with --model REF=SUBDIR.");
}

function asMount(mount: HeldMount): Mount {
  return mount.version === undefined ? mount : { model: mount.model, version: mount.version, subdir: mount.subdir };
}

/** Whether these are the versions that the mounts name at this moment. */
export async function isAsMounted(db: Database, endpoint: EndpointRow, models: MountedVersion[]): Promise<boolean> {
  const wanted: MountedVersion[] = [];
  for (const mount of endpoint.mounts)
    wanted.push({ ...mount, version: (await requireVersion(db, endpoint.accountId, mount)).version.hash });
  return sameVersions(wanted, models);
}

/** Whether two lists put the same versions in the same places, by whatever tags. In the Hub's layout, a name is a place. */
export function sameVersions(a: MountedVersion[], b: MountedVersion[]): boolean {
  const text = (models: MountedVersion[]): string =>
    JSON.stringify(models.map(({ model, version, subdir, knownAs }) => [subdir, model, version, knownAs]).sort());
  return text(a) === text(b);
}

/** A deploy or a tag move, as far as it affects an endpoint that has been rolled back. */
export interface Change {
  /** True of the mounts of a tag that has moved, and of those that a deploy spells out anew. */
  isNamed(mount: Mount): boolean;
  /** A deploy replaces the list of mounts, and a tag move does not. */
  replacesList: boolean;
}

export function tagMoves(moved: { model: string; tag: string }[]): Change {
  const isNamed = (mount: Mount): boolean => moved.some(({ model, tag }) => mount.model === model && mount.tag === tag);
  return { isNamed, replacesList: false };
}

/**
 * What an endpoint is to serve after a change: normally, its mounts. But after a rollback those still name the versions
 * that were rolled back from, and a change to one mount must not bring the others' back. So only the mounts that the
 * change names take their own versions, and the others keep those of the current release. A mount that the rollback
 * took away stays away, and the model that it had replaced stays in its place.
 */
export async function mountsAfter(db: Database, endpoint: EndpointRow, change: Change): Promise<HeldMount[]> {
  const { live, warming } = endpoint.isRolledBack ? await currentReleases(db, endpoint.id) : {};
  const current = (warming ?? live)?.models;
  if (!current) return endpoint.mounts;

  const pairs = endpoint.mounts.map((mount) => ({ mount, served: servedFor(current, mount) }));
  const mounted = pairs.flatMap<HeldMount>(({ mount, served }) => {
    if (change.isNamed(mount)) return [mount];
    return served ? [{ ...mount, version: served.version }] : [];
  });
  const unserved = pairs.filter(({ served }) => !served).map(({ mount }) => mount);
  const arriving = unserved.filter(change.isNamed).map(({ subdir }) => subdir);
  const isAnyKeptAway = arriving.length < unserved.length;
  const keepsUnmounted = isAnyKeptAway || (arriving.length === 0 && !change.replacesList);
  const unmounted = current.filter(
    (each) => !pairs.some(({ served }) => served === each) && !arriving.includes(each.subdir),
  );
  return keepsUnmounted ? [...mounted, ...unmounted] : mounted;
}

/** A deploy may have moved the mount to another folder. */
function servedFor(current: MountedVersion[], mount: Mount): MountedVersion | undefined {
  const ofModel = current.filter(({ model }) => model === mount.model);
  return (
    ofModel.find(({ subdir }) => subdir === mount.subdir) ??
    ofModel.find(({ tag }) => tag !== undefined && tag === mount.tag)
  );
}
