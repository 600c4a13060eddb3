import { replaceLostSecret } from "../../core/access/rotation.ts";
import { recover as replay } from "../../core/recovery/recover.ts";
import type { Recovery } from "../../protocol/wire/upkeep.ts";
import { secretFrom } from "./data-folder.ts";
import { openDatabase } from "./database.ts";
import { type StartOptions, start } from "./start.ts";

export interface RecoverOptions extends Pick<StartOptions, "environment" | "data" | "config" | "log"> {
  lostSecret?: boolean;
  deleteStrays?: boolean;
}

/** Replays the records in a process that answers no requests and runs no jobs. */
export async function recover(options: RecoverOptions): Promise<Recovery> {
  if (options.lostSecret) {
    const { environment, data } = options;
    const secret = await secretFrom(environment, data, "WARMSTART_SECRET");
    const { db, close } = await openDatabase(environment.DATABASE_URL, data);
    await replaceLostSecret(db, secret).finally(close);
  }
  const { ctx, stop } = await start({ ...options, jobs: false });
  return replay(ctx, options).finally(stop);
}
