// What goes into an import's manifest: chosen by name when the repo is listed, and by content once it is downloaded.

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
import { sum } from "../../../protocol/quantities.ts";
import { describeUnmatched } from "../../../protocol/suggest.ts";
import type { HubImport } from "../../../schema/uploads.ts";
import { STORE_CALLS_AT_ONCE } from "../../stores/store.ts";
import { volumeById } from "../accounts/volumes.ts";
import { activeCopies } from "../copies/copies.ts";
import { readCopy } from "../copies/objects.ts";
import { releaseBlobs } from "../copies/references.ts";
import type { Turn } from "../jobs/queue.ts";
import {
  isOpenImport,
  lockUpload,
  manifestOf,
  type OpenImport,
  removeFromManifest,
  updateOpenUpload,
} from "../uploads/lifecycle.ts";
import { checkPaths } from "../uploads/manifest.ts";
import { prepareRoom } from "../volumes/room.ts";
import { addHubFiles } from "./downloads.ts";
import { type HubFile, HubRepo } from "./hub.ts";

/** Pins the repo to a commit, makes its chosen files the manifest, and queues their downloads. */
export async function listRepo(
  { ctx, commit }: Turn<unknown>,
  upload: OpenImport,
  isInterrupted: () => boolean,
): Promise<void> {
  const repo = new HubRepo(ctx, upload);
  const pinned = await repo.pinCommit();
  const { files, ...leftOut } = chooseFiles(upload.hub, await repo.listFiles(pinned, isInterrupted));
  const size = sum(files, (file) => file.size);
  const verified = await prepareRoom(ctx, await volumeById(ctx.db, upload.homeId), size);
  await commit(async (tx) => {
    const open = await lockUpload(tx, upload.id);
    if (!isOpenImport(open)) return;
    let bytes = 0;
    for (const page of inPages(files, PAGE_FILES)) bytes += await addHubFiles(ctx, tx, open, page, verified);
    const labels = { "hf.repo": open.hub.repo, "hf.commit": pinned, ...open.target.labels };
    const changes = { target: { ...open.target, labels }, hub: { ...open.hub, ...leftOut, commit: pinned, bytes } };
    await updateOpenUpload(tx, open.id, changes);
  });
}

/** The files that the globs select, less clutter and credentials. */
function chooseFiles(hub: HubImport, all: HubFile[]): { files: HubFile[]; credentials: string[]; warnings: string[] } {
  const isSelected = selector(hub);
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
  return { files, credentials, warnings };
}

/** Leaves out private keys, which can have any name, and throws if the other files look damaged. */
export async function inspectDownloads({ ctx, commit }: Turn<unknown>, upload: OpenImport): Promise<void> {
  const { id, homeId, target, hub } = upload;
  const all = await manifestOf(ctx.db, id);
  const blobIds = new Map(all.map(({ path, blobId }) => [path, blobId]));
  const read = async ({ path }: { path: string }, length: number, offset = 0): Promise<Buffer> => {
    const pieces: Uint8Array[] = [];
    for (const placed of await activeCopies(ctx.db, homeId, [blobIds.get(path) ?? ""]))
      for await (const piece of readCopy(ctx, placed, { offset, length })) pieces.push(piece);
    return Buffer.concat(pieces);
  };
  const located = all.map((file) => ({
    ...file,
    location: `${file.isInherited ? target.base : `hf://${hub.repo}`}/${file.path}`,
  }));
  const downloaded = located.filter(({ isInherited }) => !isInherited);
  const keys = new Set<string>();
  await inParallel(downloaded, STORE_CALLS_AT_ONCE, async (file) => {
    if (isKeySuspect(file, hub) && isPrivateKey(await read(file, Math.min(file.size, KEY_HEADER_BYTES))))
      keys.add(file.path);
  });
  const files = downloaded.filter(({ path }) => !keys.has(path));
  const credentials = [...(hub.credentials ?? []), ...keys].sort(comparePaths);
  if (files.length === 0) throw onlyCredentials(`hf://${hub.repo}`, credentials[0] ?? "");
  const inherited = { files: located.filter(({ isInherited }) => isInherited), read };
  if (!target.force) await inspect({ files, selection: hub, inherited }, { ...REMOTE_STARTS, read }, () => {});
  await commit(async (tx) => {
    await updateOpenUpload(tx, id, { hub: { ...hub, credentials, isInspected: true } });
    await releaseBlobs(ctx, tx, await removeFromManifest(tx, id, [...keys]));
  });
}
