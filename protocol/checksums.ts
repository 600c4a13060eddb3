import { createHash } from "node:crypto";
import { range } from "./batches.ts";
import { comparePaths } from "./paths.ts";

/** Each block has a CRC32. It is the unit that a pull checks, retries and resumes. */
export const BLOCK_BYTES = 2 ** 20;
/** Each chunk has a SHA-256. It is the unit that the service checks and that versions share. */
export const CHUNK_BYTES = 8 * BLOCK_BYTES;
export const CRC_BYTES = 4;
export const SHA256_BYTES = 32;
/** S3's limit on the parts of one upload. */
export const MAX_PARTS = 10_000;

/** A `folder` is an empty one, and has the digest of the empty file. */
export const FILE_KINDS = ["file", "pack", "executable", "folder"] as const;
export type FileKind = (typeof FILE_KINDS)[number];

/** zlib's CRC32. `before` is the sum of the bytes that came earlier. */
export type Crc32 = (bytes: Uint8Array, before?: number) => number;

export interface ByteRange {
  offset: number;
  length: number;
}

export function blockCount(size: number): number {
  return Math.ceil(size / BLOCK_BYTES);
}

export function chunkCount(size: number): number {
  return Math.ceil(size / CHUNK_BYTES);
}

/** The smallest multiple of a chunk that fits a blob into one multipart upload. */
export function partSize(size: number): number {
  return Math.max(1, Math.ceil(chunkCount(size) / MAX_PARTS)) * CHUNK_BYTES;
}

export function partCount(size: number): number {
  return Math.ceil(size / partSize(size));
}

/** The bytes of the `index`th piece, from 0, when `size` bytes are cut into pieces of `unit`. */
export function pieceOf(size: number, unit: number, index: number): ByteRange {
  return { offset: index * unit, length: Math.min(unit, size - index * unit) };
}

/** The bytes of a part. Parts are numbered from 1, as in S3. */
export function partOf(size: number, part: number): ByteRange {
  return pieceOf(size, partSize(size), part - 1);
}

/** The blocks from `from` up to, and without, `to`. */
export interface Run {
  from: number;
  to: number;
}

/** Joins blocks, in ascending order, into as few runs as can be. */
export function runsOf(blocks: Iterable<number>): Run[] {
  const runs: Run[] = [];
  for (const block of blocks) {
    const last = runs.at(-1);
    if (last && last.to >= block) last.to = block + 1;
    else runs.push({ from: block, to: block + 1 });
  }
  return runs;
}

export function blocksOf({ offset, length }: ByteRange): number[] {
  return length === 0 ? [] : range(Math.floor(offset / BLOCK_BYTES), blockCount(offset + length));
}

/** The whole blocks that hold these ranges, which are in order and do not overlap. */
export function runsCovering(ranges: ByteRange[]): Run[] {
  return runsOf(ranges.flatMap(blocksOf));
}

export function bytesOfRun(size: number, { from, to }: Run): ByteRange {
  return { offset: from * BLOCK_BYTES, length: Math.min(to * BLOCK_BYTES, size) - from * BLOCK_BYTES };
}

/** A stretch of a file, and the CRC32 that it must have. */
export interface SummedRange extends ByteRange {
  crc: number;
}

/** A file's blocks, from the one that holds a byte to the last. */
export function* blocksFrom(size: number, blockSums: Buffer, byte: number): Generator<SummedRange> {
  for (let block = Math.floor(byte / BLOCK_BYTES); block < blockCount(size); block++)
    yield { ...pieceOf(size, BLOCK_BYTES, block), crc: blockSums.readUInt32BE(block * CRC_BYTES) };
}

/** Checks a block that is in one buffer. `BlockCheck` is for those that come in pieces. */
export function isRightBlock(blockSums: Buffer, block: number, bytes: Uint8Array, crc32: Crc32): boolean {
  return crc32(bytes) === blockSums.readUInt32BE(block * CRC_BYTES);
}

/** Checks a stream that starts with the first of `blocks`, in whatever pieces it comes. It keeps none of them. */
export class BlockCheck {
  /** The offset in the file up to which all blocks have passed. */
  passed: number;
  #block: SummedRange | undefined;
  #seen = 0;
  #crc = 0;

  constructor(
    private readonly blocks: Iterator<SummedRange>,
    private readonly crc32: Crc32,
  ) {
    this.#block = blocks.next().value;
    this.passed = this.#block?.offset ?? 0;
  }

  /** False if the piece ends a block that is wrong, or goes on past the last one. */
  update(piece: Uint8Array): boolean {
    for (let rest = piece; rest.length > 0; ) {
      if (!this.#block) return false;
      const slice = rest.subarray(0, this.#block.length - this.#seen);
      rest = rest.subarray(slice.length);
      this.#crc = this.crc32(slice, this.#crc);
      this.#seen += slice.length;
      if (this.#seen < this.#block.length) continue;
      if (this.#crc !== this.#block.crc) return false;
      this.passed += this.#seen;
      [this.#block, this.#seen, this.#crc] = [this.blocks.next().value, 0, 0];
    }
    return true;
  }
}

/** A blob's digest, from its size and the raw SHA-256 of each chunk. */
export function digestOf(size: number, chunkSums: Uint8Array): string {
  const prefix = Buffer.alloc(8);
  prefix.writeBigUInt64BE(BigInt(size));
  return createHash("sha256").update(prefix).update(chunkSums).digest("hex");
}

export function versionIdOf(files: readonly { path: string; kind: FileKind; digest: string }[]): string {
  const hash = createHash("sha256");
  for (const { path, kind, digest } of files.toSorted((a, b) => comparePaths(a.path, b.path))) {
    hash.update(`${path}\0${kind}\0${digest}\n`);
  }
  return hash.digest("hex").slice(0, 40);
}

export function sha256Hex(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}
