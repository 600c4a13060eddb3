// What a record says of the blob `b`, for a version's manifest and a volume's files alike.

import { type SQL, sql } from "drizzle-orm";
import { inBase64 } from "../database.ts";

/** A page takes no further file once it holds this much, so that the edge runtime can make it. */
export const PAGE_BYTES = 2 * 2 ** 20;

/** About the bytes that it takes in a page. */
export const CONTENT_WEIGHT = sql`(length(b.chunk_sums) + length(b.block_sums)
  + coalesce((select octet_length(tensors) from weight_indexes where blob_id = b.id), 0))`;

export function contentColumns(homeId: SQL): SQL {
  return sql`
    b.size::float8, b.digest, b.sha256,
    ${inBase64("b.chunk_sums")} as "chunkSums", ${inBase64("b.block_sums")} as "blockSums",
    (select coalesce(json_agg(json_build_object('id', c.id, 'object', c.object) order by c.state desc, c.id), '[]') from copies c
      where c.blob_id = b.id and c.role = 'home' and c.state in ('ready', 'damaged') and c.volume_id = ${homeId}) as copies,
    (select json_build_object('summary', summary, 'tensors', tensors) from weight_indexes where blob_id = b.id) as weights`;
}
