import { readFile } from "node:fs/promises";
import { posix } from "node:path";
import { inParallel } from "../../protocol/batches.ts";
import { readGgufHeader } from "../../protocol/formats/gguf.ts";
import { type Header, MAX_HEADER_BYTES } from "../../protocol/formats/header.ts";
import { readSafetensorsHeader } from "../../protocol/formats/safetensors.ts";
import { foldersOf } from "../../protocol/paths.ts";
import { readAt, withFile } from "../file-sums.ts";
import { badSource, type Scan, type SourceFile } from "./scan.ts";

const LFS_POINTER = { start: "version https://git-lfs.github.com/spec/", leastBytes: 100, mostBytes: 1024 };
const HEADER_READERS: Record<string, (start: Buffer) => Header> = {
  ".safetensors": readSafetensorsHeader,
  ".gguf": readGgufHeader,
};
const FIRST_READ_BYTES = 256 * 1024;
const FILES_AT_ONCE = 4;
const OVERRIDE = "To publish it as it is, pass --force.";

/** Refuses the files that would make a worker fail to load the model, long after the publish had succeeded. */
export async function inspect(scan: Scan, onNote: (note: string) => void): Promise<void> {
  await inParallel(scan.files, FILES_AT_ONCE, async (file) => {
    await checkNotPointer(file);
    const readHeader = HEADER_READERS[posix.extname(file.path).toLowerCase()];
    const flaw = readHeader && (await flawInWeights(file, readHeader));
    if (flaw) throw badSource(`${file.location} is damaged: ${flaw}.`, `Download or save it again. ${OVERRIDE}`);
    if (/\.index(\.\w+)?\.json$/.test(file.path)) await checkIndex(file, scan, onNote);
  });
}

async function checkNotPointer({ location, size }: SourceFile): Promise<void> {
  if (size < LFS_POINTER.leastBytes || size > LFS_POINTER.mostBytes) return;
  if ((await readFile(location, "utf8")).startsWith(LFS_POINTER.start)) {
    throw badSource(
      `${location} is a Git LFS pointer, not the file that it stands for.`,
      `Run \`git lfs pull\` in the clone. ${OVERRIDE}`,
    );
  }
}

function flawInWeights(
  { location, size }: SourceFile,
  readHeader: (start: Buffer) => Header,
): Promise<string | undefined> {
  return withFile(location, async (file) => {
    for (let length = FIRST_READ_BYTES; ; ) {
      const start = await readAt(file, Buffer.allocUnsafe(Math.min(length, size)), 0);
      const header = readHeader(start);
      if ("flaw" in header) return header.flaw;
      if ("fileBytes" in header) {
        if (size < header.fileBytes)
          return `it is cut short, at ${size} of the ${header.fileBytes} bytes that its header promises`;
        return header.isExact && size > header.fileBytes
          ? `it has ${size - header.fileBytes} bytes after its last tensor`
          : undefined;
      }
      if (header.needsBytes > size || start.length < length)
        return `it is cut short inside its header, at ${size} bytes`;
      length = Math.max(header.needsBytes, Math.min(length * 4, MAX_HEADER_BYTES));
    }
  });
}

async function shardsNamedBy({ location, path, size }: SourceFile): Promise<string[]> {
  if (size > MAX_HEADER_BYTES) return [];
  try {
    const index = JSON.parse((await readFile(location, "utf8")).replace(/^\uFEFF/, "")) as {
      weight_map?: object;
    } | null;
    return [...new Set(Object.values(index?.weight_map ?? {}))].map((shard) =>
      posix.join(posix.dirname(path), String(shard)),
    );
  } catch (error) {
    // Other kinds of file have such names too.
    if (!/\.(safetensors|bin)\.index\b/.test(path) || !(error instanceof SyntaxError)) return [];
    throw badSource(`${location} is damaged: it is not JSON.`, `Download or save it again. ${OVERRIDE}`);
  }
}

async function checkIndex(
  index: SourceFile,
  { files, deselected }: Scan,
  onNote: (note: string) => void,
): Promise<void> {
  const shards = await shardsNamedBy(index);
  const present = new Set(files.map(({ path }) => path));
  const missing = shards.find((shard) => !present.has(shard));
  if (missing === undefined) return;
  const isDeselected = (shard: string): boolean =>
    [shard, ...foldersOf(shard)].some((path) => deselected.includes(path));
  // Leaving out a whole set of weights is a choice. Leaving out part of one is a mistake.
  if (shards.every(isDeselected)) return onNote(`${index.path} is published without the shards that it names.`);
  const why = isDeselected(missing) ? "which the globs leave out" : "which is missing";
  throw badSource(`${index.location} names the shard ${missing}, ${why}.`, OVERRIDE);
}
