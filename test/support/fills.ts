import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { ticketFor } from "../../server/core/plans/fill-tickets.ts";

/** A sound body for POST /fills, about a replica of the first account's, where no fill is under way to get one from. */
export async function fillsRequest(service, endpoint) {
  const [{ accountId, blobId, size, endpointId, ...volume }] = await service.rows(sql`
    select v.account_id as "accountId", v.id, v.store, c.blob_id as "blobId", c.size::float8,
      (select id from endpoints where name = ${endpoint ?? ""}) as "endpointId"
    from copies c join volumes v on v.id = c.volume_id where c.role = 'replica' order by c.created_at limit 1`);
  const signing = { signedAt: Date.now(), lifetimeMs: 3_600_000 };
  const fill = ticketFor(service.ctx, { accountId, endpointId }, volume, { blobId, size }, signing);
  return { reader: randomUUID(), fills: [{ fill, wanted: [{ offset: 0, length: size }] }] };
}
