// Where files wait for their names. Those that go behind a junction wait on its disk, in a folder that the staging
// folder has a link to. So they too change hands with the lock, and are out of reach of a pull that has lost it.

import { randomUUID } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
} from "node:fs";
import { mkdir, readdir, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { sha256Hex } from "../../../protocol/checksums.ts";
import { ignoring, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { STAGING_PREFIX, STATE_FOLDER } from "../../../protocol/paths.ts";
import { statsAt } from "./state.ts";

const LINK_PREFIX = "behind.";
/** A container's own disk can vanish in mid-pull, and with it the only link to what was staged on a volume. */
const ABANDONED_AFTER_MS = 24 * 3600 * 1000;

/** Inside the lock's folder while a pull is at work, and beside the lock after one has failed. */
export function stagingFolder(parent: string): string {
  return join(parent, "staging");
}

function moveStaging(from: string, to: string): void {
  try {
    renameSync(stagingFolder(from), stagingFolder(to));
  } catch (error) {
    ignoring("ENOENT", "ENOTEMPTY", "EEXIST")(error);
  }
}

/** Makes this pull's staging folder, with whatever an earlier pull has left in it. */
export async function openStaging(dir: string, lockFolder: string): Promise<void> {
  moveStaging(join(dir, STATE_FOLDER), lockFolder);
  await mkdir(stagingFolder(lockFolder)).catch(ignoring("EEXIST"));
}

/** Keeps what a failed pull has fetched for the next. */
export function parkStaging(dir: string, lockFolder: string): void {
  moveStaging(lockFolder, join(dir, STATE_FOLDER));
}

/** The folder from which files can be renamed to behind `junction`. It is made if need be. */
export function stagingFor(dir: string, lockFolder: string, junction: string): string {
  if (junction === "") return stagingFolder(lockFolder);
  const disk = realpathSync.native(join(dir, junction));
  const link = join(stagingFolder(lockFolder), LINK_PREFIX + sha256Hex(disk).slice(0, 16));
  if (existsSync(link)) return link;
  // Named at random, since other workers' folders may have links to the same place.
  const folder = join(disk, STAGING_PREFIX + randomUUID());
  rmSync(link, { force: true });
  symlinkSync(folder, link);
  try {
    mkdirSync(folder);
  } catch (error) {
    throw new WarmstartError("invalid", `Cannot write to the folder ${join(dir, junction)}: ${messageOf(error)}`);
  }
  removeAbandoned(disk);
  return link;
}

function removeAbandoned(disk: string): void {
  for (const name of readdirSync(disk).filter((each) => each.startsWith(STAGING_PREFIX))) {
    const folder = join(disk, name);
    const isOld = (entry: string): boolean => Date.now() - Number(statsAt(folder, entry)?.mtimeMs) > ABANDONED_AFTER_MS;
    try {
      if ([".", ...readdirSync(folder)].every(isOld)) rmSync(folder, { recursive: true });
    } catch {
      // It is another user's, or another pull has just removed it.
    }
  }
}

/** The staging folder, and its links to those behind junctions. */
export async function stagingFolders(lockFolder: string): Promise<string[]> {
  const top = stagingFolder(lockFolder);
  const links = (await readdir(top)).filter((name) => name.startsWith(LINK_PREFIX)).map((name) => join(top, name));
  return [top, ...links.filter((link) => existsSync(link) && basename(readlinkSync(link)).startsWith(STAGING_PREFIX))];
}

/** Removes all that is staged but the files at `kept`. */
export async function pruneStaging(lockFolder: string, kept: string[]): Promise<void> {
  const staying = new Set([...kept, ...kept.map((location) => dirname(location))]);
  const [top = "", ...links] = await stagingFolders(lockFolder);
  for (const link of links.filter((each) => !staying.has(each))) await rm(readlinkSync(link), { recursive: true });
  for (const folder of [top, ...links.filter((each) => staying.has(each))])
    for (const name of await readdir(folder))
      if (!staying.has(join(folder, name))) await rm(join(folder, name), { recursive: true, force: true });
}
