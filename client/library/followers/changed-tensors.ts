// Reads from a release's folder the tensors that differ from those in an earlier one.

import { randomUUID } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { CHUNK_BYTES, sha256Hex } from "../../../protocol/checksums.ts";
import { ignoring, WarmstartError } from "../../../protocol/errors.ts";
import { STATE_FOLDER } from "../../../protocol/paths.ts";
import type { ResolveRequest, TensorPlace, TensorRequest } from "../../../protocol/wire/plans.ts";
import { readJsonFile } from "../disk-cache/cache.ts";
import { readAt, withFile } from "../local/disk.ts";
import type { Observer } from "../observer.ts";
import type { PlanService } from "../pull/plans.ts";
import { type Tensor, tensorsIn } from "../tensors.ts";

export type ChangedTensorOptions = TensorRequest & Pick<ResolveRequest, "include" | "exclude"> & Observer;

export interface ReleaseFolder {
  release: string;
  path: string;
}

type Listed = TensorPlace & { path: string; digest: string };

export async function* changedTensors(
  service: PlanService,
  now: ReleaseFolder,
  before: ReleaseFolder | undefined,
  options: ChangedTensorOptions,
): AsyncGenerator<Tensor> {
  const wanted = await listTensors(service, now, options);
  // If the earlier release had no such tensors, or the service has forgotten it, all count as changed.
  const had = before && (await listTensors(service, before, options).catch(ignoring("not_found", "conflict", "gone")));
  const earlier = new Map(had?.map((tensor) => [tensor.name, tensor]));
  for (const tensor of wanted) {
    options.signal?.throwIfAborted();
    const { name, dtype, shape, path } = tensor;
    const old = earlier.get(name);
    const isAlike = before && old?.dtype === dtype && String(old.shape) === String(shape);
    if (isAlike && old.digest === tensor.digest && old.offset === tensor.offset) continue;
    const data = await readTensor(now, tensor);
    if (!(isAlike && (await holds(before, old, data)))) yield { name, dtype, shape, path, data };
  }
}

/** The service chooses, as for any read of tensors. Its answer is kept in the folder, for a restart without it. */
async function listTensors(
  service: PlanService,
  { release, path: dir }: ReleaseFolder,
  options: ChangedTensorOptions,
): Promise<Listed[]> {
  const { include, exclude, variant, subfolder, patterns, names, layers, rank, worldSize, split, signal } = options;
  const tensors = { variant, subfolder, patterns, names, layers, rank, worldSize, split };
  const request = { release, include, exclude, tensors, purpose: "list" } as const;
  const kept = join(dir, STATE_FOLDER, `tensors.${sha256Hex(JSON.stringify(request))}.json`);
  const known = await readJsonFile<Listed[]>(kept);
  if (Array.isArray(known)) return known;
  const plan = await service.resolve(request, signal);
  const listed = tensorsIn(plan).map(({ file: { path, digest }, ...place }) => ({ ...place, path, digest }));
  const draft = `${kept}.${randomUUID()}`;
  await writeFile(draft, JSON.stringify(listed)).then(() => rename(draft, kept), ignoring("ENOENT"));
  return listed;
}

async function readTensor(folder: ReleaseFolder, { path, offset, length }: Listed): Promise<Buffer> {
  const read = (file: FileHandle): Promise<Buffer> => readAt(file, Buffer.allocUnsafeSlow(length), offset);
  const data = await withFile(join(folder.path, path), read).catch(ignoring("ENOENT"));
  if (data?.length === length) return data;
  const hint = "Read an update's tensors before asking for the next, and only from the files that are followed.";
  throw new WarmstartError("not_found", `${folder.path} does not hold all of ${JSON.stringify(path)}.`, hint);
}

/** Whether an earlier tensor has these bytes. It is read only as far as the first difference. */
async function holds(folder: ReleaseFolder, { path, offset }: Listed, data: Buffer): Promise<boolean> {
  const buffer = Buffer.allocUnsafeSlow(Math.min(CHUNK_BYTES, data.length));
  const compare = async (file: FileHandle): Promise<boolean> => {
    for (let at = 0; at < data.length; at += CHUNK_BYTES) {
      const piece = data.subarray(at, at + CHUNK_BYTES);
      if (!piece.equals(await readAt(file, buffer.subarray(0, piece.length), offset + at))) return false;
    }
    return true;
  };
  return (await withFile(join(folder.path, path), compare).catch(ignoring("ENOENT"))) ?? false;
}
