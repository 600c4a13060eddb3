import { hasMoreValuesThan } from "../bounds.ts";
import { MAX_HEADER_VALUES } from "./header.ts";

/** The files that an index of shards names, from its own folder. Undefined if it is not JSON. */
export function shardsInIndex(text: string): string[] | undefined {
  if (hasMoreValuesThan(MAX_HEADER_VALUES, text)) return [];
  let index: { weight_map?: unknown } | null;
  try {
    index = JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch {
    return undefined;
  }
  const shards = new Set(Object.values(index?.weight_map instanceof Object ? index.weight_map : {}));
  return [...shards].filter((shard) => !(shard instanceof Object)).map((shard) => String(shard).replace(/^\.\//, ""));
}
