// Looks at the stores with none of the product's code.

import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { paginateListObjectsV2 } from "@aws-sdk/client-s3";
import { query, s3Client } from "../support/servers.ts";
import type { Bucket, Cluster } from "./cluster.ts";

/** Written once and kept, for recovery. */
const RECORDS = "records/";
const STANDBY = "standby/";

/** The latest state of each key, endpoint and version that is served, and the pages that those name. */
const CURRENT_STANDBY = `select jsonb_array_elements_text(pages || to_jsonb(key)) as key from (
  select distinct on (subject) * from standby_objects where pages is not null order by subject, made_at desc) latest
  where subject not like 'versions/%' or subject in (
    select subject from standby_versions where version_id in (select version_id from release_versions))`;

async function keysIn({ url, name }: Bucket): Promise<string[]> {
  const client = s3Client(url);
  const keys: string[] = [];
  for await (const { Contents = [] } of paginateListObjectsV2({ client }, { Bucket: name }))
    keys.push(...Contents.map(({ Key = "" }) => Key));
  client.destroy();
  return keys.filter((key) => !key.startsWith(RECORDS));
}

export async function objectsIn({ buckets }: Cluster): Promise<string[]> {
  const lists = buckets.map(async (bucket) => (await keysIn(bucket)).map((key) => `${bucket.store}/${key}`));
  return (await Promise.all(lists)).flat();
}

/**
 * From MinIO's folder, since its API lists uploads only by their exact key, or from a cache that dies with it. A folder
 * with no `xl.meta` is no upload: it is what a kill or a late part leaves, and only MinIO's own purge can remove it.
 */
function uploadsIn(folder: string): string[] {
  const top = join(folder, "data/.minio.sys/multipart");
  return readdirSync(top)
    .flatMap((keyHash) => readdirSync(join(top, keyHash)).map((id) => join(top, keyHash, id)))
    .filter((upload) => existsSync(join(upload, "xl.meta")));
}

/** At rest, the stores hold the ready copies, the current standby and nothing else. Gives each difference, and counts the copies. */
export async function findLeaks({ buckets, databaseUrl }: Cluster): Promise<{ leaks: string[]; objects: number }> {
  const leaks: string[] = [];
  let objects = 0;
  for (const bucket of buckets) {
    const ofStore = `select 'blobs/' || c.id as key from copies c join volumes v on v.id = c.volume_id
      where c.state = 'ready' and v.store = '${bucket.store}'`;
    const wanted = bucket.store === "global" ? `${ofStore} union ${CURRENT_STANDBY}` : ofStore;
    const ready = new Set((await query(databaseUrl, wanted)).map(({ key }) => String(key)));
    for (const key of await keysIn(bucket)) {
      if (!key.startsWith(STANDBY)) objects++;
      if (!ready.delete(key)) leaks.push(`The store "${bucket.store}" has a leaked object, ${key}.`);
    }
    leaks.push(...[...ready].map((key) => `The store "${bucket.store}" lacks ${key}, which is ready.`));
  }
  for (const folder of new Set(buckets.map((bucket) => bucket.folder)))
    leaks.push(...uploadsIn(folder).map((upload) => `A multipart upload is still open: ${upload}.`));
  return { leaks, objects };
}
