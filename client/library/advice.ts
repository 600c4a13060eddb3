import { lstat, readdir, stat } from "node:fs/promises";
import { join, posix } from "node:path";
import { badSource, ignoring } from "../../protocol/errors.ts";
import { isNamedAsWeights } from "../../protocol/formats/weight-files.ts";
import { isClutter } from "../../protocol/left-out.ts";
import { asFolder, comparePaths, TOP_PACK } from "../../protocol/paths.ts";
import type { FileCount } from "../../protocol/wire/files.ts";
import { totalCount } from "./files/places.ts";
import { holdsCredentials } from "./local/credentials.ts";

export interface Advice extends FileCount {
  /** From the top of the folder, which is `.`. */
  path: string;
  /** On a global volume, in a pack, or on the worker's own disk. */
  place: "global" | "pack" | "local";
  reason: string;
}

/** A file or a folder, with the totals of all that is in it. */
interface Node extends FileCount {
  path: string;
  name: string;
  isCredential: boolean;
  children?: Node[];
}

/** Past this size a file's request costs little beside its bytes. */
const LARGE_BYTES = 4 * 2 ** 20;
/** A folder with this many small files costs a worker more in requests than in bytes. */
const MANY_FILES = 50;

const DATABASE =
  "A live database is changed in place and needs locks. A volume stores whole files, so copy a backup there.";
const LOGS =
  "Logs grow by appending, and a volume would store the whole file again for each line. Upload them at the end.";
const LARGE = "Large and written once, so it is read in parallel ranges, checked, and cached in each region.";
const MANY = "Each small file would cost every worker a request. As a pack they are one.";
const REST = "The other, small files. They are published as they are, beside the large ones.";
export const CREDENTIALS = "Credentials, which no worker should get. A publish leaves them out.";

function holds({ children = [] }: Node, ...names: string[]): boolean {
  return names.every((name) => children.some((child) => child.name === name));
}

/** The first rule that matches a file or folder decides its place, and that of everything inside it. */
const RULES: [matches: (node: Node) => boolean, place: Advice["place"], reason: string][] = [
  [(node) => node.isCredential && !holds(node, "pyvenv.cfg"), "local", CREDENTIALS],
  [
    ({ name }) => name === ".git",
    "local",
    "A git checkout rewrites many small files, and needs locks. Clone it, or pack its working tree.",
  ],
  [({ name }) => isClutter(name), "local", "A tool's own cache, which it makes again. A publish leaves it out."],
  [({ name }) => /\.(db|sqlite3?|duckdb|mdb)([-.](wal|shm|journal))?$/i.test(name), "local", DATABASE],
  [(node) => holds(node, "PG_VERSION") || holds(node, "CURRENT", "LOCK"), "local", DATABASE],
  [({ name }) => /^(logs?|wandb)$|\.log(\.\d+)?$|\.tfevents\./i.test(name), "local", LOGS],
  [
    (node) =>
      holds(node, "pyvenv.cfg") || holds(node, "conda-meta") || /^(node_modules|site-packages)$/.test(node.name),
    "pack",
    "Installed packages are many small files with modes and links. A pack keeps those, and is one request.",
  ],
];

async function treeOf(top: string, path: string): Promise<Node> {
  const [name, location] = [posix.basename(path), join(top, path)];
  const isCredential = path !== TOP_PACK && holdsCredentials(top, path, location, true);
  const stats = await (path === TOP_PACK ? stat : lstat)(location);
  if (!stats.isDirectory())
    return { path, name, isCredential, files: 1, bytes: (await stat(location).catch(() => stats)).size };
  const children: Node[] = [];
  for (const child of (await readdir(location)).sort(comparePaths))
    children.push(await treeOf(top, asFolder(path) + child));
  return { path, name, isCredential, children, ...totalCount(children) };
}

function credentialsIn({ path, files, bytes, isCredential, children = [] }: Node): Advice[] {
  return isCredential ? [{ path, place: "local", files, bytes, reason: CREDENTIALS }] : children.flatMap(credentialsIn);
}

/** Gives advice on the parts of a tree that need it. The `small` files are left over, for a folder above to pack. */
function judge(node: Node): { advice: Advice[]; small: Node[] } {
  const { path, files, bytes, children } = node;
  const [, place, reason = ""] = RULES.find(([matches]) => matches(node)) ?? [];
  if (place) {
    const inside = place === "pack" ? credentialsIn(node) : [];
    const apart = totalCount(inside);
    const own = { path, place, files: files - apart.files, bytes: bytes - apart.bytes, reason };
    return { advice: [own, ...inside], small: [] };
  }
  if (!children) {
    if (bytes < LARGE_BYTES && !isNamedAsWeights(path)) return { advice: [], small: [node] };
    return { advice: [{ path, place: "global", files, bytes, reason: LARGE }], small: [] };
  }
  const judged = children.map(judge);
  const [advice, small] = [judged.flatMap((each) => each.advice), judged.flatMap((each) => each.small)];
  const packs = advice.filter((each) => each.place === "pack");
  const isMany = small.length >= MANY_FILES || (packs.length > 0 && path !== TOP_PACK);
  if (!isMany || advice.some((each) => each.place === "global")) return { advice, small };
  const pack: Advice = { path, place: "pack", ...totalCount([...small, ...packs]), reason: MANY };
  return { advice: [pack, ...advice.filter((each) => each.place === "local")], small: [] };
}

/** Says where each part of a folder belongs. It needs no service. */
export async function advise(folder: string): Promise<Advice[]> {
  if (!(await stat(folder).catch(ignoring("ENOENT", "ENOTDIR")))?.isDirectory())
    throw badSource(`There is no folder ${folder}.`);
  const { advice, small } = judge(await treeOf(folder, TOP_PACK));
  if (small.length > 0) advice.push({ path: TOP_PACK, place: "global", ...totalCount(small), reason: REST });
  if (advice.length === 0) throw badSource(`${folder} has no files.`);
  return advice;
}
