// What goes into an import's manifest: chosen by name when the repo is listed, and by content once it is downloaded.

import { eq } from "drizzle-orm";
import { inPages, inParallel } from "../../../protocol/batches.ts";
import { checkFileCount, checkFileSize } from "../../../protocol/bounds.ts";
import { badSource } from "../../../protocol/errors.ts";
import { inspect, REMOTE_STARTS } from "../../../protocol/formats/inspect.ts";
import { describeSelection, isNarrowed, selector } from "../../../protocol/globs.ts";
import {
  clutterAt,
  credentialFinder,
  describeLeftOut,
  isKeySuspect,
  isPrivateKey,
  KEY_HEADER_BYTES,
  onlyCredentials,
} from "../../../protocol/left-out.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { comparePaths, pathsOf } from "../../../protocol/paths.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import { type HubImport, uploads } from "../../../schema/uploads.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { activeCopies } from "../copies/copies.ts";
import { readCopy } from "../copies/objects.ts";
import { releaseBlobs } from "../copies/references.ts";
import type { Transaction } from "../database.ts";
import { isOpenImport, lockUpload, manifestOf, type OpenImport, removeFromManifest } from "../uploads/lifecycle.ts";
import { checkPaths } from "../uploads/manifest.ts";
import type { VerifiedBlobs } from "../volumes/evictable.ts";
import { addHubFiles } from "./downloads.ts";
import { type HubFile, HubRepo } from "./hub.ts";

interface RepoListing {
  commit: string;
  files: HubFile[];
  credentials: string[];
  warnings: string[];
}

/** Pins the repo to a commit, and chooses its files: those that the globs select, less clutter and credentials. */
export async function listRepo(ctx: Context, upload: OpenImport, isInterrupted: () => boolean): Promise<RepoListing> {
  const { hub } = upload;
  const repo = new HubRepo(ctx, upload);
  const commit = await repo.pinCommit();
  const isSelected = selector(hub);
  const all = await repo.listFiles(commit, isInterrupted);
  const paths = pathsOf(all);
  const credentialOf = credentialFinder(paths, hub);
  const clutter = [...new Set(paths.flatMap((path) => clutterAt(path) ?? []))];
  const warnings = [...describeUnmatched(hub.include, paths), ...describeLeftOut(clutter)];
  const selected = all.filter(({ path }) => isSelected(path) && clutterAt(path) === undefined);
  const credentials = [...new Set(selected.flatMap(({ path }) => credentialOf(path) ?? []))];
  const files = selected.filter(({ path }) => credentialOf(path) === undefined);
  const location = `hf://${hub.repo}`;
  if (files.length === 0) {
    if (credentials[0] !== undefined) throw onlyCredentials(location, credentials[0]);
    const which = isNarrowed(hub) ? ` that matches ${describeSelection(hub)}` : "";
    throw badSource(`${location} has no file${which}.`, warnings.join(" ") || undefined);
  }
  checkFileCount(files.length, location);
  checkPaths(files);
  for (const { path, size } of files) checkFileSize(size, `${location}/${path}`);
  return { commit, files, credentials, warnings };
}

/** Makes a listing the import's manifest, and queues its downloads. */
export async function addListing(
  ctx: Context,
  tx: Transaction,
  id: string,
  { files, ...listed }: RepoListing,
  verified: VerifiedBlobs,
): Promise<void> {
  const upload = await lockUpload(tx, id);
  if (!isOpenImport(upload)) return;
  let bytes = 0;
  for (const page of inPages(files, PAGE_FILES)) bytes += await addHubFiles(ctx, tx, upload, page, verified);
  const labels = { "hf.repo": upload.hub.repo, "hf.commit": listed.commit, ...upload.target.labels };
  const changes = { target: { ...upload.target, labels }, hub: { ...upload.hub, ...listed, bytes } };
  await tx.update(uploads).set(changes).where(eq(uploads.id, id));
}

/** Throws if the downloaded files look damaged. Gives the paths of those that are private keys, which can have any name. */
export async function inspectDownloads(ctx: Context, { id, homeId, target, hub }: OpenImport): Promise<string[]> {
  const all = await manifestOf(ctx.db, id);
  const blobIds = new Map(all.map(({ path, blobId }) => [path, blobId]));
  const read = async ({ path }: { path: string }, length: number, offset = 0): Promise<Buffer> => {
    const pieces: Uint8Array[] = [];
    for (const placed of await activeCopies(ctx.db, homeId, [blobIds.get(path) ?? ""]))
      for await (const piece of readCopy(ctx, placed, { offset, length })) pieces.push(piece);
    return Buffer.concat(pieces);
  };
  const located = (
    isInherited: boolean,
    root: string | undefined,
  ): { path: string; size: number; location: string }[] =>
    all
      .filter((file) => file.isInherited === isInherited)
      .map(({ path, size }) => ({ path, size, location: `${root}/${path}` }));
  const downloaded = located(false, `hf://${hub.repo}`);
  const keys = new Set<string>();
  await inParallel(downloaded, STORE_CALLS_AT_ONCE, async (file) => {
    if (isKeySuspect(file, hub) && isPrivateKey(await read(file, Math.min(file.size, KEY_HEADER_BYTES))))
      keys.add(file.path);
  });
  const files = downloaded.filter(({ path }) => !keys.has(path));
  if (files.length === 0) throw onlyCredentials(`hf://${hub.repo}`, credentialsWith(hub, [...keys])[0] ?? "");
  const inherited = { files: located(true, target.base), read };
  if (!target.force) await inspect({ files, selection: hub, inherited }, { ...REMOTE_STARTS, read }, () => {});
  return [...keys];
}

function credentialsWith({ credentials = [] }: HubImport, keys: string[]): string[] {
  return [...credentials, ...keys].sort(comparePaths);
}

/** Leaves out the private keys, after which the import may be committed. */
export async function markInspected(ctx: Context, tx: Transaction, id: string, keys: string[]): Promise<void> {
  const upload = await lockUpload(tx, id);
  if (!isOpenImport(upload)) return;
  const hub = { ...upload.hub, credentials: credentialsWith(upload.hub, keys), isInspected: true };
  await tx.update(uploads).set({ hub }).where(eq(uploads.id, id));
  await releaseBlobs(ctx, tx, await removeFromManifest(tx, id, keys));
}
