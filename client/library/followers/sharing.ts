// A release's folder starts as hard links to the files of an earlier one, and an ordinary pull then updates it. That
// pull finds unchanged files, chunks and bases in its own folder. It only ever replaces files, so it cannot change the
// earlier one.

import { chmodSync, constants, mkdirSync, readlinkSync } from "node:fs";
import { copyFile, link } from "node:fs/promises";
import { dirname, join } from "node:path";
import { STATE_FOLDER } from "../../../protocol/paths.ts";
import { inSlices, statsAt } from "../local/disk.ts";
import { makeMarkedLink } from "../pull/folders.ts";
import { type PulledFile, readState, stampsAt, untouchedFiles, writeState } from "../pull/state.ts";

const WRITABLE = 0o222;

/** Fills the empty folder `to` with what pulls have put in `from`. */
export async function shareFiles(from: string, to: string, drafts: string): Promise<void> {
  const state = readState(from);
  mkdirSync(join(to, STATE_FOLDER), { recursive: true });
  if (state?.status !== "current") return;
  const untouched = new Set(untouchedFiles(from, state));
  for (const { path } of state.files.flatMap((file) => file.members ?? [file])) await share(from, to, path);
  // A file that was changed keeps its old stamp, so the pull judges it by its content.
  await inSlices(untouched, (file) => restamp(to, file));
  await writeState(to, drafts, { ...state, others: undefined });
}

async function share(from: string, to: string, path: string): Promise<void> {
  const [stats, source, target] = [statsAt(from, path), join(from, path), join(to, path)];
  if (!stats) return;
  mkdirSync(stats.isDirectory() ? target : dirname(target), { recursive: true });
  // As in a pull, its owner keeps all rights to a folder.
  if (stats.isDirectory()) return chmodSync(target, (Number(stats.mode) & 0o777) | 0o700);
  if (stats.isSymbolicLink()) return makeMarkedLink(readlinkSync(source), target);
  if (!stats.isFile()) return;
  // A write to a linked file would reach both folders. Some filesystems have no hard links at all.
  const copy = (): Promise<void> => copyFile(source, target, constants.COPYFILE_FICLONE);
  await (Number(stats.mode) & WRITABLE ? copy() : link(source, target).catch(copy));
}

/** Makes the files that a pull has written read-only, so that later releases can share them. */
export async function makeReadOnly(dir: string, drafts: string): Promise<void> {
  const state = readState(dir);
  const isWritable = ({ path }: { path: string }): boolean => {
    const stats = statsAt(dir, path);
    return Boolean(stats?.isFile() && Number(stats.mode) & WRITABLE);
  };
  const written = untouchedFiles(dir, state).filter((file) => (file.members ?? [file]).some(isWritable));
  if (!state || written.length === 0) return;
  await inSlices(written, (file) => {
    for (const { path } of (file.members ?? [file]).filter(isWritable))
      chmodSync(join(dir, path), Number(statsAt(dir, path)?.mode) & 0o555);
    restamp(dir, file);
  });
  await writeState(dir, drafts, state);
}

function restamp(dir: string, file: PulledFile): void {
  for (const [at, stamp] of stampsAt(dir, file).entries()) (file.members?.[at] ?? file).stamp = stamp;
}
