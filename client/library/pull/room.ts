import { groupBy } from "../../../protocol/batches.ts";
import { codeOf, WarmstartError } from "../../../protocol/errors.ts";
import { formatSize, totalSize } from "../../../protocol/quantities.ts";
import { freeBytesUnder, isOutOfSpace, statsAt } from "../local/disk.ts";

/** Bytes that are to be written under a folder. */
export type Need = { folder: string; size: number };

/** Runs `write` if each disk has room for what it needs. Running out of room, before or during it, is a `disk_full`. */
export async function withRoom(needs: Need[], write: () => Promise<void>): Promise<void> {
  const byFolder = [...groupBy(needs, ({ folder }) => folder).values()].map(combined);
  const byDisk = [...groupBy(byFolder, ({ folder }) => statsAt(folder, ".")?.dev).values()].map(combined);
  for (const { folder, size } of byDisk) {
    const free = await freeBytesUnder(folder);
    if (size > free) throw diskFull(folder, size, `has ${formatSize(free, Math.floor)} free`);
  }
  await write().catch((error: unknown) => {
    if (!isOutOfSpace(error)) throw error;
    const where = byDisk.map(({ folder }) => folder).join(" or ");
    throw diskFull(where, totalSize(byDisk), `ran out of room (${codeOf(error)})`);
  });
}

/** Needs that are on one disk, as one. */
function combined(needs: Need[]): Need {
  return { folder: needs.at(-1)?.folder ?? "", size: totalSize(needs) };
}

function diskFull(dir: string, bytes: number, state: string): WarmstartError {
  return new WarmstartError(
    "disk_full",
    `The pull needs ${formatSize(bytes, Math.ceil)} (${bytes} bytes) of space, and the disk under ${dir} ${state}.`,
    "Make room, or pull less with --include. An update keeps the old files until the new ones are whole.",
  );
}
