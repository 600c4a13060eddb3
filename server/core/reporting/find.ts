// Finds an account's models, endpoints, volumes and files by a part of their names.

import { type SQL, sql } from "drizzle-orm";
import type { FindQuery, Match, Matches } from "../../../protocol/wire/search.ts";
import { IS_LISTED } from "../../../schema/models.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { only, rows } from "../database.ts";
import { hasText, MOST_SEARCHED } from "../search.ts";

export async function findByName({ db }: Context, { accountId }: Caller, query: FindQuery): Promise<Matches> {
  const { search, limit } = query;
  const isOwn = sql`account_id = ${accountId}`;
  const lists: [Match["kind"], SQL][] = [
    ["model", sql`select name from models where ${isOwn} and ${IS_LISTED}`],
    ["endpoint", sql`select name from endpoints where ${isOwn}`],
    ["volume", sql`select name from volumes where ${isOwn} and deleted_at is null`],
    [
      "file",
      sql`
      select path as name, v.name as volume from volumes v join volume_files on volume_id = v.id
      where ${isOwn} and deleted_at is null and path not like '%/'`,
    ],
    [
      "file",
      sql`
      select path as name, m.name as model, v.hash as version from models m, lateral (
        select id, hash from versions where model_id = m.id and delete_at is null order by created_at desc limit 1
      ) v join version_files on version_id = v.id where ${isOwn} and kind <> 'folder'`,
    ],
  ];
  const matches: Matches = { items: [], more: false };
  for (const [kind, list] of lists) {
    const searching = sql`
      with seen as (${list} limit ${MOST_SEARCHED})
      select (select count(*) = ${MOST_SEARCHED} from seen) as "isCut", (select coalesce(json_agg(best), '[]') from (
        select * from seen where ${hasText(search, sql`name`)} order by length(name), seen limit ${limit + 1}) best) as found`;
    const { found, isCut } = only(await rows<{ found: Omit<Match, "kind">[]; isCut: boolean }>(db, searching));
    const room = limit - matches.items.filter((match) => match.kind === kind).length;
    matches.items.push(...found.slice(0, room).map((match) => ({ kind, ...match })));
    matches.more ||= isCut || found.length > room;
  }
  return matches;
}
