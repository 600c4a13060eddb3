import { closeSync, fstatSync, openSync, readSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { Header, type HeaderData } from "tar/header";
import { Pax } from "tar/pax";
import { badSource } from "../../../protocol/errors.ts";
import { asFolder, comparePaths } from "../../../protocol/paths.ts";
import type { Pack, PackEntry, SourceFile } from "../local/scan.ts";
import { changed } from "../local/scan.ts";
import { inSlices } from "../local/slices.ts";
import { stampOf } from "../local/stamp.ts";

export const TAR_BLOCK = 512;
const WRITE_BYTES = 2 ** 20;

export function padded(size: number): number {
  return Math.ceil(size / TAR_BLOCK) * TAR_BLOCK;
}

/** Nothing of the machine goes in, such as times and owners, so the same files always make the same bytes. */
function headersOf({ location, type, mode, size, target }: PackEntry, path: string): Buffer {
  const fields: HeaderData = { path: type === "Directory" ? `${path}/` : path, linkpath: target, size };
  if (`${path}${target}`.includes("\n"))
    throw badSource(`${location} cannot be packed: it has a line break in its name.`, "Rename it, or --exclude it.");
  const block = Buffer.alloc(TAR_BLOCK);
  const needsPax = new Header({ ...fields, type, mode, uid: 0, gid: 0, mtime: new Date(0) }).encode(block);
  return needsPax ? Buffer.concat([new Pax(fields).encode(), block]) : block;
}

function* bytesOf(entry: PackEntry): Generator<Buffer> {
  const file = openSync(entry.location, "r");
  try {
    for (let done = 0; done < entry.size; done += WRITE_BYTES) {
      const length = Math.min(WRITE_BYTES, entry.size - done);
      const piece = Buffer.alloc(padded(length));
      if (readSync(file, piece, 0, length, done) < length) throw changed(entry);
      yield piece;
    }
    if (stampOf(fstatSync(file, { bigint: true })) !== entry.stamp) throw changed(entry);
  } finally {
    closeSync(file);
  }
}

function* tarOf({ path, entries }: Pack): Generator<Buffer> {
  for (const entry of entries.toSorted((a, b) => comparePaths(a.path, b.path))) {
    yield headersOf(entry, entry.path.slice(asFolder(path).length));
    if (entry.type === "File") yield* bytesOf(entry);
  }
  yield Buffer.alloc(2 * TAR_BLOCK);
}

/** Writes a folder as one tar, and gives that as a file to publish. */
export async function writePack(pack: Pack, location: string): Promise<SourceFile> {
  const file = await open(location, "wx");
  try {
    await inSlices(tarOf(pack), (piece) => writeFileSync(file.fd, piece));
    const stats = await file.stat({ bigint: true });
    return { path: pack.path, kind: "pack", location, size: Number(stats.size), stamp: stampOf(stats) };
  } finally {
    await file.close();
  }
}
