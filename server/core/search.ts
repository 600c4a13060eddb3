// Searching and counting, for any list.

import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import type { Count, SearchQuery } from "../../protocol/wire/common.ts";
import { type Database, only, rows } from "./database.ts";

/** Nobody pages further, and counting on would take ever longer. */
const MOST_COUNTED = 10_000;
/** The rows that one request searches, in a list that can have millions. It takes some tens of milliseconds. */
export const MOST_SEARCHED = 50_000;

/** True where one of the values has the text, in any case. It is no pattern, so `%` and `_` mean themselves. */
export function hasText(text: string | undefined, ...values: SQLWrapper[]): SQL {
  if (!text) return sql`true`;
  // The columns that sort by bytes have a collation that knows only the case of ASCII.
  const tests = values.map((value) => sql`strpos(lower((${value})::text collate "default"), lower(${text}::text)) > 0`);
  return sql`(${sql.join(tests, sql` or `)})`;
}

/** How many rows of `from` are listed, if the query asks. `isFound` is tried on `MOST_SEARCHED` of them at most. */
export async function countOf(
  db: Database,
  query: Pick<SearchQuery, "count" | "search">,
  from: SQLWrapper,
  isListed: SQL | undefined,
  isFound: SQL,
): Promise<Count | undefined> {
  if (!query.count) return undefined;
  const most = query.search ? MOST_SEARCHED : MOST_COUNTED;
  const counting = sql`
    select least(count(*) filter (where found), ${most})::int as total, count(*) > ${most} as more
    from (select ${isFound} as found from ${from} where ${isListed} limit ${most + 1}) seen`;
  return only(await rows<Count>(db, counting));
}
