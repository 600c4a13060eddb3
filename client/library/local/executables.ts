import { inParallel } from "../../../protocol/batches.ts";
import { isNamedAsWeights } from "../../../protocol/formats/weight-files.ts";
import { readAt, withFile } from "./disk.ts";

export interface FoundFile {
  path: string;
  location: string;
  mode: number;
}

const DATA_ENDINGS = /\.(json|jsonl|txt|pbtxt|md|ya?ml|toml|csv|model|jinja|png|jpe?g)$/i;
/** In hex: a script's `#!`, ELF, and Mach-O for one processor or several. */
const PROGRAM_STARTS = /^(2321|7f454c46|cffaedfe|cafebabe)/;
const READS_AT_ONCE = 8;

export function isNamedAsData({ path }: { path: string }): boolean {
  return isNamedAsWeights(path) || DATA_ENDINGS.test(path);
}

/**
 * The paths of the files that their owner may run. On exFAT, SMB and Windows' drives under WSL every file looks so,
 * weights too. There the mode says nothing, and a file counts if it starts as a program does.
 */
export async function executablesAmong(files: FoundFile[]): Promise<Set<string>> {
  const marked = files.filter(({ mode }) => mode & 0o100);
  if (marked.length < files.length || !files.some(isNamedAsData)) return new Set(marked.map(({ path }) => path));
  const programs = new Set<string>();
  const candidates = files.filter((file) => !isNamedAsData(file));
  await inParallel(candidates, READS_AT_ONCE, async ({ path, location }) => {
    // The globs may leave out one that cannot be read. If they do not, hashing it will say so.
    const start = await withFile(location, (file) => readAt(file, Buffer.alloc(4), 0)).catch(() => undefined);
    if (start && PROGRAM_STARTS.test(start.toString("hex"))) programs.add(path);
  });
  return programs;
}
