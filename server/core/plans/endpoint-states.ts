// The one statement that every resolve of an endpoint needs. Requests that arrive together share it.

import { sql } from "drizzle-orm";
import { IS_CANARY, IS_READABLE } from "../../../schema/endpoints.ts";
import type { Context } from "../context.ts";
import { PARTNER } from "../copies/delta-demand.ts";
import { homesOf } from "../copies/routing.ts";
import { asJson, type Database, preparedRows } from "../database.ts";
import type { EndpointQuery, EndpointState } from "../memory/remembered-plans.ts";
import { SEEN_TIMES } from "../standby/reading.ts";
import { DOWN_STORES } from "../stores.ts";
import type { Target } from "./route-files.ts";
import { isInArea, stampOf } from "./stamps.ts";

/** The caches of the row in `endpoints` that is called `e`, as a subquery. */
export const CACHES = sql`(
  select coalesce(json_agg(json_build_object('id', v.id, 'store', v.store, 'size', v.size)), '[]')
  from attachments a join volumes v on v.id = a.volume_id where a.endpoint_id = e.id)`;

/** `offset 0` makes each query a look-up by index, however many of them Postgres expects. */
const STATE_OF_ASKED = sql`
  select e.id, json_build_object(
      'release', r.id, 'models', r.models, 'down', ${DOWN_STORES}, 'caches', ${CACHES},
      'fillsMisses', r.state in ('live', 'warming'), 'isPlainOnly', not e.compact,
      'earlier', (select id from ${PARTNER} partner),
      'homes', ${homesOf(sql`select version_id from release_versions where release_id = r.id`)}
    )::text as target,
    json_build_object('live', side.live, 'canary', side.canary, 'percent', case when side.canary is null then 0 else e.canary end) as sides,
    ${stampOf(sql`asked."blobIds"`, isInArea(sql`asked.stores`, sql`asked."homeIds"`))} as stamp, ${SEEN_TIMES}
  from endpoints e, lateral (
    select (select id from releases where endpoint_id = e.id and state = 'live') as live,
      (select id from releases where endpoint_id = e.id and ${IS_CANARY}) as canary
    offset 0
  ) side, lateral (
    select * from releases r
    where id = coalesce(asked.release, case when asked."isCanary" then side.canary end, side.live)
      and endpoint_id = e.id and ${IS_READABLE}
    offset 0
  ) r
  where e.account_id = asked."accountId" and e.name = asked.name and coalesce(e.id = asked."endpointId", true)
  offset 0`;

async function readStates(db: Database, queries: EndpointQuery[]): Promise<Map<number, EndpointState>> {
  const found = await preparedRows<EndpointState & { place: number }>(
    db,
    sql`
      select place, state.*
      from jsonb_to_recordset(${asJson(queries.map((query, place) => ({ ...query, place })))}) asked(
          place int, "accountId" uuid, name text, "endpointId" uuid, release text, "isCanary" boolean,
          "blobIds" uuid[], stores text[], "homeIds" uuid[]),
        lateral (${STATE_OF_ASKED}) state`,
  );
  return new Map(found.map((state) => [state.place, state]));
}

/** Nothing if there is no such endpoint, or it has no such release. */
export function stateOfEndpoint({ db, lookUps }: Context, query: EndpointQuery): Promise<EndpointState | undefined> {
  return lookUps.run(query, (queries) => readStates(db, queries));
}

export function targetIn(state: EndpointState, accountId: string): Target {
  const found: Omit<Target, "files" | "accountId"> = JSON.parse(state.target);
  const files = sql`select path, kind, blob_id from release_files where release_id = ${found.release}`;
  return { ...found, accountId, files, isRemembered: true };
}
