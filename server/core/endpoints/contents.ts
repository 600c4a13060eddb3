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
import type { Database } from "../database.ts";
import { requireVersion } from "../models/lookup.ts";

/** What a list of mounts means at this moment. */
export interface Contents {
  models: MountedVersion[];
  versionIds: string[];
  homeIds: string[];
  files: { path: string; kind: FileKind; blobId: string; size: number }[];
  bytes: number;
}

/** A mount that has both a tag and a version is held at that version. */
export async function contentsOf(
  db: Database,
  accountId: string,
  mounts: (Mount | MountedVersion)[],
): Promise<Contents> {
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
    contents.models.push({ model: mount.model, version: version.hash, tag: mount.tag, subdir: mount.subdir });
    contents.versionIds.push(version.id);
    contents.homeIds.push(model.homeId);
    contents.files = contents.files.concat(files.map((file) => ({ ...file, path: mounted(file.path) })));
    contents.bytes += sum(files, ({ size }) => size);
  }
  // One model may be mounted in an empty folder of another.
  contents.files = withoutFilledFolders(contents.files);
  contents.files.forEach(checkPathOf);
  const collision = collisionIn(contents.files.map(({ path }) => path));
  if (collision) {
    throw new WarmstartError(
      "conflict",
      `The mounts ${mounts.map(asMount).map(formatMount).join(" and ")} collide: ${collision}.`,
      "Give each model a folder of its own, with --model REF=SUBDIR.",
    );
  }
  return contents;
}

function asMount(mount: Mount | MountedVersion): Mount {
  return mount.version === undefined ? mount : { model: mount.model, version: mount.version, subdir: mount.subdir };
}

/** Whether these are the versions that the mounts name at this moment. */
export async function isAsMounted(
  db: Database,
  { accountId, mounts }: EndpointRow,
  models: MountedVersion[],
): Promise<boolean> {
  const wanted: MountedVersion[] = [];
  for (const mount of mounts)
    wanted.push({ ...mount, version: (await requireVersion(db, accountId, mount)).version.hash });
  return sameVersions(wanted, models);
}

/** Whether two lists put the same versions in the same places, by whatever tags. */
export function sameVersions(a: MountedVersion[], b: MountedVersion[]): boolean {
  const text = (models: MountedVersion[]): string =>
    JSON.stringify(models.map(({ model, version, subdir }) => [subdir, model, version]).sort());
  return text(a) === text(b);
}
