// All of an account's models as one tree of paths, `NAME/TAG-or-VERSION/path`.

import { type SQL, sql } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { comparePaths } from "../../../protocol/paths.ts";
import { sleep } from "../../../protocol/waiting.ts";
import type { VolumeFile } from "../../../protocol/wire/files.ts";
import { type Listing, pathOfEntry } from "../../stores/objects.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { streamContent } from "../copies/streaming.ts";
import { type Database, isoOf, only, rows, toPage } from "../database.ts";
import { type EntryPage, folderIn } from "../files/listing.ts";
import type { ReadableFile } from "../files/reading.ts";
import { type ModelPath, modelStarting, revisionsOf } from "../models/visibility.ts";
import { orStandby } from "../outage.ts";
import { standbyEndpoint } from "../standby/reading.ts";
import { StandbyFiles } from "./standby-files.ts";
import { filesInVersion, listVersion, type OpenVersion, openVersion, routeFile } from "./version-files.ts";

/** The folder `NAME/REVISION/` that holds one version's files. */
type Root = { root: string; model: string; revision: string };

/** The roots that a listing reaches, in order. */
function rootsFor(ctx: Context, caller: Caller, prefix: string): Promise<Root[]> {
  return orStandby(
    ctx,
    async () => rootsIn(ctx, caller, prefix, await modelStarting(ctx, caller, prefix.split("/"))),
    async (away) => {
      // The prefix names no model that the standby has, but it may be the start of such a name.
      const roots = await rootsIn(ctx, caller, prefix);
      if (roots.length === 0) throw away;
      return roots;
    },
  );
}

async function rootsIn(ctx: Context, caller: Caller, prefix: string, named?: ModelPath): Promise<Root[]> {
  const { model, rest = [] } = named ?? {};
  const [revision = "", below] = rest;
  if (model !== undefined && below !== undefined) return [{ root: `${model}/${revision}/`, model, revision }];
  return (await revisionsOf(ctx, caller, model ?? "", prefix))
    .map(({ model, name }) => ({ root: `${model}/${name}/`, model, revision: name }))
    .filter(({ root }) => root.startsWith(prefix))
    .sort((a, b) => comparePaths(a.root, b.root));
}

export async function listModelTree(ctx: Context, caller: Caller, listing: Listing): Promise<EntryPage> {
  const { prefix, delimiter, limit } = listing;
  const after = listing.cursor || listing.after || "";
  const found: (VolumeFile | string)[] = [];
  for (const { root, model, revision } of await rootsFor(ctx, caller, prefix)) {
    if (found.length > limit) break;
    const folder = folderIn(listing, root);
    const isResumed = after.startsWith(root);
    if (comparePaths(root, after) < 0 && !isResumed) continue;
    if (folder !== undefined) {
      if (folder !== after && folder !== found.at(-1)) found.push(folder);
      continue;
    }
    const version = await openWithTimes(ctx, caller, model, revision);
    if (!version) continue;
    const inside = { prefix: prefix.slice(root.length), after: isResumed ? after.slice(root.length) : "" };
    const { items } = await listVersion(ctx.db, version, { ...inside, delimiter, limit: limit + 1 - found.length });
    found.push(
      ...items.map((entry) => (typeof entry === "string" ? root + entry : { ...entry, path: root + entry.path })),
    );
  }
  return toPage(found, listing, pathOfEntry);
}

/** The file at a path of the tree, from the sources that a reader in the region would be given. */
export async function readableInTree(
  ctx: Context,
  caller: Caller,
  path: string,
  region: string | undefined,
): Promise<(ReadableFile & { isByTag: boolean }) | undefined> {
  const { model, rest: [revision = "", ...inside] = [] } = (await modelStarting(ctx, caller, path.split("/"))) ?? {};
  const version = model === undefined ? undefined : await openWithTimes(ctx, caller, model, revision);
  const [file] = version ? await filesInVersion(ctx.db, version, [inside.join("/")]) : [];
  if (!version || !file) return undefined;
  return {
    file,
    isByTag: version.isByTag,
    // A client reads a file in many ranges, and the first stands for them all.
    open: async (range) =>
      streamContent(ctx, await routeFile(ctx, version, file.path, region, range.offset === 0), range),
  };
}

// Under a tag, a file has the time of the switch that last changed it, as if it had been overwritten in a bucket.
// The triggers in `migrations/0003_upgrade.sql` keep those times.

/** A tag that switches while it is being opened is opened again. */
const MOST_TRIES = 4;
/** A switch's time is less than this far ahead, unless the database's clock has been set back. */
const SECOND_MS = 1000;

interface TagFolder {
  id: string;
  version: string | null;
  since: string;
  switchedAt: string;
  msUntilSwitch: number;
}

/** The folder of the caller's endpoint, then the one for all keys, which workers read if their own shows no version. */
function foldersOf(db: Database, { accountId, endpointId }: Caller, model: string, tag: string): Promise<TagFolder[]> {
  return rows<TagFolder>(
    db,
    sql`
      select f.id, version, ${isoOf(sql`since`)} as since, ${isoOf(sql`switched_at`)} as "switchedAt",
        (extract(epoch from switched_at - clock_timestamp()) * 1000)::float8 as "msUntilSwitch"
      from models m join tag_folders f on f.model_id = m.id and f.tag = ${tag}
        and coalesce(endpoint_id, model_id) = any(array[m.id, ${endpointId ?? null}::uuid])
      where m.account_id = ${accountId} and m.name = ${model}
      order by endpoint_id nulls last`,
  );
}

/** The time of the file `f.path`. It is capped, so that a switch which has come meanwhile lends no time to older bytes. */
function fileTimeIn({ id, since, switchedAt }: TagFolder, notBefore: string = since): SQL {
  const changedAt = sql`(select modified_at from tag_file_times t where folder_id = ${id} and t.path = f.path)`;
  return sql`greatest(least(coalesce(${changedAt}, ${since}::timestamptz), ${switchedAt}::timestamptz), ${notBefore}::timestamptz)`;
}

/**
 * As `openVersion`, with a tag's own times. A switch's time is rounded up to a second, and this waits until that has
 * come. So no time is in the future, and two contents that a reader can see never have the same one.
 */
async function openWithTimes(
  ctx: Context,
  caller: Caller,
  model: string,
  revision: string,
): Promise<OpenVersion | undefined> {
  for (let tries = 1; tries <= MOST_TRIES; tries++) {
    const version = await openVersion(ctx, caller, model, revision, { hasMarkers: true });
    if (!version?.isByTag) return version;
    if (version.target.files instanceof StandbyFiles) {
      // The standby has no file's own time. The endpoint's last switch is no earlier than any of them.
      const { switchedAt } = await standbyEndpoint(ctx, caller, caller.endpoint ?? "");
      return { ...version, modifiedAt: new Date(switchedAt ?? version.createdAt) };
    }
    const [first, plain] = await foldersOf(ctx.db, caller, only(version.target.models).model, revision);
    const folder = first?.version === null ? plain : first;
    if (!first || folder?.version !== version.target.release) continue;
    const waitMs = Math.max(first.msUntilSwitch, folder.msUntilSwitch);
    if (waitMs <= 0 || waitMs > SECOND_MS || tries === MOST_TRIES)
      return { ...version, modifiedAt: fileTimeIn(folder, folder === first ? undefined : first.switchedAt) };
    await sleep(Math.ceil(waitMs) + 1);
  }
  throw new WarmstartError("unavailable", `${model}:${revision} keeps moving.`, "Try again shortly.");
}

/** For a database that has missed some switches: clients may hold any file with a later time than it knows. */
export async function resetTagTimes(db: Database, accountId: string): Promise<void> {
  await db.execute(sql`
    with reset as (
      update tag_folders set since = next_second(), switched_at = next_second()
      where model_id in (select id from models where account_id = ${accountId}) returning id)
    delete from tag_file_times where folder_id in (select id from reset)`);
}
