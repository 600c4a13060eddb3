// What a rolled-back endpoint serves next. Its mounts still name the versions that were rolled back from, so a change
// to one mount must not bring the others' back.

import type { Mount } from "../../../protocol/names.ts";
import type { MountedVersion } from "../../../protocol/wire/plans.ts";

/** What a change asks for by name: the mounts of a tag that has moved, or those that a deploy spells out anew. */
export interface Change {
  isNamed(mount: Mount): boolean;
  /** A deploy replaces the list of mounts, and a tag move does not. */
  replacesList: boolean;
}

/**
 * The mounts that are named take their own versions, and the others keep those of the current release. A mount that
 * the rollback took away stays away, and the model that it had replaced stays in its place.
 */
export function afterRollback(current: MountedVersion[], mounts: Mount[], change: Change): (Mount | MountedVersion)[] {
  const pairs = mounts.map((mount) => ({ mount, served: servedFor(current, mount), isNamed: change.isNamed(mount) }));
  const arriving = pairs.filter(({ served, isNamed }) => !served && isNamed).map(({ mount }) => mount.subdir);
  const keepsUnmounted =
    pairs.some(({ served, isNamed }) => !served && !isNamed) || (arriving.length === 0 && !change.replacesList);
  const unmounted = current.filter(
    (each) => !pairs.some(({ served }) => served === each) && !arriving.includes(each.subdir),
  );
  return [
    ...pairs.flatMap<Mount | MountedVersion>(({ mount, served, isNamed }) => {
      if (isNamed) return [mount];
      return served ? [{ ...mount, version: served.version }] : [];
    }),
    ...(keepsUnmounted ? unmounted : []),
  ];
}

/** A deploy may have moved the mount to another folder. */
function servedFor(current: MountedVersion[], mount: Mount): MountedVersion | undefined {
  const ofModel = current.filter(({ model }) => model === mount.model);
  return (
    ofModel.find(({ subdir }) => subdir === mount.subdir) ??
    ofModel.find(({ tag }) => tag !== undefined && tag === mount.tag)
  );
}
