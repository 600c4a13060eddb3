import { inParallel } from "../batches.ts";
import { badSource, type WarmstartError } from "../errors.ts";
import type { Selection } from "../globs.ts";
import { MAX_HEADER_BYTES } from "../limits.ts";
import {
  crossCheck,
  FILES_AT_ONCE,
  isIndex,
  isSafetensors,
  type Member,
  OVERRIDE,
  type Shards,
} from "./cross-checks.ts";
import { readGgufHeader } from "./gguf.ts";
import { readSafetensorsHeader } from "./safetensors.ts";
import { tensorsByShard } from "./shards.ts";
import { flawInArchive, type Header, type ReadRange } from "./weight-files.ts";

const LFS_POINTER = { start: "version https://git-lfs.github.com/spec/", leastBytes: 100 };
const HEADER_READERS: Record<string, (start: Buffer) => Header> = {
  ".safetensors": readSafetensorsHeader,
  ".gguf": readGgufHeader,
};

export interface Listed {
  path: string;
  size: number;
  /** Where it is, for messages. */
  location: string;
}

/** The files of a version, and a way to tell which paths the globs have left out. */
interface Chosen<File> {
  files: File[];
  selection: Selection;
  inherited?: Inherited;
}

/** The files of `--from`. They were inspected at their own publish, and are read only to see that new ones fit them. */
export interface Inherited {
  files: Listed[];
  read(file: Listed, length: number): Promise<Buffer>;
}

/** The names of a safetensors file's tensors, or what an index says. */
export interface Summary {
  tensors?: string[];
  shards?: Shards;
}

interface Opened extends Member {
  firstBytes: number;
  read: ReadRange;
  /** The names of its tensors, once its header has been read. */
  tensors?: string[];
}

/** How to read files: `firstBytes` of a header at first, and up to `mostPointerBytes` to look for an LFS pointer. */
export interface Starts<File> {
  read(file: File, length: number, offset: number): Promise<Buffer>;
  firstBytes: number;
  mostPointerBytes: number;
}

/** Refuses the files that would make a worker fail to load the model, long after the publish had succeeded. */
export async function inspect<File extends Listed>(
  { files, selection, inherited }: Chosen<File>,
  starts: Starts<File>,
  onNote: (note: string) => void,
): Promise<void> {
  const version = new Map<string, Opened>();
  if (inherited)
    for (const file of inherited.files) version.set(file.path, open(file, { ...REMOTE_STARTS, ...inherited }, false));
  const added = files.map((file) => open(file, starts, true));
  for (const file of added) version.set(file.path, file);

  await inParallel(added, FILES_AT_ONCE, (file) => checkFile(file, starts.mostPointerBytes));
  await crossCheck(version, { tensorsOf, shardsOf }, selection, onNote);
}

/** Checks one file by itself, unless it is inherited, and gives what `crossCheck` may want to know of it. */
export async function summarise<File extends Listed>(
  file: File,
  starts: Starts<File>,
  isNew: boolean,
): Promise<Summary> {
  const opened = open(file, starts, isNew);
  if (isNew) await checkFile(opened, starts.mostPointerBytes);
  if (isIndex(file)) return { shards: await shardsOf(opened) };
  return isSafetensors(file) ? { tensors: [...(await tensorsOf(opened))] } : {};
}

function open<File extends Listed>(file: File, { read, firstBytes }: Starts<File>, isNew: boolean): Opened {
  const { path, size, location } = file;
  const readRange: ReadRange = (length, offset = 0) => read(file, Math.min(length, size - offset), offset);
  return { path, size, location, isNew, firstBytes, read: readRange };
}

function damaged({ location }: Listed, flaw: string): WarmstartError {
  return badSource(`${location} is damaged: ${flaw}.`, `Download or save it again. ${OVERRIDE}`);
}

async function checkFile(file: Opened, mostPointerBytes: number): Promise<void> {
  const { location, path, size, read } = file;
  const mayBePointer = size >= LFS_POINTER.leastBytes && size <= mostPointerBytes;
  if (mayBePointer && (await read(size)).toString().startsWith(LFS_POINTER.start)) {
    throw badSource(
      `${location} is a Git LFS pointer, not the file that it stands for.`,
      `Run \`git lfs pull\` in the clone. ${OVERRIDE}`,
    );
  }
  const readHeader = HEADER_READERS[path.slice(path.lastIndexOf(".")).toLowerCase()];
  const flaw = await (readHeader ? flawInWeights(file, readHeader) : flawInArchive(path, size, read));
  if (flaw) throw damaged(file, flaw);
}

/** Notes the names of the file's tensors on the way. */
async function flawInWeights(file: Opened, readHeader: (start: Buffer) => Header): Promise<string | undefined> {
  const { size, read, firstBytes } = file;
  for (let length = firstBytes; ; ) {
    const start = await read(length);
    const header = readHeader(start);
    if ("flaw" in header) return header.flaw;
    if ("fileBytes" in header) {
      file.tensors = header.tensors?.map(({ name }) => name);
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

async function shardsOf(index: Opened): Promise<Shards> {
  const { path, size, isNew, read } = index;
  const shards = tensorsByShard((await read(size)).toString());
  // Other kinds of file have such names too.
  if (!shards && isNew && /\.(safetensors|bin)\.index\b/.test(path)) throw damaged(index, "it is not JSON");
  return [...(shards ?? [])];
}

async function tensorsOf(shard: Opened): Promise<Set<string>> {
  if (!shard.tensors) await flawInWeights(shard, readSafetensorsHeader);
  return new Set(shard.tensors);
}

/** How much to read of files that are in a store, where every read is a request. */
export const REMOTE_STARTS = { firstBytes: 8, mostPointerBytes: 200 };
