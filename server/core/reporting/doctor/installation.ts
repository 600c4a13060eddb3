import type { Diagnosis } from "../../../../protocol/wire/upkeep.ts";
import type { Context } from "../../context.ts";
import { describeRemoved, removedStores } from "../../volumes/removed-stores.ts";
import { endingKeys } from "../stuck/keys.ts";

const MOST_KEYS = 100;

/** What the tables say that the operator should see to. It needs a database that works, with all its migrations. */
export async function examineInstallation(
  { db, configuration }: Pick<Context, "db" | "configuration">,
  database: Diagnosis[],
): Promise<Diagnosis[]> {
  if (!database.some(({ check, status }) => check === "migrations" && status === "ok")) return [];
  const warning =
    (part: Diagnosis["part"], check: string) =>
    ({ message, hint }: { message: string; hint: string }): Diagnosis => ({
      part,
      check,
      status: "warning",
      detail: message,
      fix: hint,
    });
  return [
    ...(await removedStores(db, configuration)).map(describeRemoved).map(warning("configuration", "stores")),
    ...(await endingKeys(db, undefined, MOST_KEYS)).map(warning("service", "keys")),
  ];
}
