import { sql } from "drizzle-orm";
import { inBatches } from "../../../protocol/batches.ts";
import { WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { comparePaths } from "../../../protocol/paths.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { ResolveRequest, TensorPlace, TensorRequest } from "../../../protocol/wire/plans.ts";
import type { Context } from "../context.ts";
import type { Database } from "../database.ts";
import { arrayOf, rows } from "../database.ts";
import { ambiguity, chooseWeightFiles } from "./checkpoints.ts";
import type { FileList } from "./files.ts";
import type { Target } from "./route-files.ts";
import { readShardIndex } from "./shard-indexes.ts";
import { isChosenBy, isCutByBytes, shareOf } from "./shares.ts";

/** The largest models have 150,000 tensors, and the edge runtime cannot hold them all. A page ends with the file that brings it to this many. */
const PAGE_TENSORS = 20_000;
const INDEXES_AT_ONCE = { count: PAGE_FILES, weight: 2 ** 20 };

interface Indexed {
  path: string;
  blobId: string;
  indexBytes: number;
}

export interface TensorPage {
  /** By the path of their file. */
  tensors: Map<string, TensorPlace[]>;
  isLast: boolean;
}

/** A version may hold the `._` sidecars of macOS, which have their files' endings and are no weights. */
async function indexedFiles(ctx: Context, target: Target, list: FileList, request: ResolveRequest): Promise<Indexed[]> {
  const found = await rows<Indexed>(
    ctx.db,
    sql`
      select path, blob_id as "blobId", coalesce(octet_length(w.tensors), 0) as "indexBytes"
      from (${list}) f left join weight_indexes w using (blob_id)
      where kind in ('file', 'executable') and (lower(path) like '%.safetensors' or path like '%.safetensors.%json')
        and path !~ '(^|/)[.]_'
      order by path`,
  );
  const indexes = new Map(found.flatMap(({ path, blobId }) => (path.endsWith(".json") ? [[path, blobId]] : [])));
  const chosen = await chooseWeightFiles(
    {
      weights: found.map(({ path }) => path).filter((path) => !indexes.has(path)),
      indexes: new Set(indexes.keys()),
      shardsOf: (path) => readShardIndex(ctx, target, list, path, indexes.get(path) ?? ""),
    },
    request,
  );
  const files = found.filter(({ path }) => chosen.has(path));
  const unread = files.find(({ indexBytes }) => indexBytes === 0);
  if (!unread) return files;
  throw new WarmstartError(
    "conflict",
    `${JSON.stringify(unread.path)} has no safetensors header that can be read.`,
    "Leave it out with `exclude`, or pull the file.",
  );
}

/** Each file's tensors in turn, with few of them in memory at a time. */
async function* tensorsIn(db: Database, files: Indexed[]): AsyncGenerator<[string, TensorPlace[]]> {
  for (const batch of inBatches(files, ({ indexBytes }) => indexBytes, INDEXES_AT_ONCE)) {
    const blobIds = batch.map(({ blobId }) => blobId);
    const indexes = await rows<{ tensors: string | null }>(
      db,
      sql`
        select tensors from unnest(${arrayOf(blobIds, "uuid")}) with ordinality listed(blob_id, place)
        left join weight_indexes using (blob_id) order by place`,
    );
    for (const { path } of batch) yield [path, JSON.parse(indexes.shift()?.tensors ?? "[]")];
  }
}

/** The tensors that a request chooses, in the files after `after`. Shares are cut across all the files, in their order. */
export async function chooseTensors(
  ctx: Context,
  target: Target,
  list: FileList,
  request: ResolveRequest,
  wanted: TensorRequest,
  after: string,
): Promise<TensorPage> {
  const { db } = ctx;
  const files = await indexedFiles(ctx, target, list, request);
  const isChosen = isChosenBy(wanted);
  const isOnPage = (path: string): boolean => comparePaths(path, after) > 0;
  const bytes = { before: 0, total: 0 };
  // The first page looks at all the files and all ranks' tensors, so that a refusal comes to every rank before any read.
  const mayRepeat = after === "" && files.length > 1;
  const fileOf = new Map<string, string>();
  for await (const [path, all] of tensorsIn(db, mayRepeat || isCutByBytes(wanted) ? files : [])) {
    const chosen = all.filter(isChosen);
    for (const { name } of mayRepeat ? chosen : []) {
      const other = fileOf.get(name);
      if (other)
        throw ambiguity(
          name,
          [other, path],
          files.map((file) => file.path),
          request,
        );
      fileOf.set(name, path);
    }
    const chosenBytes = sum(chosen, ({ length }) => length);
    bytes.total += chosenBytes;
    if (!isOnPage(path)) bytes.before += chosenBytes;
  }
  fileOf.clear();

  const tensors = new Map<string, TensorPlace[]>();
  const rest = files.filter(({ path }) => isOnPage(path));
  let [count, hasMatched] = [0, after !== ""];
  let example: string | undefined;
  for await (const [path, all] of tensorsIn(db, rest)) {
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
