import { createHash } from "node:crypto";
import { BLOCK_BYTES, blocksOf, CRC_BYTES } from "../../protocol/checksums.ts";
import { ignoring } from "../../protocol/errors.ts";
import type { PlanFile, TensorPlace } from "../../protocol/wire/plans.ts";
import type { Observer } from "./observer.ts";
import type { PlanService } from "./pull/plans.ts";
import { readTensors } from "./tensors.ts";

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

type Placed = TensorPlace & { file: PlanFile };

function compare<T>(
  before: Map<string, T>,
  after: Map<string, T>,
  isSame: (key: string, a: T, b: T) => boolean,
): Changes {
  const both = [...after].flatMap(([key, b]) =>
    before.has(key) ? [{ key, isSame: isSame(key, before.get(key) as T, b) }] : [],
  );
  return {
    added: [...after.keys()].filter((key) => !before.has(key)),
    removed: [...before.keys()].filter((key) => !after.has(key)),
    changed: both.flatMap(({ key, isSame }) => (isSame ? [] : [key])),
    unchanged: both.filter(({ isSame }) => isSame).length,
  };
}

function keyOf(path: string, name: string): string {
  return path.slice(0, path.lastIndexOf("/") + 1) + name;
}

/** Whether two tensors are the same, if their blocks' sums can tell. A block that a tensor shares may differ for another's sake. */
function verdictOn(a: Placed, b: Placed, sumsOf: (file: PlanFile) => Buffer): boolean | undefined {
  if (a.dtype !== b.dtype || String(a.shape) !== String(b.shape)) return false;
  if (a.offset % BLOCK_BYTES !== b.offset % BLOCK_BYTES) return undefined;
  const shift = (b.offset - a.offset) / BLOCK_BYTES;
  const sumAt = ({ file }: Placed, block: number): number => sumsOf(file).readUInt32BE(block * CRC_BYTES);
  const differing = blocksOf(a).filter((block) => sumAt(a, block) !== sumAt(b, block + shift));
  if (differing.length === 0) return true;
  return differing.some((block) => block * BLOCK_BYTES >= a.offset && (block + 1) * BLOCK_BYTES <= a.offset + a.length)
    ? false
    : undefined;
}

/** Says which files and tensors differ. Only the tensors that the sums leave in doubt are read. */
export async function diffModels(
  serviceFor: (model: string) => PlanService,
  refs: [string, string],
  observer: Observer,
): Promise<ModelDiff> {
  const [before, after] = await Promise.all([sideOf(serviceFor(refs[0])), sideOf(serviceFor(refs[1]))]);
  const sums = new Map(
    [...before.files, ...after.files].map(([, { digest, crc32 }]) => [digest, Buffer.from(crc32, "base64")]),
  );
  const verdicts = new Map<string, boolean | undefined>();
  for (const [key, b] of after.tensors) {
    const a = before.tensors.get(key);
    if (a)
      verdicts.set(
        key,
        verdictOn(a, b, ({ digest }) => sums.get(digest) as Buffer),
      );
  }
  const names = [...verdicts].flatMap(([key, verdict]) =>
    verdict === undefined ? (after.tensors.get(key)?.name ?? []) : [],
  );
  const hashesIn = async ({ service, release }: Side): Promise<Map<string, string>> => {
    const hashes = new Map<string, string>();
    if (names.length === 0) return hashes;
    for await (const { path, name, data } of readTensors(service, { ...observer, onNote: undefined, release, names })) {
      hashes.set(keyOf(path, name), createHash("sha256").update(data).digest("hex"));
    }
    return hashes;
  };
  const [old, fresh] = [await hashesIn(before), await hashesIn(after)];
  return {
    from: before.release,
    to: after.release,
    files: compare(before.files, after.files, (_, a, b) => a.digest === b.digest && a.kind === b.kind),
    tensors: compare(before.tensors, after.tensors, (key) => verdicts.get(key) ?? old.get(key) === fresh.get(key)),
  };
}

interface Side {
  service: PlanService;
  release: string;
  files: Map<string, PlanFile>;
  tensors: Map<string, Placed>;
}

async function sideOf(service: PlanService): Promise<Side> {
  const { release, files } = await service.resolve({ purpose: "list", folders: true });
  const indexed = await service
    .resolve({ release, purpose: "list", tensors: {} })
    .catch(ignoring("not_found", "conflict"));
  const tensors = indexed?.files.flatMap((file) =>
    (file.tensors ?? []).map((tensor): [string, Placed] => [keyOf(file.path, tensor.name), { ...tensor, file }]),
  );
  return { service, release, files: new Map(files.map((file) => [file.path, file])), tensors: new Map(tensors) };
}
