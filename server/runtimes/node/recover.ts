import type { Recovery } from "../../../protocol/wire/upkeep.ts";
import { replaceLostSecret } from "../../core/keys/rotation.ts";
import { isServiceRunning, recover as replay, stopItFirst } from "../../core/recovery/recover.ts";
import { openDatabase } from "./database.ts";
import { findOrMakeSecret } from "./settings.ts";
import { type StartOptions, start } from "./start.ts";

interface RecoverOptions extends Omit<StartOptions, "jobs"> {
  lostSecret?: boolean;
  deleteStrays?: boolean;
}

/** Replays the records in a process that answers no requests and runs no jobs. */
export async function recover(options: RecoverOptions): Promise<Recovery> {
  const { environment, data, lostSecret } = options;
  const { db, close } = await openDatabase(environment.DATABASE_URL, data);
  let isBesideService: boolean;
  try {
    isBesideService = await isServiceRunning(db);
    if (lostSecret && isBesideService) throw stopItFirst();
    if (lostSecret) await replaceLostSecret(db, await findOrMakeSecret(options, "WARMSTART_SECRET"));
  } finally {
    await close();
  }
  const { ctx, stop } = await start({ ...options, jobs: false });
  return replay(ctx, { deleteStrays: options.deleteStrays, isBesideService }).finally(stop);
}
