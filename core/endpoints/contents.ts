import { eq } from "drizzle-orm";
import type { FileKind } from "../../protocol/checksums.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import { formatMount, type Mount } from "../../protocol/names.ts";
import { checkPath, collisionIn } from "../../protocol/paths.ts";
import { sum } from "../../protocol/quantities.ts";
import type { MountedVersion } from "../../protocol/wire/plans.ts";
import { blobs } from "../../schema/blobs.ts";
import { versionFiles } from "../../schema/models.ts";
import type { Database } from "../database.ts";
import { requireVersion } from "../models/lookup.ts";

/** What a list of mounts means at this moment. */
export interface Contents {
  models: MountedVersion[];
  versionIds: string[];
  files: { path: string; kind: FileKind; blobId: string; size: number }[];
  bytes: number;
}

export async function contentsOf(db: Database, accountId: string, mounts: Mount[]): Promise<Contents> {
  const contents: Contents = { models: [], versionIds: [], files: [], bytes: 0 };
  for (const mount of mounts) {
    const { version } = await requireVersion(db, accountId, mount);
    const files = await db
      .select({ path: versionFiles.path, kind: versionFiles.kind, blobId: blobs.id, size: blobs.size })
      .from(versionFiles)
      .innerJoin(blobs, eq(blobs.id, versionFiles.blobId))
      .where(eq(versionFiles.versionId, version.id));
    const prefix = mount.subdir && `${mount.subdir}/`;
    contents.models.push({ model: mount.model, version: version.hash, tag: mount.tag, subdir: mount.subdir });
    contents.versionIds.push(version.id);
    contents.files = contents.files.concat(files.map((file) => ({ ...file, path: prefix + file.path })));
    contents.bytes += sum(files, ({ size }) => size);
  }
  const paths = contents.files.map(({ path }) => path);
  paths.forEach(checkPath);
  const collision = collisionIn(paths);
  if (collision) {
    throw new WarmstartError(
      "conflict",
      `The mounts ${mounts.map(formatMount).join(" and ")} collide: ${collision}.`,
      "Give each model a folder of its own, with --model REF=SUBDIR.",
    );
  }
  return contents;
}

/** Whether two lists put the same versions in the same places, by whatever tags. */
export function sameVersions(a: MountedVersion[], b: MountedVersion[]): boolean {
  const text = (models: MountedVersion[]): string =>
    JSON.stringify(models.map(({ model, version, subdir }) => [subdir, model, version]).sort());
  return text(a) === text(b);
}
