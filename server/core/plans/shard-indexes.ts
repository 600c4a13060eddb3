import { WarmstartError } from "../../../protocol/errors.ts";
import { shardsInIndex } from "../../../protocol/formats/shards.ts";
import { MAX_INDEXED_HEADER_BYTES } from "../../../protocol/limits.ts";
import type { Context } from "../context.ts";
import { streamContent } from "../copies/streaming.ts";
import type { FileList, ListedCopy } from "./files.ts";
import { listPage, locate } from "./files.ts";
import type { Target } from "./route-files.ts";

/** The shards that an index names. A blob never changes, so a process reads each index once. */
export async function readShardIndex(
  ctx: Context,
  { homes, down }: Target,
  list: FileList,
  path: string,
  blobId: string,
): Promise<string[]> {
  const known = ctx.memory.shardIndexes.get(blobId, ctx.now());
  if (known) return known;

  const reach = { stores: [...ctx.stores.keys()], homeIds: homes.map(({ id }) => id) };
  const [file] = (await listPage(ctx.db, list, { paths: [path] }, "", reach)).files;
  if (!file || file.size > MAX_INDEXED_HEADER_BYTES) throw unreadable(path, "it is too large");
  // A region's store may be out of this process's reach, so replicas serve only when the home copy does not.
  const rank = ({ store, role }: ListedCopy): number =>
    2 * Number(down.includes(store ?? "")) + Number(role !== "home");
  const copies = file.copies.filter(({ isReady }) => isReady).sort((a, b) => rank(a) - rank(b));
  if (copies.length === 0) throw unreadable(path, "it is empty, or has no good copy");

  const content = { size: file.size, blockSums: Buffer.from(file.blockSums, "base64"), sources: copies.map(locate) };
  const pieces: Uint8Array[] = [];
  for await (const piece of streamContent(ctx, content, { offset: 0, length: file.size })) pieces.push(piece);
  const shards = shardsInIndex(Buffer.concat(pieces).toString());
  if (!shards) throw unreadable(path, "it is not JSON");
  return ctx.memory.shardIndexes.set(blobId, shards, Number.POSITIVE_INFINITY);
}

function unreadable(path: string, why: string): WarmstartError {
  const message = `The index ${JSON.stringify(path)} cannot be read: ${why}.`;
  return new WarmstartError("conflict", message, "Publish it again, or name each file to read in `include`.");
}
