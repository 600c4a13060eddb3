// Lists rows by their paths as S3 does, in a time that follows the page and not the table.

import type { SQL } from "drizzle-orm";
import { sql } from "drizzle-orm";
import type { Page } from "../../../protocol/wire/common.ts";
import type { Listing } from "../../stores/objects.ts";
import { pathOfEntry } from "../../stores/objects.ts";
import type { Database } from "../database.ts";
import { rows, toPage } from "../database.ts";

const LAST_CODE_POINT = 0x10ffff;
const SURROGATES = { first: 0xd800, after: 0xe000 };

/** The least text that is greater than all which start with `prefix`. Nothing if there is none. */
function successor(prefix: string): string | undefined {
  const points = [...prefix];
  const last = points.pop()?.codePointAt(0);
  if (last === undefined) return undefined;
  if (last === LAST_CODE_POINT) return successor(points.join(""));
  return points.join("") + String.fromCodePoint(last + 1 === SURROGATES.first ? SURROGATES.after : last + 1);
}

/** True of a `path` that starts so, in a form that an index can answer. */
export function isUnder(prefix: string): SQL {
  const end = successor(prefix);
  return end === undefined ? sql`path >= ${prefix}` : sql`(path >= ${prefix} and path < ${end})`;
}

/** The folder that a listing rolls a path up into, if it does. */
export function folderIn({ prefix, delimiter }: Listing, path: string): string | undefined {
  const at = delimiter && path.startsWith(prefix) ? path.indexOf(delimiter, prefix.length) : -1;
  return at < 0 ? undefined : path.slice(0, at + (delimiter?.length ?? 0));
}

/** A page of a subquery's rows, in the order of its column `path`. A folder is given as its path. */
export async function walk<Row extends { path: string }>(
  db: Database,
  all: SQL,
  listing: Listing,
): Promise<Page<Row | string>> {
  const found = await entriesOf<Row>(db, all, {
    ...listing,
    after: listing.cursor || listing.after,
    limit: listing.limit + 1,
  });
  return toPage(found, listing, pathOfEntry);
}

async function entriesOf<Row extends { path: string }>(
  db: Database,
  all: SQL,
  listing: Listing,
): Promise<(Row | string)[]> {
  const { prefix, delimiter, after = "", limit } = listing;
  const from = (start: SQL, count: number): SQL =>
    sql`select * from (${all}) listed where ${isUnder(prefix)} and ${start} order by path limit ${sql.raw(String(count))}`;
  const pastFolder = folderIn(listing, after) === after ? successor(after) : undefined;
  const start = pastFolder === undefined ? sql`path > ${after}` : sql`path >= ${pastFolder}`;
  if (!delimiter) return rows<Row>(db, from(start, limit));
  // Each step is one descent of the index, which leaps over the rest of a folder.
  const at = sql`strpos(substr(last.path, length(${prefix}::text) + 1), ${delimiter}::text)`;
  const leap = sql`case when ${at} > 0 then left(last.path, length(${prefix}::text) + ${at} - 1) || ${successor(delimiter) ?? ""}::text else last.path end`;
  const found = await rows<Row>(
    db,
    sql`
      with recursive steps as (
        select first.*, 1 as step from (${from(start, 1)}) first
        union all
        select next.*, step + 1 from steps last cross join lateral (${from(sql`path > last.path and path >= ${leap}`, 1)}) next
        where step < ${limit}
      )
      select * from steps order by step`,
  );
  return found.map((row) => folderIn(listing, row.path) ?? row);
}
