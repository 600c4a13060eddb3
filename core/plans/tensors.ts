import { sql } from "drizzle-orm";
import { groupBy } from "../../protocol/batches.ts";
import { WarmstartError } from "../../protocol/errors.ts";
import type { ResolveRequest } from "../../protocol/wire/plans.ts";
import type { TensorPlace, TensorRequest } from "../../protocol/wire/tensors.ts";
import type { Database } from "../database.ts";
import { rows } from "../database.ts";
import type { FileList } from "./files.ts";
import { selectorOf } from "./files.ts";
import { isChosenBy, shareOf } from "./shares.ts";

/** The tensors that a request chooses, by the path of their file. Shares are cut across all the files, in their order. */
export async function chooseTensors(
  db: Database,
  list: FileList,
  request: ResolveRequest,
  wanted: TensorRequest,
): Promise<Map<string, TensorPlace[]>> {
  const found = await rows<{ path: string; tensors: string | null }>(
    db,
    sql`
      select path, w.tensors from (${list}) f left join weight_indexes w using (blob_id)
      where kind = 'file' and lower(path) like '%.safetensors' order by path`,
  );
  const isSelected = selectorOf(request);
  const all = found
    .filter(({ path }) => isSelected(path) && (request.paths?.includes(path) ?? true))
    .flatMap(({ path, tensors }) => {
      if (tensors !== null) return (JSON.parse(tensors) as TensorPlace[]).map((tensor) => ({ ...tensor, path }));
      throw new WarmstartError(
        "conflict",
        `${JSON.stringify(path)} has no safetensors header that can be read.`,
        "Leave it out with `exclude`, or pull the file.",
      );
    });
  const chosen = all.filter(isChosenBy(wanted));
  if (chosen.length === 0) {
    const hint = all[0]
      ? `Names are like ${JSON.stringify(all[0].name)}.`
      : "Tensors are read from .safetensors files.";
    throw new WarmstartError("not_found", "No tensor matches the request.", hint);
  }
  const byPath = [...groupBy(shareOf(chosen, wanted), ({ path }) => path)];
  return new Map(byPath.map(([path, tensors]) => [path, tensors.map(({ path: _, ...tensor }) => tensor)]));
}
