import { and, eq, sql } from "drizzle-orm";
import { nameMatcher } from "../../../protocol/globs.ts";
import { blobs } from "../../../schema/blobs.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import type { Caller } from "../caller.ts";
import { type Database, rows } from "../database.ts";
import { isReadableBy } from "./grants.ts";

/** Whether a worker's endpoint serves or allows a version that has this blob, or it is granted a file that has. */
export async function mayWorkerRead(db: Database, worker: Caller, blobId: string): Promise<boolean> {
  if ((await db.$count(blobs, and(eq(blobs.id, blobId), isReadableBy(worker)))) > 0) return true;
  const holders = await rows<{ name: string; allow: string[]; isServed: boolean }>(
    db,
    sql`
      select distinct m.name, e.allow, exists (
        select from release_versions held join releases r on r.id = held.release_id
        where held.version_id = v.id and r.endpoint_id = e.id and ${IS_READABLE}) as "isServed"
      from version_files f join versions v on v.id = f.version_id join models m on m.id = v.model_id
      join endpoints e on e.id = ${worker.endpointId} and e.account_id = m.account_id
      where f.blob_id = ${blobId}`,
  );
  return holders.some(({ name, allow, isServed }) => isServed || nameMatcher(allow)(name));
}
