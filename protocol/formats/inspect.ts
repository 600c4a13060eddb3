import { inParallel } from "../batches.ts";
import { abridged, badSource } from "../errors.ts";
import type { Selection } from "../globs.ts";
import { selector } from "../globs.ts";
import { readGgufHeader } from "./gguf.ts";
import type { Header } from "./header.ts";
import { MAX_HEADER_BYTES } from "./header.ts";
import { readSafetensorsHeader } from "./safetensors.ts";
import { shardsInIndex } from "./shard-index.ts";

const LFS_POINTER = { start: "version https://git-lfs.github.com/spec/", leastBytes: 100 };
const HEADER_READERS: Record<string, (start: Buffer) => Header> = {
  ".safetensors": readSafetensorsHeader,
  ".gguf": readGgufHeader,
};
const FILES_AT_ONCE = 4;
const OVERRIDE = "To publish it as it is, pass --force.";

export interface Listed {
  path: string;
  size: number;
  /** Where it is, for messages. */
  location: string;
}

/** The files of a version, and a way to tell which paths the globs have left out. */
export interface Chosen<File> {
  files: File[];
  selection: Selection;
  /** The paths that the version has besides, from `--from`. Those files were inspected at their own publish. */
  inherited?: string[];
}

/** How the starts of files are read, and how much of that is cheap. */
export interface Starts<File> {
  read(file: File, length: number): Promise<Buffer>;
  firstBytes: number;
  mostPointerBytes: number;
}

/** Refuses the files that would make a worker fail to load the model, long after the publish had succeeded. */
export async function inspect<File extends Listed>(
  scan: Chosen<File>,
  starts: Starts<File>,
  onNote: (note: string) => void,
): Promise<void> {
  await inParallel(scan.files, FILES_AT_ONCE, async (file) => {
    const { location, path, size } = file;
    const read = (length: number): Promise<Buffer> => starts.read(file, Math.min(length, size));
    const mayBePointer = size >= LFS_POINTER.leastBytes && size <= starts.mostPointerBytes;
    if (mayBePointer && (await read(size)).toString().startsWith(LFS_POINTER.start)) {
      throw badSource(
        `${location} is a Git LFS pointer, not the file that it stands for.`,
        `Run \`git lfs pull\` in the clone. ${OVERRIDE}`,
      );
    }
    const readHeader = HEADER_READERS[path.slice(path.lastIndexOf(".")).toLowerCase()];
    const flaw = readHeader && (await flawInWeights(size, read, starts.firstBytes, readHeader));
    if (flaw) throw badSource(`${location} is damaged: ${flaw}.`, `Download or save it again. ${OVERRIDE}`);
    if (/\.index(\.\w+)?\.json$/.test(path) && size <= MAX_HEADER_BYTES)
      checkIndex(file, (await read(size)).toString(), scan, onNote);
  });
}

async function flawInWeights(
  size: number,
  read: (length: number) => Promise<Buffer>,
  firstBytes: number,
  readHeader: (start: Buffer) => Header,
): Promise<string | undefined> {
  for (let length = firstBytes; ; ) {
    const start = await read(length);
    const header = readHeader(start);
    if ("flaw" in header) return header.flaw;
    if ("fileBytes" in header) {
      if (size < header.fileBytes)
        return `it is cut short, at ${size} of the ${header.fileBytes} bytes that its header promises`;
      return header.isExact && size > header.fileBytes
        ? `it has ${size - header.fileBytes} bytes after its last tensor`
        : undefined;
    }
    if (header.needsBytes > size || start.length < length) return `it is cut short inside its header, at ${size} bytes`;
    length = Math.max(header.needsBytes, Math.min(length * 4, MAX_HEADER_BYTES));
  }
}

function shardsNamedBy({ location, path }: Listed, text: string): string[] {
  const shards = shardsInIndex(text);
  if (shards) return shards.map((shard) => path.slice(0, path.lastIndexOf("/") + 1) + shard);
  // Other kinds of file have such names too.
  if (!/\.(safetensors|bin)\.index\b/.test(path)) return [];
  throw badSource(`${location} is damaged: it is not JSON.`, `Download or save it again. ${OVERRIDE}`);
}

function checkIndex(
  index: Listed,
  text: string,
  { files, selection, inherited = [] }: Chosen<Listed>,
  onNote: (note: string) => void,
): void {
  const shards = shardsNamedBy(index, text);
  const present = new Set([...inherited, ...files.map(({ path }) => path)]);
  const missing = shards.find((shard) => !present.has(shard));
  if (missing === undefined) return;
  const isSelected = selector(selection);
  const isDeselected = (shard: string): boolean => !isSelected(shard);
  // Leaving out a whole set of weights is a choice. Leaving out part of one is a mistake.
  if (shards.every(isDeselected)) {
    onNote(`${index.path} is published without the shards that it names.`);
    return;
  }
  const why = isDeselected(missing) ? "which the globs leave out" : "which is missing";
  throw badSource(`${index.location} names the shard ${abridged(missing)}, ${why}.`, OVERRIDE);
}

/** For a store, where every read is a request. */
export const REMOTE_STARTS = { firstBytes: 8, mostPointerBytes: 200 };
