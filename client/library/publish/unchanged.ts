// Finds the bytes of a publish that the model's last version has too, wherever they lie in it.
//
// Tensors are paired by name, shape and dtype. Their bytes are compared by CRC32, in the blocks of the old files, whose
// sums the service has. A block that differs and holds several tensors is compared again, tensor by tensor.

import { groupBy, inPages, inParallel, range } from "../../../protocol/batches.ts";
import { BLOCK_BYTES } from "../../../protocol/checksums.ts";
import { tryOrUndefined } from "../../../protocol/errors.ts";
import { readSafetensorsHeader } from "../../../protocol/formats/safetensors.ts";
import { MAX_SMALL_BLOB_BYTES, MAX_SUMMED_RANGES } from "../../../protocol/limits.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { BaseFile, RangeSums } from "../../../protocol/wire/patches.ts";
import type { TensorPlace } from "../../../protocol/wire/plans.ts";
import { inSlices, readSmall } from "../local/disk.ts";
import { changed, type SummedFile } from "../local/scan.ts";
import { track } from "../observer.ts";
import type { Segment, Unchanged } from "../upload/patches.ts";
import type { Draft } from "./draft.ts";

/** A segment of a file here. */
type Piece = Segment & { file: SummedFile };
/** Pieces that lie end to end, both here and in one block of their base. */
type Run = [Piece, ...Piece[]];

const WEIGHTS = /\.(safetensors|gguf)$/i;
const GGUF = /\.gguf$/i;
const SHARD_NUMBER = /-\d+-of-\d+/;
/** An unrelated model costs only this many comparisons. Under that share of them, what is the same is some small norms. */
const SAMPLE = { runs: 32, leastShare: 0.01 };
/** Its multiples spread evenly and never fall in step with a model's layers. */
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;
/** Asking about a smaller tensor, and naming it, would cost much of what sending it does. */
const LEAST_PIECE_BYTES = 1024;
const REQUESTS_AT_ONCE = 4;

/** `missing` has the digests that the service lacks. */
export async function findUnchanged(draft: Draft, files: SummedFile[], missing: string[]): Promise<Unchanged> {
  const lacking = new Set(missing);
  const weights = files.filter(
    ({ path, size, digest }) => size > MAX_SMALL_BLOB_BYTES && WEIGHTS.test(path) && lacking.delete(digest),
  );
  if (weights.length === 0) return new Map();
  const pair = pairingWith(await draft.api.list<BaseFile>(`${draft.route}/bases`));
  const runs = weights.flatMap((file) => inRuns(pair(file).flatMap(cutAtBlocks), BLOCK_BYTES));

  const sample = sampleOf(runs);
  const sameInSample = await sameIn(draft, [...sample]);
  const isRelated = bytesIn(sameInSample) >= SAMPLE.leastShare * bytesIn([...sample].flat());
  const rest = isRelated ? runs.filter((run) => !sample.has(run)) : [];
  const same = [
    ...sameInSample,
    ...(await sameIn(draft, rest, track(draft.options, "comparing", bytesIn(rest.flat())))),
  ];

  const byDigest = groupBy(same, ({ file }) => file.digest);
  const segmentsOf = (pieces: Piece[]): Segment[] => inRuns(pieces.sort((a, b) => a.offset - b.offset)).map(joined);
  return new Map([...byDigest].map(([digest, pieces]) => [digest, segmentsOf(pieces)]));
}

/** Gives the function that says where a file's bytes would be in the bases, if they have not changed. */
function pairingWith(bases: BaseFile[]): (file: SummedFile) => Piece[] {
  // Of several tensors with one name, that of the same set of shards is the likeliest, and then that of the same folder.
  const keyOf = ({ name, dtype, shape }: TensorPlace): string => `${dtype} ${shape} ${name}`;
  const scopesOf = (path: string): string[] => [path.replace(SHARD_NUMBER, ""), path.replace(/[^/]*$/, "*"), ""];
  const places = new Map<string, Pick<Segment, "base" | "baseOffset">>();
  for (const { path, digest, tensors = [] } of bases)
    for (const scope of scopesOf(path))
      for (const tensor of tensors)
        places.set(`${scope}\0${keyOf(tensor)}`, { base: digest, baseOffset: tensor.offset });

  const ggufs = bases.filter(({ tensors }) => !tensors);

  return (file) => {
    const gguf = GGUF.test(file.path) && earlierGguf(file, ggufs);
    if (gguf) {
      // Its tensors are not indexed. They come last, so new metadata leaves them as far from the end as they were.
      const length = Math.min(file.size, gguf.size);
      return [{ file, offset: file.size - length, length, base: gguf.digest, baseOffset: gguf.size - length }];
    }
    const scopes = scopesOf(file.path);
    return tensorsOf(file).flatMap((tensor) => {
      const place = scopes.map((scope) => places.get(`${scope}\0${keyOf(tensor)}`)).find(Boolean);
      return place ? { file, offset: tensor.offset, length: tensor.length, ...place } : [];
    });
  };
}

/** The one at its path. A file that has been renamed is told by its size. */
function earlierGguf(file: SummedFile, ggufs: BaseFile[]): BaseFile | undefined {
  const distance = ({ path, size }: BaseFile): number => (path === file.path ? -1 : Math.abs(size - file.size));
  return ggufs.toSorted((a, b) => distance(a) - distance(b))[0];
}

/** In the order of their bytes. A file that is no sound safetensors has none. */
function tensorsOf(file: SummedFile): TensorPlace[] {
  let header = readSafetensorsHeader(Buffer.alloc(0));
  while ("needsBytes" in header && header.needsBytes <= file.size)
    header = readSafetensorsHeader(read(file, 0, Buffer.allocUnsafe(header.needsBytes)));
  return "fileBytes" in header && header.fileBytes <= file.size ? (header.tensors ?? []) : [];
}

function read(file: SummedFile, offset: number, buffer: Buffer): Buffer {
  const bytes = tryOrUndefined(() => readSmall(file.location, buffer, offset));
  if (bytes?.length !== buffer.length) throw changed(file);
  return bytes;
}

function cutAtBlocks(piece: Piece): Piece[] {
  const pieces: Piece[] = [];
  for (let done = 0; done < piece.length; ) {
    const baseOffset = piece.baseOffset + done;
    const length = Math.min(piece.length - done, BLOCK_BYTES - (baseOffset % BLOCK_BYTES));
    pieces.push({ ...piece, offset: piece.offset + done, baseOffset, length });
    done += length;
  }
  return pieces;
}

/** Groups the pieces of one file that lie end to end in their base too. No run crosses a multiple of `unit` there. */
function inRuns(pieces: Piece[], unit = Number.POSITIVE_INFINITY): Run[] {
  const runs: Run[] = [];
  let last: Piece | undefined;
  for (const piece of pieces) {
    const follows =
      last?.base === piece.base &&
      last.offset + last.length === piece.offset &&
      last.baseOffset + last.length === piece.baseOffset;
    if (follows && piece.baseOffset % unit !== 0) runs.at(-1)?.push(piece);
    else runs.push([piece]);
    last = piece;
  }
  return runs;
}

function bytesIn(pieces: Piece[]): number {
  return sum(pieces, ({ length }) => length);
}

function joined(run: Run): Piece {
  return { ...run[0], length: bytesIn(run) };
}

/** The runs that hold a few bytes which are spread over all. */
function sampleOf(runs: Run[]): Set<Run> {
  const total = sum(runs, bytesIn);
  const marks = range(1, SAMPLE.runs + 1).map((nth) => ((nth * GOLDEN_RATIO) % 1) * total);
  let end = 0;
  const holdsMark = (run: Run): boolean => {
    const start = end;
    end += bytesIn(run);
    return marks.some((mark) => start <= mark && mark < end);
  };
  return new Set(runs.filter(holdsMark));
}

/** The stretches of these runs that have the same CRC32 as their base. */
async function sameIn(draft: Draft, runs: Run[], advance?: (bytes: number) => void): Promise<Piece[]> {
  const wholes = new Map(runs.map((run) => [joined(run), run]));
  const same = await compare(draft, [...wholes.keys()], advance);
  const mixed = [...wholes].flatMap(([whole, run]) => (same.has(whole) || run.length === 1 ? [] : run));
  const worthAsking = mixed.filter(({ length }) => length >= LEAST_PIECE_BYTES);
  return [...same, ...(await compare(draft, worthAsking))];
}

async function compare(draft: Draft, pieces: Piece[], advance?: (bytes: number) => void): Promise<Set<Piece>> {
  const { api, route, options } = draft;
  const same = new Set<Piece>();
  const block = Buffer.allocUnsafeSlow(BLOCK_BYTES);
  await inParallel(inPages(pieces, MAX_SUMMED_RANGES), REQUESTS_AT_ONCE, async (page) => {
    const ranges = page.map(({ base, baseOffset, length }) => ({ base, baseOffset, length }));
    const { crc32 } = await api.call<RangeSums>("POST", `${route}/sums`, { body: { ranges }, signal: options.signal });
    await inSlices(page.entries(), ([at, piece]) => {
      if (fastCrc32(read(piece.file, piece.offset, block.subarray(0, piece.length))) === crc32[at]) same.add(piece);
      advance?.(piece.length);
    });
  });
  return same;
}
