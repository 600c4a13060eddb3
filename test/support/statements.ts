import type { Logger } from "drizzle-orm";
import type { Context } from "../../core/context.ts";

/** What a process does by the clock, whatever it is asked: probes, key look-ups and flushes. */
const BACKGROUND =
  /^update "stores"|from "(stores|accounts)"|^\s*insert into (reads|pulls|"usage"|"audit_log".*on conflict)/;

/** The SQL statements that a process with no jobs sends while `work` runs. */
export async function statementsDuring(ctx: Context, work: () => Promise<unknown>): Promise<string[]> {
  const { session } = ctx.db._;
  const logger: Logger = Reflect.get(session, "logger");
  const statements: string[] = [];
  Reflect.set(session, "logger", { logQuery: (text: string) => statements.push(text) });
  await work().finally(() => Reflect.set(session, "logger", logger));
  return statements.filter((text) => !BACKGROUND.test(text));
}
