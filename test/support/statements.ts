import type { Logger } from "drizzle-orm";
import type { Context } from "../../server/core/context.ts";

/** What a process does by the clock, whatever it is asked: probes and key look-ups. */
const BACKGROUND = /^update "stores"|from "(stores|accounts)"/;

/** Runs `work` in the place of a flush, so that no real one is beside it. */
async function betweenFlushes(ctx: Context, work: () => Promise<unknown>): Promise<void> {
  let hasRun = false;
  const inPlace = async (): Promise<void> => {
    hasRun = true;
    await work();
  };
  while (!hasRun) await ctx.flushes.run("tally", inPlace);
}

/** The SQL statements that a process with no jobs sends while `work` runs. */
export async function statementsDuring(ctx: Context, work: () => Promise<unknown>): Promise<string[]> {
  const { session } = ctx.db._;
  const logger: Logger = Reflect.get(session, "logger");
  const statements: string[] = [];
  await betweenFlushes(ctx, () => {
    Reflect.set(session, "logger", { logQuery: (text: string) => statements.push(text) });
    return work().finally(() => Reflect.set(session, "logger", logger));
  });
  return statements.filter((text) => !BACKGROUND.test(text));
}
