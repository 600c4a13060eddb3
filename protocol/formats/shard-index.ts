import { hasMoreValuesThan } from "../bounds.ts";
import { MAX_HEADER_VALUES } from "./header.ts";

/** The files that an index of shards names, from its own folder. Undefined if it is not JSON. */
export function shardsInIndex(text: string): string[] | undefined {
  const shards = tensorsByShard(text);
  return shards && [...shards.keys()];
}

/** The same, each with the tensors that the index puts in it. */
export function tensorsByShard(text: string): Map<string, string[]> | undefined {
  const shards = new Map<string, string[]>();
  if (hasMoreValuesThan(MAX_HEADER_VALUES, text)) return shards;
  let index: { weight_map?: unknown } | null;
  try {
    index = JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch {
    return undefined;
  }
  for (const [tensor, file] of Object.entries(index?.weight_map instanceof Object ? index.weight_map : {})) {
    if (file instanceof Object) continue;
    const shard = String(file).replace(/^\.\//, "");
    if (!shards.get(shard)?.push(tensor)) shards.set(shard, [tensor]);
  }
  return shards;
}
