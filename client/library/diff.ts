import { createHash } from "node:crypto";
import { BLOCK_BYTES, blocksOf, CRC_BYTES } from "../../protocol/checksums.ts";
import { ignoring } from "../../protocol/errors.ts";
import type { PlanFile } from "../../protocol/wire/plans.ts";
import type { Observer } from "./observer.ts";
import type { PlanService } from "./pull/plans.ts";
import { type PlacedTensor, readTensors, tensorsIn } from "./tensors.ts";

export interface Changes {
  added: string[];
  removed: string[];
  changed: string[];
  unchanged: number;
}

export interface ModelDiff {
  from: string;
  to: string;
  files: Changes;
  /** Of the safetensors files, by name. One that is in a folder has that before its name. */
  tensors: Changes;
}

/** One of the two versions, with its files by path and its tensors by key. */
interface Side {
  service: PlanService;
  release: string;
  files: Map<string, PlanFile>;
  tensors: Map<string, PlacedTensor>;
}

/** Says which files and tensors differ. Only the tensors that the sums leave in doubt are read. */
export async function diffModels(from: PlanService, to: PlanService, observer: Observer): Promise<ModelDiff> {
  const [before, after] = await Promise.all([sideOf(from), sideOf(to)]);
  const files = [...before.files.values(), ...after.files.values()];
  const sums = new Map(files.map(({ digest, crc32 }) => [digest, Buffer.from(crc32, "base64")]));
  const verdicts = new Map<string, boolean | undefined>();
  const doubtful: string[] = [];
  for (const [key, b] of after.tensors) {
    const a = before.tensors.get(key);
    if (a) verdicts.set(key, isSameBySums(a, b, sums));
    if (a && verdicts.get(key) === undefined) doubtful.push(b.name);
  }
  const [old, fresh] = [await hashesOf(doubtful, before, observer), await hashesOf(doubtful, after, observer)];
  return {
    from: before.release,
    to: after.release,
    files: compare(before.files, after.files, (_, a, b) => a.digest === b.digest && a.kind === b.kind),
    tensors: compare(before.tensors, after.tensors, (key) => verdicts.get(key) ?? old.get(key) === fresh.get(key)),
  };
}

async function sideOf(service: PlanService): Promise<Side> {
  const { release, files } = await service.resolve({ purpose: "list", folders: true });
  const plan = await service
    .resolve({ release, purpose: "list", tensors: {} })
    .catch(ignoring("not_found", "conflict"));
  const tensors = new Map(plan && tensorsIn(plan).map((tensor) => [keyOf(tensor.file.path, tensor.name), tensor]));
  return { service, release, files: new Map(files.map((file) => [file.path, file])), tensors };
}

function keyOf(path: string, name: string): string {
  return path.slice(0, path.lastIndexOf("/") + 1) + name;
}

/** Nothing if the blocks' sums cannot tell: a block that a tensor shares with its neighbour may differ in either. */
function isSameBySums(a: PlacedTensor, b: PlacedTensor, sums: Map<string, Buffer>): boolean | undefined {
  if (a.dtype !== b.dtype || String(a.shape) !== String(b.shape)) return false;
  if (a.offset % BLOCK_BYTES !== b.offset % BLOCK_BYTES) return undefined;
  const shift = (b.offset - a.offset) / BLOCK_BYTES;
  const sumAt = ({ file }: PlacedTensor, block: number): number | undefined =>
    sums.get(file.digest)?.readUInt32BE(block * CRC_BYTES);
  const differing = blocksOf(a).filter((block) => sumAt(a, block) !== sumAt(b, block + shift));
  if (differing.length === 0) return true;
  const isUnshared = (block: number): boolean =>
    block * BLOCK_BYTES >= a.offset && (block + 1) * BLOCK_BYTES <= a.offset + a.length;
  return differing.some(isUnshared) ? false : undefined;
}

async function hashesOf(names: string[], { service, release }: Side, observer: Observer): Promise<Map<string, string>> {
  const hashes = new Map<string, string>();
  if (names.length === 0) return hashes;
  for await (const { path, name, data } of readTensors(service, { ...observer, onNote: undefined, release, names }))
    hashes.set(keyOf(path, name), createHash("sha256").update(data).digest("hex"));
  return hashes;
}

function compare<T>(
  before: Map<string, T>,
  after: Map<string, T>,
  isSame: (key: string, a: T, b: T) => boolean,
): Changes {
  const both = [...after.keys()].filter((key) => before.has(key));
  const changed = both.filter((key) => !isSame(key, before.get(key) as T, after.get(key) as T));
  const added = [...after.keys()].filter((key) => !before.has(key));
  const removed = [...before.keys()].filter((key) => !after.has(key));
  return { added, removed, changed, unchanged: both.length - changed.length };
}
