// Stores that the database knows and the configuration lacks. One may have been left out by mistake, so its rows stay
// until the operator says to forget it (invariant 7).

import { sql } from "drizzle-orm";
import type { Context } from "../context.ts";
import { arrayOf, type Database, rows } from "../database.ts";
import { jobKey } from "../jobs/queue.ts";

/** The removed stores that have not been forgotten. Until one is, it has at least its `delete` job. */
export async function removedStores(db: Database, { stores }: Context["configuration"]): Promise<string[]> {
  const found = await rows<{ name: string }>(
    db,
    sql`
      select name from stores s where name <> all(${arrayOf(stores.keys(), "text")}) and (
        exists (select from jobs where key = ${jobKey("delete", { store: sql`s.name` })}) or exists (
          select from volumes v where store = s.name
            and (deleted_at is null or exists (select from copies where volume_id = v.id))))
      order by name`,
  );
  return found.map(({ name }) => name);
}

export function describeRemoved(store: string): { message: string; hint: string } {
  return {
    message: `The store "${store}" is no longer in the configuration.`,
    hint: `Put it back or, if it is gone for good, have the operator run: warmstart store forget ${store}`,
  };
}

export function explainRemoved(store: string): string {
  const { message, hint } = describeRemoved(store);
  return `${message} ${hint}`;
}
