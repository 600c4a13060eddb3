// A pack is a folder stored as one tar, which a publish writes and a pull takes apart.

import { closeSync, fchmodSync, fstatSync, openSync, readSync, writeFileSync } from "node:fs";
import { mkdir, stat } from "node:fs/promises";
import { Header, type HeaderData } from "tar/header";
import { Pax } from "tar/pax";
import { badSource, tryOrUndefined, WarmstartError } from "../../protocol/errors.ts";
import { MAX_LINK_BYTES, MAX_PACK_ENTRIES } from "../../protocol/limits.ts";
import { addWithFolders, asFolder, checkPath, comparePaths } from "../../protocol/paths.ts";
import { counted } from "../../protocol/quantities.ts";
import { inSlices, stampOf, withFile } from "./local/disk.ts";
import { changed, type Pack, type PackEntry, type SourceFile } from "./local/scan.ts";
import { makeMarkedLink } from "./pull/folders.ts";

const TAR_BLOCK = 512;
const NAME_BYTES = 100;
/** Files and tars are read and written this much at a time. */
const PIECE_BYTES = 2 ** 20;

export function padded(size: number): number {
  return Math.ceil(size / TAR_BLOCK) * TAR_BLOCK;
}

/**
 * Nothing of the machine goes in, such as times and owners, so the same files always make the same bytes.
 * python/warmstart/writing/packs.py writes the same ones.
 */
export function headersOf({ location, type, mode, size, target }: PackEntry, path: string): Buffer {
  const name = type === "Directory" ? `${path}/` : path;
  const fields: HeaderData = { path: name, linkpath: target, size };
  if (`${path}${target}`.includes("\n"))
    throw badSource(`${location} cannot be packed: it has a line break in its name.`, "Rename it, or --exclude it.");
  const block = Buffer.alloc(TAR_BLOCK);
  const needsPax = new Header({ ...fields, type, mode, uid: 0, gid: 0, mtime: new Date(0) }).encode(block);
  // A name at the top that fills its field gets the prefix ".", which no path may have.
  const isPrefixed = !path.includes("/") && name.length >= NAME_BYTES;
  return needsPax || isPrefixed ? Buffer.concat([new Pax(fields).encode(), block]) : block;
}

function* bytesOf(entry: PackEntry): Generator<Buffer> {
  const file = openSync(entry.location, "r");
  try {
    for (let done = 0; done < entry.size; done += PIECE_BYTES) {
      const length = Math.min(PIECE_BYTES, entry.size - done);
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
  await withFile(location, ({ fd }) => inSlices(tarOf(pack), (piece) => writeFileSync(fd, piece)), "wx");
  const stats = await stat(location, { bigint: true });
  return { path: pack.path, kind: "pack", location, size: Number(stats.size), stamp: stampOf(stats) };
}

/** A file or a link that waits for its real name or, with a path that ends in a slash and no location, a folder. */
export interface Unpacked {
  path: string;
  location?: string;
  /** Left out, the mode is not touched. */
  mode?: number;
}

/** Far more than a path and a link's target take. */
const MOST_PAX_BYTES = 64 * 1024;

/** Reads a file from start to end, in few calls. */
class SequentialReader {
  readonly #buffer = Buffer.allocUnsafeSlow(PIECE_BYTES);
  #unread = this.#buffer.subarray(0, 0);
  #position = 0;

  constructor(private readonly file: number) {}

  /** The next bytes, valid until the next call. Fewer than `length` only at the file's end. */
  take(length: number): Buffer {
    if (this.#unread.length < length) {
      this.#unread = this.#buffer.subarray(0, readSync(this.file, this.#buffer, 0, PIECE_BYTES, this.#position));
    }
    const taken = this.#unread.subarray(0, length);
    this.#unread = this.#unread.subarray(length);
    this.#position += taken.length;
    return taken;
  }
}

/**
 * Takes a pack apart into a folder, where each member is named by a number. So whatever its paths and links say,
 * nothing is written through a link or outside that folder. The tar is not compressed, and cannot expand.
 */
export async function unpack(pack: { file: { path: string }; location: string }, folder: string): Promise<Unpacked[]> {
  const members: Unpacked[] = [];
  await withFile(pack.location, async ({ fd }) => {
    await mkdir(folder);
    const steps = extract(new SequentialReader(fd), pack.file.path, folder);
    await inSlices(steps, (member) => member && members.push(member));
  });
  return members;
}

/** Yields after each piece, so that a large member does not hold up the event loop. */
function* writeMember(
  location: string,
  size: number,
  mode: number,
  take: (length: number) => Buffer,
): Generator<undefined> {
  const file = openSync(location, "wx");
  try {
    for (let done = 0; done < size; done += PIECE_BYTES) {
      writeFileSync(file, take(Math.min(PIECE_BYTES, size - done)));
      yield;
    }
    fchmodSync(file, mode & 0o777);
  } finally {
    closeSync(file);
  }
}

/** Yields each member once it is written and, in between, nothing. */
function* extract(tar: SequentialReader, place: string, folder: string): Generator<Unpacked | undefined> {
  const refuse = (flaw: string): WarmstartError =>
    new WarmstartError("invalid", `The pack ${JSON.stringify(place)} cannot be unpacked: ${flaw}.`);
  const take = (length: number): Buffer => {
    const bytes = tar.take(padded(length));
    if (bytes.length < padded(length)) throw refuse("it is cut short");
    return bytes.subarray(0, length);
  };
  const paths = new Set<string>();
  let pax: Pax | undefined;
  for (let count = 0; ; ) {
    const block = take(TAR_BLOCK);
    const header = tryOrUndefined(() => new Header(block));
    if (header?.nullBlock) return;
    if (!header?.cksumValid) throw refuse("it is not a tar");
    const { type, mode = 0 } = header;
    const size = pax?.size ?? header.size ?? 0;
    if (!Number.isSafeInteger(size) || size < 0) throw refuse("a member has no size");
    if (type === "ExtendedHeader" && !pax && size <= MOST_PAX_BYTES) {
      pax = Pax.parse(take(size).toString());
      continue;
    }
    const name = (pax?.path ?? header.path ?? "").replace(/\/$/, "");
    const path = asFolder(place) + name;
    checkPath(path);
    // One deep path would otherwise make hundreds of folders for the price of one entry.
    addWithFolders(paths, name);
    if (Math.max(++count, paths.size) > MAX_PACK_ENTRIES)
      throw refuse(`it has more than ${counted(MAX_PACK_ENTRIES, "entry")}`);
    const location = `${folder}/${count}`;
    if (type === "Directory") yield { path: `${path}/`, mode };
    else if (type === "SymbolicLink") {
      const target = pax?.linkpath ?? header.linkpath ?? "";
      if (target === "" || target.includes("\0") || Buffer.byteLength(target) > MAX_LINK_BYTES)
        throw refuse(`the link ${JSON.stringify(name)} has no target that can be used`);
      makeMarkedLink(target, location);
      yield { path, location, mode };
    } else if (type === "File") {
      yield* writeMember(location, size, mode, take);
      yield { path, location, mode };
    } else throw refuse(`${JSON.stringify(name)} is neither a file, a folder nor a symbolic link`);
    pax = undefined;
  }
}
