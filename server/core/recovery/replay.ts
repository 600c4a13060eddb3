// What every step of one account's recovery shares.

import { getTableColumns } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import type { Recovery } from "../../../protocol/wire/upkeep.ts";
import { lockAccount } from "../accounts/accounts.ts";
import { openWith, seal, secretsOf } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";
import { type Transaction, transact } from "../database.ts";
import { withoutRecords } from "../records/changes.ts";
import type { StoreListings } from "./objects.ts";
import type { AccountState } from "./state.ts";

export interface Replay {
  ctx: Context;
  accountId: string;
  state: AccountState;
  listings: StoreListings;
  report: Recovery;
}

/** Runs a step under the account's lock. If a deadlock makes it run again, the report forgets the first try. */
export function replayStep<T>({ ctx, accountId, report }: Replay, work: (tx: Transaction) => Promise<T>): Promise<T> {
  const before = structuredClone(report);
  return transact(ctx, async (tx) => {
    Object.assign(report, structuredClone(before));
    await lockAccount(tx, accountId);
    return work(tx);
  });
}

/** Replays rows that hold credentials. In a rotation they are recorded again, since only the old secret may open them. */
export function replaySealed(replay: Replay, work: (tx: Transaction) => Promise<void>): Promise<void> {
  return replayStep(replay, (tx) =>
    replay.ctx.oldSecret === undefined ? withoutRecords(tx, () => work(tx)) : work(tx),
  );
}

/** A recorded credential, sealed for this database. Nothing if the secret that sealed it is not at hand. */
export async function reseal(ctx: Context, tx: Transaction, owner: string, old: string): Promise<string | undefined> {
  const text = secretsOf(ctx)
    .map((secret) => openWith(secret, owner, old))
    .find((each) => each !== undefined);
  return text === undefined ? undefined : seal(ctx, tx, owner, text);
}

/** A recorded row as values for its table. A column that is newer than the record is left out. */
export function valuesFor<Table extends PgTable>(table: Table, row: Record<string, unknown>): Table["$inferInsert"] {
  const values = Object.entries(getTableColumns(table))
    .filter(([name]) => name in row)
    .map(([name, { dataType }]) => [name, dataType === "date" && row[name] ? new Date(String(row[name])) : row[name]]);
  return Object.fromEntries(values);
}
