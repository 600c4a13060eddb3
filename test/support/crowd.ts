// The rows of a busy installation, made by SQL. No object exists for them.
//
// An account for every 1,000 blobs, and a model with its endpoint for every 100. The operator's account has half of
// the models, and all of their replicas are on its one network volume. A model has five versions of 20 files of its
// own, and one file that its whole account shares. Of those versions, 4 is live, 3 is the rollback target, 2 is
// still cached, and 1 and 0 are only at home. Every fifth endpoint is lazy. What is pinned is the coldest.

import { HALF_LIFE_MS } from "../../server/core/volumes/heat.ts";
import { withConnection } from "./servers.ts";

const BLOBS_PER_ENDPOINT = 100;
/** Accounts that have fills waiting for a store that is down. Their backlog grows with the rest. */
const BUSY_ACCOUNTS = 4;
/** Scattered, as real ids are, and with their version and variant, or no record of these rows could be written. */
export const id = (kind: string, number: string): string =>
  `overlay(overlay(md5('${kind}' || ${number}) placing '4' from 13) placing '8' from 17)::uuid`;

function statements(blobs: number): string {
  const endpoints = blobs / BLOBS_PER_ENDPOINT;
  const others = Math.ceil(blobs / 1000) - 1;
  const nowAsHeat = `extract(epoch from now())::float8 * 1000 / ${HALF_LIFE_MS}`;
  return `
    create temporary table owner as
      select 0 as a, account_id, id as home_id, ${id("cache", "0")} as cache_id from volumes where kind = 'global'
      union all select a, ${id("account", "a")}, ${id("home", "a")}, ${id("cache", "a")} from generate_series(1, ${others}) a;
    create temporary table model as
      select m, owner.*, m % 10 in (8, 9) as lazy from generate_series(0, ${endpoints - 1}) m
      join owner on a = case when m % 2 = 0 then 0 else 1 + m / 2 % ${others} end;
    create temporary table version as
      select model.*, v, ${id("version", "m * 5 + v")} as version_id, 'rel-' || left(md5('r' || m * 5 + v), 12) as release_id
      from model, generate_series(0, 4) v;
    create temporary table blob as
      select *, sha256(uuid_send(blob_id)) as chunk_sums, (1 + abs(hashint4(n)) % 8) * 1048576::bigint as size,
        ${nowAsHeat} - v * 2 - (n % 1000) / 1000.0 as heat
      from (
        select account_id, home_id, cache_id, v, lazy, version_id, 'shard-' || f as path, n, ${id("blob", "n")} as blob_id
        from version, generate_series(0, 19) f, lateral (select m * 100 + v * 20 + f as n) number
        union all select account_id, home_id, cache_id, 4, false, null, 'LICENSE', -1 - a, ${id("blob", "-1 - a")} from owner
      ) listed;

    insert into accounts (id, name) select account_id, 'account-' || a from owner where a > 0;
    insert into volumes (id, account_id, name, kind, store, sampled_at)
      select home_id, account_id, 'global', 'global', 'global', now() from owner where a > 0
      union all select cache_id, account_id, 'cache', 'network', 'eu', now() from owner;
    insert into blobs (id, account_id, size, digest, chunk_sums, block_sums, may_be_loose)
      select blob_id, account_id, size, encode(sha256(int8send(size) || chunk_sums), 'hex'), chunk_sums,
        substring(chunk_sums for (size / 262144)::int), false from blob;
    insert into models (id, account_id, name, home_id, retention)
      select ${id("model", "m")}, account_id, 'model-' || m, home_id, case when m % 2 = 1 then '{"keep":3}'::jsonb end from model;
    insert into version_files (version_id, path, kind, blob_id)
      select version_id, path, 'file', blob_id from blob where n >= 0
      union all select version_id, 'LICENSE', 'file', ${id("blob", "-1 - a")} from version;
    insert into versions (id, model_id, hash, labels, files, bytes, created_at)
      select version_id, ${id("model", "m")}, hash, '{}', files, bytes, now() - (5 - v) * interval '1 day' from version join (
        select f.version_id, count(*) as files, sum(size) as bytes, left(encode(sha256(string_agg(
          convert_to(f.path, 'UTF8') || '\\x0066696c6500'::bytea || convert_to(digest || chr(10), 'UTF8'), ''::bytea order by f.path)), 'hex'), 40) as hash
        from version_files f join blobs on id = blob_id group by 1
      ) made using (version_id);
    insert into tags (model_id, name, version_id)
      select ${id("model", "m")}, case when v = 4 then 'prod' else 'v' || v end, version_id from version;
    insert into endpoints (id, account_id, name, mounts, lazy, pin, allow)
      select ${id("endpoint", "m")}, account_id, 'endpoint-' || m,
        jsonb_build_array(jsonb_build_object('model', 'model-' || m, 'tag', 'prod', 'subdir', '')), lazy, '[]', '[]' from model;
    insert into attachments select ${id("endpoint", "m")}, cache_id from model;
    insert into releases (id, endpoint_id, state, models, files, bytes, expires_at)
      select release_id, ${id("endpoint", "m")}, (array['retired', 'previous', 'live'])[v - 1],
        jsonb_build_array(jsonb_build_object('model', 'model-' || m, 'tag', 'prod', 'subdir', '', 'version', hash)),
        files, bytes, case when v = 2 then now() + interval '1 day' end
      from version join versions on id = version_id where v >= 2;
    insert into release_versions select release_id, version_id from version where v >= 2;
    insert into release_files (release_id, path, kind, blob_id, pinned)
      select release_id, path, kind, blob_id, not lazy from version join version_files using (version_id) where v >= 2;

    -- The scrub of the global store is behind, and that of the region is not.
    insert into copies (blob_id, volume_id, store_name, role, state, size, written_bytes, checked_at)
      select blob_id, home_id, 'global', 'home', 'ready', size, size, now() - interval '1 year' from blob;
    insert into copies (blob_id, volume_id, store_name, role, state, size, written_bytes, checked_at, created_at, known_heat, pinned_by)
      select blob_id, cache_id, 'eu', 'replica', 'ready', size, size, now(), now() - interval '3 days', heat,
        case when lazy then null when v = 4 then 'live' when v = 3 then 'previous' end
      from blob where v >= 2;
    update copies set pinned_by = pinning_state(volume_id, blob_id)
      where role = 'replica' and blob_id = any(array(select blob_id from blob where n < 0));
    insert into copies (blob_id, volume_id, store_name, role, state, size, delete_at)
      select blob_id, cache_id, 'eu', 'replica', 'deleting', size, now() - interval '1 minute' from blob where v = 1 and n % 4 = 0;
    insert into volume_totals (volume_id, role, state, pinned_by, bytes)
      select volume_id, role, state, pinned_by, sum(size) from copies group by 1, 2, 3, 4;
    update volumes set size = (select 2 * sum(bytes) from volume_totals where volume_id = volumes.id) where kind = 'network';
    insert into reads (volume_id, blob_id, heat) select cache_id, blob_id, heat from blob where v >= 2;
    insert into pulls select release_id, date_trunc('minute', now()), 1 from version where v = 4;
    insert into usage (volume_id, day) select id, current_date - ago from volumes, generate_series(0, 29) ago on conflict do nothing;
    insert into uploads (kind, account_id, home_id, result) select 'write', account_id, home_id, '{"state":"written"}' from version;
    insert into jobs (key, kind, subject, account_id, store, priority, due_at)
      select 'copy:fill:' || blob_id || ':' || home_id, 'copy', jsonb_build_object('reason', 'fill', 'blobId', blob_id, 'volumeId', home_id),
        account_id, 'global', 2, now() - interval '1 hour'
      from blob where v = 0 and n % 4 = 0 and account_id in (select account_id from owner where a < ${BUSY_ACCOUNTS});`;
}

/** Fills an installation that has the stores `global` and `eu`, and nothing else yet. Needs a superuser. */
export function seedCrowd(databaseUrl: string, blobs: number): Promise<void> {
  return withConnection(databaseUrl, async (client) => {
    // Without foreign keys and triggers it takes a fraction of the time. `checkTables` accepts the result.
    await client.unsafe("set session_replication_role = replica; set work_mem = '256MB'; set jit = off");
    await client.unsafe(statements(blobs));
    await client.unsafe("vacuum analyze");
  });
}
