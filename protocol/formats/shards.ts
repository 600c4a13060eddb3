import { hasMoreValuesThan } from "../bounds.ts";
import { MAX_HEADER_VALUES } from "../limits.ts";

/** The files that an index of shards names, from its own folder, each with its tensors. Undefined if it is not JSON. */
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

/** Weights in numbered parts, such as llama-00002-of-00003.gguf. */
const PART =
  /^(?<stem>.*)-(?<number>\d{1,6})-of-(?<count>\d{1,6})(?<ending>(?:\.[^./]+)?\.(?<format>gguf|safetensors|bin))$/is;
const MOST_NAMED = 5;

/**
 * The first few parts that are missing from the set which a file belongs to. Transformers goes by an index or a single
 * file where there is one, and then a stray part does no harm. llama.cpp goes by the names alone.
 */
export function partsMissingBeside(path: string, present: ReadonlySet<string>): string[] {
  const { stem, number = "", count, ending, format = "" } = PART.exec(path)?.groups ?? {};
  // Data sets come in such .bin files too.
  if (stem === undefined || (format === "bin" && !/model[^/]*$/.test(stem))) return [];
  if (format !== "gguf" && [stem + ending, `${stem}${ending}.index.json`].some((other) => present.has(other)))
    return [];
  const partAt = (at: number): string =>
    `${stem}-${String(at).padStart(number.startsWith("0") ? number.length : 0, "0")}-of-${count}${ending}`;
  const first = present.has(partAt(0)) ? 0 : 1;
  const missing: string[] = [];
  for (let at = first; at < first + Number(count) && missing.length < MOST_NAMED; at++)
    if (!present.has(partAt(at))) missing.push(partAt(at));
  return missing;
}

/** The part with the lowest number of each set. It shows whether the numbers are padded. */
export function firstParts<File extends { path: string }>(files: File[]): File[] {
  const parts = files.filter(({ path }) => PART.test(path));
  const numberOf = ({ path }: File): number => Number(PART.exec(path)?.groups?.number);
  parts.sort((a, b) => numberOf(b) - numberOf(a));
  return [...new Map(parts.map((part) => [part.path.replace(PART, "$<stem>/$<count>$<ending>"), part])).values()];
}
