// Tells cheaply whether the copies that a plan was made from have changed.

import { type SQL, sql } from "drizzle-orm";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";

/**
 * True of a row in `copies` that is ready or on its way, in a search area. The arguments are arrays. It must hold for
 * every copy that a plan can name, in any form.
 */
export function isInArea(stores: SQL, homeIds: SQL): SQL {
  return sql`state in ${ACTIVE_STATES} and (store_name is null or store_name = any(${stores}) or volume_id = any(${homeIds}))`;
}

/**
 * The stamp of some blobs' copies, as a subquery. Postgres gives a row a new `xmin` whenever it is written, so no
 * writer has to remember this. A copy in a user's bucket is signed with its volume's key, so that row counts too.
 */
export function stampOf(blobIds: SQL, inArea: SQL): SQL {
  return sql`(
    select md5(coalesce(string_agg(concat(c.id, c.xmin, ' ', c.bucket_xmin, ' '), '' order by c.id), ''))
    from unnest(${blobIds}) stamped(id), lateral (
      select id, xmin, case when store_name is null then (select xmin from volumes where id = volume_id) end as bucket_xmin
      from copies where blob_id = stamped.id and ${inArea} offset 0
    ) c)`;
}
