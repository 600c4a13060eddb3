// A cache is shared by whoever may write to its top folder. They can add and remove each other's files, and cannot
// write to them. So a file's owner says who chose its bytes.

import type { Stats } from "node:fs";
import { chmod, chown, lstat, mkdir } from "node:fs/promises";
import { ignoring } from "../../../protocol/errors.ts";
import { sleep } from "../../../protocol/waiting.ts";

const [SETGID, STICKY] = [0o2000, 0o1000];
/** Another user may have made a folder this moment, and be about to open it up. */
const PATIENCE = { tries: 20, pauseMs: 25 };

/** The mode of the folders in a cache whose top folder has this one. Nothing if it is private. */
export function sharedMode({ mode }: Stats): number | undefined {
  if (mode & 0o002) return 0o777;
  return mode & 0o020 ? SETGID | 0o770 : undefined;
}

/** Makes a folder that all the cache's users can change, whatever the umask, or opens up an earlier one. */
export async function makeFolder(folder: string, top: Stats): Promise<void> {
  await mkdir(folder).catch(ignoring("EEXIST"));
  const mode = sharedMode(top);
  for (let tries = 0; mode && tries < PATIENCE.tries; tries++) {
    const stats = await lstat(folder);
    if (!stats.isDirectory() || (stats.mode & (mode | STICKY)) === mode) return;
    if (mode & SETGID) await chown(folder, -1, top.gid).catch(ignoring("EPERM", "EROFS"));
    // Never sticky, or one user could not evict another's blob or take over a dead one's lock.
    const isDone = await chmod(folder, (stats.mode & 0o2777) | mode).then(() => true, ignoring("EPERM", "EROFS"));
    if (isDone || Date.now() - stats.ctimeMs > 1000) return;
    await sleep(PATIENCE.pauseMs);
  }
}
