import { sql } from "drizzle-orm";
import type { Stuck } from "../../../../protocol/wire/monitoring.ts";
import { type Database, fromNow, isoOf, rows } from "../../database.ts";

const DAY_MS = 86_400_000;
const WARN_AHEAD_MS = 7 * DAY_MS;
/** An endpoint that has scaled to zero, or a monthly pipeline, still needs its key. */
const IN_USE_FOR_MS = 35 * DAY_MS;

interface EndingKey {
  id: string;
  name: string;
  role: string;
  account: string;
  endpoint: string | null;
  expiresAt: string;
}

/** The keys in use that expire within a week, the soonest first. With no account, those of all accounts. */
export async function endingKeys(db: Database, accountId: string | undefined, most: number): Promise<Stuck[]> {
  const found = await rows<EndingKey>(
    db,
    sql`
      select k.access_key_id as id, k.name, k.role, a.name as account, e.name as endpoint,
        ${isoOf(sql`k.expires_at`)} as "expiresAt"
      from keys k join key_uses u on u.key_id = k.id join accounts a on a.id = k.account_id
        left join endpoints e on e.id = k.endpoint_id
      where k.revoked_at is null and k.expires_at > now() and k.expires_at <= ${fromNow(WARN_AHEAD_MS)}
        and u.used_at > ${fromNow(-IN_USE_FOR_MS)} ${accountId ? sql`and k.account_id = ${accountId}` : sql``}
      order by k.expires_at, k.id limit ${most}`,
  );
  return found.map(({ id, name, role, account, endpoint, expiresAt }) => ({
    kind: "key",
    message: `The ${role} key "${name}" (${id})${accountId ? "" : ` of the account "${account}"`} is in use, and expires at ${expiresAt}.`,
    hint: `Before then, run \`warmstart key create\` with a key that lasts longer, and hand the new one out. Then: warmstart key revoke ${id}`,
    endpoint: endpoint ?? undefined,
  }));
}
