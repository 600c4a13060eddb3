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
  const sessions = [ctx.db, ctx.patientDb].flatMap((db) => db?._.session ?? []);
  const logger: Logger = Reflect.get(ctx.db._.session, "logger");
  const logWith = (each: Logger): void => {
    for (const session of sessions) Reflect.set(session, "logger", each);
  };
  const statements: string[] = [];
  await betweenFlushes(ctx, () => {
    logWith({ logQuery: (text) => statements.push(text) });
    return work().finally(() => logWith(logger));
  });
  return statements.filter((text) => !BACKGROUND.test(text));
}
