// A resolve of tensors: reads the indexes of the chosen weight files, and gives a page of the tensors asked for.

import { sql } from "drizzle-orm";
import { inBatches } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { tensorsByShard } from "../../../protocol/formats/shards.ts";
import { MAX_INDEXED_HEADER_BYTES, PAGE_FILES } from "../../../protocol/limits.ts";
import { comparePaths, pathsOf } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { ResolveRequest, TensorPlace } from "../../../protocol/wire/plans.ts";
import { textOf } from "../../stores/store.ts";
import type { Context } from "../context.ts";
import { streamContent } from "../copies/streaming.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { ambiguity, chooseWeightFiles } from "./checkpoints.ts";
import {
  type FileList,
  type FilePage,
  type ListedCopy,
  type ListedFile,
  listPage,
  locate,
  readCursor,
} from "./files.ts";
import type { Target } from "./route-files.ts";
import { type ByteTotals, isChosenBy, isCutByBytes, shareOf } from "./shares.ts";
import { StandbyFiles } from "./standby-files.ts";

/** The largest models have 150,000 tensors, and the edge runtime cannot hold them all. A page ends with the file that brings it to this many. */
const PAGE_TENSORS = 20_000;
const INDEXES_AT_ONCE = { count: PAGE_FILES, weight: 2 ** 20 };

interface Indexed {
  path: string;
  blobId: string;
  indexBytes: number;
}

type TensorPage = Required<Pick<FilePage, "tensors" | "isLast">>;

/** The weight files and the indexes of shards. A version may hold the `._` sidecars of macOS, which have their endings. */
async function weightFilesIn(db: Database, list: FileList): Promise<Indexed[]> {
  if (list instanceof StandbyFiles) {
    const isOfWeights = (path: string): boolean => /\.safetensors$/i.test(path) || /\.safetensors\..*json$/s.test(path);
    const found = list.entries.filter(
      ({ path, kind }) => ["file", "executable"].includes(kind) && isOfWeights(path) && !/(^|\/)\._/.test(path),
    );
    const sizes = list.versions.map(({ indexBytes }) => new Map(indexBytes));
    return list.rowsOf(found, ({ blobId }: ListedFile, { path, mount, ownPath }) => ({
      path,
      blobId,
      indexBytes: sizes[mount]?.get(ownPath) ?? 0,
    }));
  }
  return rows<Indexed>(
    db,
    sql`
      select path, blob_id as "blobId", coalesce(octet_length(w.tensors), 0) as "indexBytes"
      from (${list}) f left join weight_indexes w using (blob_id)
      where kind in ('file', 'executable') and (lower(path) like '%.safetensors' or path like '%.safetensors.%json')
        and path !~ '(^|/)[.]_'
      order by path`,
  );
}

/** The index of each file's tensors, as JSON. */
async function indexesOf(db: Database, list: FileList, files: Indexed[]): Promise<(string | null | undefined)[]> {
  if (list instanceof StandbyFiles) return list.tensorsOf(list.only(pathsOf(files)).entries);
  const blobIds = files.map(({ blobId }) => blobId);
  const query = sql`
    select tensors from unnest(${arrayOf(blobIds, "uuid")}) with ordinality listed(blob_id, place)
    left join weight_indexes using (blob_id) order by place`;
  return (await rows<{ tensors: string | null }>(db, query)).map(({ tensors }) => tensors);
}

async function indexedFiles(ctx: Context, target: Target, request: ResolveRequest): Promise<Indexed[]> {
  const found = await weightFilesIn(ctx.db, target.files);
  const indexes = new Map(found.flatMap(({ path, blobId }) => (path.endsWith(".json") ? [[path, blobId]] : [])));
  const weights = found.map(({ path }) => path).filter((path) => !indexes.has(path));
  const shardsOf = (path: string): Promise<string[]> => readShardIndex(ctx, target, path, indexes.get(path) ?? "");
  const chosen = await chooseWeightFiles({ weights, indexes: new Set(indexes.keys()), shardsOf }, request);
  const files = found.filter(({ path }) => chosen.has(path));
  const unread = files.find(({ indexBytes }) => indexBytes === 0);
  if (!unread) return files;
  const message = `${JSON.stringify(unread.path)} has no safetensors header that can be read.`;
  throw new WarmstartError("conflict", message, "Leave it out with `exclude`, or pull the file.");
}

/** Each file's tensors in turn, with few of them in memory at a time. */
async function* tensorsIn(db: Database, list: FileList, files: Indexed[]): AsyncGenerator<[string, TensorPlace[]]> {
  for (const batch of inBatches(files, ({ indexBytes }) => indexBytes, INDEXES_AT_ONCE)) {
    const indexes = await indexesOf(db, list, batch);
    for (const { path } of batch) yield [path, JSON.parse(indexes.shift() ?? "[]")];
  }
}

/**
 * A first pass, over all files and all ranks' tensors. It sums the chosen ones' bytes, if shares are cut by those. On
 * the first page it also refuses a name that is in two files, so that every rank is refused before any has read.
 */
async function checkAndSumTensors(
  db: Database,
  list: FileList,
  files: Indexed[],
  request: ResolveRequest,
): Promise<ByteTotals> {
  const { tensors: wanted = {} } = request;
  const { after } = readCursor(request);
  const isChosen = isChosenBy(wanted);
  const mayRepeat = after === "" && files.length > 1;
  const paths = files.map(({ path }) => path);
  const fileOf = new Map<string, string>();
  const bytes = { before: 0, total: 0 };
  for await (const [path, all] of tensorsIn(db, list, mayRepeat || isCutByBytes(wanted) ? files : [])) {
    for (const { name, length } of all.filter(isChosen)) {
      const other = fileOf.get(name);
      if (other) throw ambiguity(name, [other, path], paths, request);
      if (mayRepeat) fileOf.set(name, path);
      bytes.total += length;
    }
    if (comparePaths(path, after) <= 0) bytes.before = bytes.total;
  }
  return bytes;
}

/** A page of the tensors that a request chooses. Shares are cut across all the files, in their order. */
export async function chooseTensors(ctx: Context, target: Target, request: ResolveRequest): Promise<TensorPage> {
  const { tensors: wanted = {} } = request;
  const { after } = readCursor(request);
  const files = await indexedFiles(ctx, target, request);
  const bytes = await checkAndSumTensors(ctx.db, target.files, files, request);
  const rest = files.filter(({ path }) => comparePaths(path, after) > 0);
  const isChosen = isChosenBy(wanted);
  const tensors = new Map<string, TensorPlace[]>();
  let [count, hasMatched] = [0, after !== ""];
  let example: string | undefined;
  for await (const [path, all] of tensorsIn(ctx.db, target.files, rest)) {
    const chosen = all.filter(isChosen);
    const share = shareOf(chosen, wanted, bytes);
    bytes.before += sum(chosen, ({ length }) => length);
    example ??= all[0]?.name;
    hasMatched ||= chosen.length > 0;
    if (share.length > 0) tensors.set(path, share);
    count += share.length;
    if (count >= PAGE_TENSORS || tensors.size === PAGE_FILES) return { tensors, isLast: path === rest.at(-1)?.path };
  }
  if (hasMatched) return { tensors, isLast: true };
  const hint = example ? `Names are like ${JSON.stringify(example)}.` : "Tensors are read from .safetensors files.";
  throw new WarmstartError("not_found", "No tensor matches the request.", hint);
}

/** The shards that an index names. A blob never changes, so a process reads each index once. */
async function readShardIndex(ctx: Context, target: Target, path: string, blobId: string): Promise<string[]> {
  const known = ctx.memory.shardIndexes.get(blobId, ctx.now());
  if (known) return known;

  const everywhere = { stores: [...ctx.stores.keys()], homeIds: target.homes.map(({ id }) => id) };
  const [file] = (await listPage(ctx.db, target.files, { paths: [path] }, everywhere)).files;
  if (!file || file.size > MAX_INDEXED_HEADER_BYTES) throw unreadable(path, "it is too large");
  // A region's store may be out of this process's reach, so replicas serve only when the home copy does not.
  const rank = ({ store, role }: ListedCopy): number =>
    2 * Number(target.down.includes(store ?? "")) + Number(role !== "home");
  const copies = file.copies.filter(({ isReady }) => isReady).sort((a, b) => rank(a) - rank(b));
  if (copies.length === 0) throw unreadable(path, "it is empty, or has no good copy");

  const content = { size: file.size, blockSums: Buffer.from(file.blockSums, "base64"), sources: copies.map(locate) };
  const bytes = streamContent(ctx, content, { offset: 0, length: file.size });
  const shards = tensorsByShard(await textOf(bytes, file.size));
  if (!shards) throw unreadable(path, "it is not JSON");
  return ctx.memory.shardIndexes.set(blobId, [...shards.keys()], Number.POSITIVE_INFINITY);
}

function unreadable(path: string, why: string): WarmstartError {
  const message = `The index ${JSON.stringify(path)} cannot be read: ${why}.`;
  return new WarmstartError("conflict", message, "Publish it again, or name each file to read in `include`.");
}
