import { and, eq, type SQL, sql } from "drizzle-orm";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { Key, KeyQuery } from "../../../protocol/wire/accounts.ts";
import type { Page } from "../../../protocol/wire/common.ts";
import { endpoints } from "../../../schema/endpoints.ts";
import { keys } from "../../../schema/keys.ts";
import { accountMeant } from "../accounts/accounts.ts";
import type { Access } from "../accounts/grants.ts";
import { volumesOf } from "../accounts/volumes.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { type Database, only, toPage } from "../database.ts";

const STATE = sql<Key["state"]>`
  case when ${keys.revokedAt} is not null then 'revoked' when ${keys.expiresAt} <= now() then 'expired' else 'active' end`;

export const IS_ACTIVE = sql`${STATE} = 'active'`;

/** By name, and then by id. */
export async function describeKeys(
  db: Database,
  accountId: string,
  where: SQL | undefined,
  limit = PAGE_FILES,
): Promise<Key[]> {
  const found = await db
    .select({ key: keys, state: STATE, endpoint: endpoints.name })
    .from(keys)
    .leftJoin(endpoints, eq(endpoints.id, keys.endpointId))
    .where(and(eq(keys.accountId, accountId), where))
    .orderBy(keys.name, keys.accessKeyId)
    .limit(limit);
  const volumes = new Map((await volumesOf(db, accountId)).map(({ id, name }) => [id, name]));
  return found.map(({ key, state, endpoint }) => {
    const places = (wanted: Access): string[] | undefined => {
      const granted = key.grants.flatMap(({ volumeId, path, access }) => {
        const volume = volumes.get(volumeId);
        return volume && access === wanted ? [formatPlace({ volume, path })] : [];
      });
      return granted.length > 0 ? granted : undefined;
    };
    return {
      id: key.accessKeyId,
      name: key.name,
      role: key.role,
      state,
      endpoint: endpoint ?? undefined,
      scope: key.scope ?? undefined,
      read: places("read"),
      write: places("write"),
      rateLimit: key.rateLimit ?? undefined,
      madeBy: key.madeBy,
      createdAt: key.createdAt.toISOString(),
      expiresAt: key.expiresAt?.toISOString(),
      revokedAt: key.revokedAt?.toISOString(),
    };
  });
}

export async function listKeys({ db }: Context, caller: Caller, query: KeyQuery): Promise<Page<Key>> {
  const [name = "", id = ""] = (query.cursor ?? "").split(" ");
  const isWanted = and(sql`(${keys.name}, ${keys.accessKeyId}) > (${name}, ${id})`, query.all ? undefined : IS_ACTIVE);
  const found = await describeKeys(db, await accountMeant(db, caller, query.account), isWanted, query.limit + 1);
  return toPage(found, query, (last) => `${last.name} ${last.id}`);
}

export async function describeKey(db: Database, accountId: string, id: string): Promise<Key> {
  return only(await describeKeys(db, accountId, eq(keys.accessKeyId, id)));
}
