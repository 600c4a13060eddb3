// Publishing one fixed file makes a version of that file alone. On a followed tag, workers would have nothing to load.

import { sql } from "drizzle-orm";
import type { FileKind } from "../../../protocol/checksums.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { isNamedAsWeights } from "../../../protocol/formats/weight-files.ts";
import { shortVersion } from "../../../protocol/names.ts";
import { asFolder, withoutFolders } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { ModelRow, VersionRow } from "../../../schema/models.ts";
import { currentReleases, endpointsMounting } from "../accounts/endpoints.ts";
import { type Database, rows } from "../database.ts";
import { anyVersion } from "../models/lookup.ts";

interface SizedFile {
  path: string;
  size: number;
}

interface Inventory {
  bytes: number;
  weights: SizedFile[];
  packs: SizedFile[];
}

/** The service does not look inside packs. In a version with no other weights, one of this size is taken to hold them. */
const LEAST_PACKED_BYTES = 2 ** 20;
/** Weights that move into a pack or out of one still take at least this share of their bytes. */
const LEAST_SHARE = 0.5;

async function inventoryOf(db: Database, { id, bytes }: VersionRow): Promise<Inventory> {
  const query = sql`
    select f.path, f.kind, b.size::float8, exists (select from weight_indexes w where w.blob_id = b.id) as "hasTensors"
    from version_files f join blobs b on b.id = f.blob_id where f.version_id = ${id} order by f.path`;
  const files = await rows<SizedFile & { kind: FileKind; hasTensors: boolean }>(db, query);
  const plain = withoutFolders(files).filter(({ kind }) => kind !== "pack");
  const weights = plain.filter(({ path, hasTensors }) => hasTensors || isNamedAsWeights(path));
  return { bytes, weights, packs: files.filter(({ kind }) => kind === "pack") };
}

function bytesOf(files: SizedFile[]): number {
  return sum(files, ({ size }) => size);
}

/** Weights under other names or in another format count as kept. */
function droppedWeights(before: Inventory, after: Inventory): SizedFile[] {
  if (after.weights.length > 0) return [];
  if (before.weights.length === 0) {
    const packs = before.packs.filter(({ size }) => size >= LEAST_PACKED_BYTES);
    return after.bytes < bytesOf(packs) * LEAST_SHARE ? packs : [];
  }
  const inTheirPlace = after.packs.filter((pack) =>
    before.weights.some(({ path }) => path.startsWith(asFolder(pack.path))),
  );
  const arePacked = inTheirPlace.length > 0 && bytesOf(inTheirPlace) >= bytesOf(before.weights) * LEAST_SHARE;
  return arePacked ? [] : before.weights;
}

/** Refuses to move a followed tag from a version with weights to one with none. */
export async function checkWeightsKept(
  db: Database,
  model: ModelRow,
  tag: string,
  tagged: VersionRow,
  after: VersionRow,
): Promise<void> {
  const followers = await endpointsMounting(db, model.accountId, { model: model.name, tag });
  const replaced = new Map(followers.slice(0, 1).map((follower) => [tagged.hash, follower]));
  // A follower that was rolled back serves another version than the tag's.
  for (const follower of followers.filter(({ isRolledBack }) => isRolledBack))
    for (const served of (await currentReleases(db, follower.id)).live?.models ?? [])
      if (served.model === model.name && served.tag === tag) replaced.set(served.version, follower);
  for (const [hash, follower] of replaced) {
    const before = await anyVersion(db, model, hash);
    const [dropped] = droppedWeights(await inventoryOf(db, before), await inventoryOf(db, after));
    if (!dropped) continue;
    const ref = `${model.name}:${tag}`;
    const message = `${ref} was not moved: the endpoint "${follower.name}" follows it, and the new version drops all the weights of ${shortVersion(hash)}, such as ${JSON.stringify(dropped.path)}.`;
    const hint = `To change some files and keep the rest: warmstart publish DIR ${ref} --from ${ref}. To serve it with no weights, pass --force.`;
    throw new WarmstartError("conflict", message, hint);
  }
}
