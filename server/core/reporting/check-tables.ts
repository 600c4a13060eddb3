import { type SQL, sql } from "drizzle-orm";
import type { Finding } from "../../../protocol/wire/upkeep.ts";
import { ACTIVE_STATES } from "../../../schema/blobs.ts";
import { IS_READABLE } from "../../../schema/endpoints.ts";
import { IS_REFERENCED } from "../copies/references.ts";
import { type Database, rows } from "../database.ts";
import { jobKey } from "../jobs/queue.ts";

/** For each rule, since one cause can break a million rows. */
export const MOST_FINDINGS = 100;

/** Each selects a sentence for every row that breaks a rule. As one statement, it sees one moment of a live system. */
const RULES: SQL[] = [
  sql`
    select format('%s@%s: the file %s has no good home copy.', m.name, left(v.hash, 12), to_json(f.path))
    from version_files f join blobs b on b.id = f.blob_id and b.size > 0
    join versions v on v.id = f.version_id join models m on m.id = v.model_id
    where not exists (
      select from copies where blob_id = b.id and volume_id = m.home_id and role = 'home'
        and (state = 'ready' or state = 'damaged' and object is not null))`,
  sql`
    select format('The file %s on "%s" has no good copy.', to_json(f.path), v.name)
    from volume_files f join blobs b on b.id = f.blob_id and b.size > 0 join volumes v on v.id = f.volume_id
    where not exists (select from copies where blob_id = b.id and volume_id = v.id and role = 'home' and state = 'ready')`,
  sql`
    select format('The blob %s has no sums, and no job will take them.', id) from blobs b
    where digest is null and claimant = '' and exists (select from copies where blob_id = b.id and state in ('checking', 'ready'))
      and not exists (select from jobs where key = ${jobKey("sum", { blobId: sql`b.id` })})`,
  sql`
    select format('%s@%s: its files do not make its id, or its totals.', m.name, left(v.hash, 12))
    from versions v join models m on m.id = v.model_id cross join lateral (
      select count(*) filter (where f.kind <> 'folder') as files, sum(b.size) as bytes, left(encode(sha256(string_agg(
        convert_to(f.path, 'UTF8') || decode('00', 'hex') || convert_to(f.kind, 'UTF8') || decode('00', 'hex')
          || convert_to(b.digest || chr(10), 'UTF8'), ''::bytea order by f.path)), 'hex'), 40) as hash
      from version_files f join blobs b on b.id = f.blob_id where f.version_id = v.id
    ) made
    where (made.hash, made.files, made.bytes) is distinct from (v.hash, v.files, v.bytes)`,
  sql`
    select format('The blob %s does not match its size and sums.', digest) from blobs
    where digest <> encode(sha256(int8send(size) || chunk_sums), 'hex')
      or (digest is not null and length(block_sums) <> 4 * ceil(size / 1048576.0)
        and exists (select from copies where blob_id = blobs.id and state = 'ready'))`,
  sql`
    select format('%s:%s names a deleted version.', m.name, t.name)
    from tags t join versions v on v.id = t.version_id join models m on m.id = t.model_id where v.delete_at is not null`,
  sql`
    select format('The endpoint "%s" has no live release.', name) from endpoints e
    where not exists (select from releases where endpoint_id = e.id and state = 'live')`,
  sql`
    select format('The release %s lacks files, or has a deleted version.', r.id) from releases r
    where ${IS_READABLE} and (r.files <> (select count(*) from release_files where release_id = r.id and kind <> 'folder') or exists (
      select from release_versions held join versions v on v.id = held.version_id
      where held.release_id = r.id and v.delete_at is not null))`,
  sql`
    select format('A compile cache of the release %s has no good copy.', release_id) from compile_caches c
    where upload_id is null and not exists (select from copies where blob_id = c.blob_id and state = 'ready')`,
  sql`
    select distinct format('The release %s has compile caches, though it has ended or its endpoint keeps none.', r.id)
    from compile_caches join releases r on r.id = release_id join endpoints e on e.id = r.endpoint_id
    where r.is_dropped or not e.compile_cache`,
  sql`
    select format('The volume "%s" holds %s bytes, and its size is %s.', v.name, sum(c.size), v.size)
    from volumes v join copies c on c.volume_id = v.id and c.state in ${ACTIVE_STATES}
    group by v.id having sum(c.size) > v.size`,
  sql`
    select format('The totals of the volume "%s" are off by %s bytes, for its %s copies that are %s.', v.name, sum(bytes), role, state)
    from (
      select volume_id, role, state, pinned_by, bytes from volume_totals
      union all select volume_id, role, state, pinned_by, -size from copies
    ) both_ways join volumes v on v.id = volume_id
    group by v.id, role, state, pinned_by having sum(bytes) <> 0`,
  sql`
    select format('The copy %s is noted as pinned by %s, and is pinned by %s.', c.id, coalesce(c.pinned_by, 'nothing'), coalesce(p.state, 'nothing'))
    from copies c left join (
      select distinct on (a.volume_id, f.blob_id) a.volume_id, f.blob_id, r.state
      from attachments a join releases r on r.endpoint_id = a.endpoint_id and r.state in ('live', 'warming', 'previous')
      join release_files f on f.release_id = r.id and f.pinned
      order by a.volume_id, f.blob_id, r.state <> 'live', r.state <> 'warming'
    ) p on (p.volume_id, p.blob_id) = (c.volume_id, c.blob_id) and c.role = 'replica'
    where c.pinned_by is distinct from p.state`,
  sql`
    select format('The copy %s is %s, and no job will take it further.', id, state) from copies c
    where state <> 'ready' and not exists (select from jobs where key = case
      when state = 'checking' and object is not null then ${jobKey("sum", { blobId: sql`blob_id` })}
      when state = 'checking' and (select digest is null from blobs where id = blob_id) then ${jobKey("collect", {})}
      when state = 'checking' then ${jobKey("verify", { copyId: sql`c.id` })}
      when state = 'damaged' then ${jobKey("restore", { blobId: sql`blob_id`, volumeId: sql`volume_id` })}
      when state = 'writing' and role = 'replica' then ${jobKey("fill", { blobId: sql`blob_id`, volumeId: sql`volume_id` })}
      when state = 'writing' and role = 'compact' then ${jobKey("compact", { blobId: sql`blob_id`, volumeId: sql`volume_id` })}
      when state = 'writing' and role = 'delta' then ${jobKey("compact", { blobId: sql`blob_id`, volumeId: sql`volume_id`, against: sql`against` })}
      else ${jobKey("collect", {})} end)`,
  sql`
    select format('The record %s is not written, and no job will write it.', name) from records
    where body is not null and not exists (select from jobs where key = ${jobKey("record", { name: sql`name` })})`,
  sql`
    select format('The account "%s" has changes that are in no record, and no job will record them.', name) from accounts a
    where exists (select from unrecorded where account_id = a.id)
      and not exists (select from jobs where account_id = a.id and task = 'record' and waits_for is null and subject->>'accountId' is not null)`,
  sql`
    select format('The release %s is warming, and no job will switch to it.', id) from releases
    where state = 'warming' and canary_at is null and not exists (select from jobs where key = ${jobKey("rollout", { endpointId: sql`endpoint_id` })})`,
  sql`
    select format('Nothing references the copy %s, and collection will not find it.', copies.id)
    from copies join blobs on blobs.id = copies.blob_id
    where state <> 'deleting' and not may_be_loose and not ${IS_REFERENCED}`,
];

const WARNINGS: SQL[] = [
  sql`
    select format('The standby is behind by %s keys, endpoints or versions. Without the database, workers would get what it has.', count(*))
    from (
      select subject from standby_objects where body is not null and created_at < now() - interval '1 minute'
      union select subject from standby_versions where (is_stale or draft is not null) and rests_until < now() - interval '1 minute'
        and not exists (select from jobs where key = ${jobKey("record", { versionId: sql`version_id` })} and failures = 0)
    ) behind having count(*) > 0`,
  sql`select distinct format('A published file is lost, since %s.', problem) from copies where state = 'damaged' and object is not null`,
  sql`
    select format('Records that are not yet in the global store: %s. Only the database has their changes.', count(*))
    from (select created_at from records where body is not null union all select created_at from unrecorded) unwritten
    where created_at < now() - interval '1 minute' having count(*) > 0`,
  sql`
    select format('Strays in the store "%s": %s. They are former replicas, compile caches, files or deleted content that nothing names. To delete them, give the service''s --config or --data to: warmstart recover --delete-strays', store, count(*))
    from strays where delete_at is null group by store`,
];

/** Checks what the invariants say of the database alone. */
export async function checkTables(db: Database): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const rule of [...RULES, ...WARNINGS]) {
    const level: Finding["level"] = RULES.includes(rule) ? "broken" : "warning";
    const query = sql`select ${level}::text as level, message from (${rule}) found(message) limit ${MOST_FINDINGS}`;
    findings.push(...(await rows<Finding>(db, query)));
  }
  return findings;
}
