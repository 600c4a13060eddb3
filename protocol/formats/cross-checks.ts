// The checks that take several files: an index against its shards, and the parts of a split model.

import { inParallel } from "../batches.ts";
import { abridged, badSource } from "../errors.ts";
import { type Matcher, type Selection, selector } from "../globs.ts";
import { MAX_HEADER_BYTES } from "../limits.ts";
import { firstParts, partsMissingBeside } from "./shards.ts";

export const FILES_AT_ONCE = 4;
export const OVERRIDE = "To publish it as it is, pass --force.";

/** A file of the version that is being made. One that is not new comes from `--from`. */
export interface Member {
  path: string;
  size: number;
  location: string;
  isNew: boolean;
}

/** The tensors that an index puts in each shard, by the shard's path from the index's own folder. */
export type Shards = [shard: string, tensors: string[]][];

export interface Contents<File> {
  shardsOf(index: File): Promise<Shards>;
  /** Undefined if they cannot be known. */
  tensorsOf(shard: File): Promise<ReadonlySet<string> | undefined>;
}

export function isIndex({ path, size }: { path: string; size: number }): boolean {
  return /\.index(\.\w+)?\.json$/.test(path) && size <= MAX_HEADER_BYTES;
}

export function isSafetensors({ path }: { path: string }): boolean {
  return /\.safetensors$/i.test(path);
}

/** `version` has the files by their paths. Only what a new file may have broken is checked. */
export async function crossCheck<File extends Member>(
  version: Map<string, File>,
  { shardsOf, tensorsOf }: Contents<File>,
  selection: Selection,
  onNote: (note: string) => void,
): Promise<void> {
  const isSelected = selector(selection);
  const added = [...version.values()].filter(({ isNew }) => isNew);
  const indexed = new Set<File>();
  const hasNewShard = added.some(isSafetensors);
  for (const index of version.values()) {
    if (!isIndex(index) || !(index.isNew || hasNewShard)) continue;
    const shards = await shardsOf(index);
    if (index.isNew) checkShardsArePresent(index, shards, version, isSelected, onNote);
    await inParallel(shards, FILES_AT_ONCE, async ([name, tensors]) => {
      const shard = version.get(beside(index, name));
      if (!shard) return;
      indexed.add(shard);
      if (isSafetensors(shard) && (index.isNew || shard.isNew))
        checkShardHas(index, shard, tensors, await tensorsOf(shard));
    });
  }
  const present = new Set(version.keys());
  for (const { path, location } of firstParts(added.filter((file) => !indexed.has(file)))) {
    const missing = partsMissingBeside(path, present);
    if (missing[0] === undefined) continue;
    const why = isSelected(missing[0]) ? "Missing" : "Left out by the globs";
    throw badSource(`${location} is one part of a split model. ${why}: ${missing.join(", ")}.`, OVERRIDE);
  }
}

function beside({ path }: Member, name: string): string {
  return path.slice(0, path.lastIndexOf("/") + 1) + name;
}

function checkShardsArePresent(
  index: Member,
  shards: Shards,
  version: Map<string, Member>,
  isSelected: Matcher,
  onNote: (note: string) => void,
): void {
  const [name] = shards.find(([each]) => !version.has(beside(index, each))) ?? [];
  if (name === undefined) return;
  // Leaving out a whole set of weights is a choice. Leaving out part of one is a mistake.
  if (!shards.some(([each]) => isSelected(beside(index, each)))) {
    onNote(`${index.path} is published without the shards that it names.`);
    return;
  }
  const missing = beside(index, name);
  const why = isSelected(missing) ? "which is missing" : "which the globs leave out";
  throw badSource(`${index.location} names the shard ${abridged(missing)}, ${why}.`, OVERRIDE);
}

function checkShardHas(index: Member, shard: Member, tensors: string[], held: ReadonlySet<string> | undefined): void {
  const [first, ...others] = held ? tensors.filter((name) => !held.has(name)) : [];
  if (first === undefined) return;
  const more = others.length > 0 ? ` (and ${others.length} more)` : "";
  throw badSource(
    `${index.location} puts the tensor ${JSON.stringify(abridged(first))}${more} in ${shard.path}, which lacks it.`,
    `The index and the shards may be of different saves. ${OVERRIDE}`,
  );
}
