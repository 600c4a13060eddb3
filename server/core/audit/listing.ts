import { and, desc, eq, gte, lt, or, type SQL, sql } from "drizzle-orm";
import type { AuditEntry, AuditQuery } from "../../../protocol/wire/accounts.ts";
import type { Page } from "../../../protocol/wire/common.ts";
import { auditLog } from "../../../schema/audit.ts";
import { accountMeant } from "../accounts/accounts.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";
import { fromNow, mapPage, toPage } from "../database.ts";
import { countOf, hasText, MOST_SEARCHED } from "../search.ts";

/** A model's name finds its tags and versions too, and a place all that is below it. */
function isAbout(typed: string): SQL | undefined {
  const subject = typed.replace(/\/+$/, "");
  const parts = (subject.startsWith("vol://") ? ["/"] : [":", "@"]).map(
    (mark) => sql`starts_with(subject, ${subject + mark})`,
  );
  const isItsRename = sql`(action = 'model.rename' and details->>'from' = ${subject})`;
  return or(eq(auditLog.subject, subject), isItsRename, ...parts);
}

/** Newest first. */
export async function listChanges(ctx: Context, caller: Caller, query: AuditQuery): Promise<Page<AuditEntry>> {
  const { cursor, subject, action, by, withinMs } = query;
  const accountId = await accountMeant(ctx.db, caller, query.account);
  const isListed = and(
    eq(auditLog.accountId, accountId),
    subject ? isAbout(subject) : undefined,
    action ? sql`${action} in (action, split_part(action, '.', 1))` : undefined,
    by ? or(eq(auditLog.keyId, by), eq(auditLog.keyName, by)) : undefined,
    withinMs ? gte(auditLog.at, fromNow(-withinMs)) : undefined,
  );
  const isFound = hasText(query.search, auditLog.subject, auditLog.action, auditLog.keyName);
  const isAhead = and(isListed, cursor ? lt(auditLog.id, Number(cursor)) : undefined);
  const ids = ctx.db.select({ id: auditLog.id }).from(auditLog).where(isAhead).orderBy(desc(auditLog.id));
  const [lastSearched] = query.search ? await ids.offset(MOST_SEARCHED).limit(1) : [];
  const found = await ctx.db
    .select()
    .from(auditLog)
    .where(and(isAhead, isFound, lastSearched && gte(auditLog.id, lastSearched.id)))
    .orderBy(desc(auditLog.id))
    .limit(query.limit + 1);
  const page = toPage(found, query, ({ id }) => String(id));
  const count = await countOf(ctx.db, query, auditLog, isListed, isFound);
  return mapPage(
    { ...page, cursor: page.cursor ?? lastSearched?.id.toString(), count },
    ({ at, keyId, keyName, action, subject, details }) => ({
      at: at.toISOString(),
      key: keyId === null ? undefined : { id: keyId, name: keyName ?? "" },
      action,
      subject,
      details,
    }),
  );
}
