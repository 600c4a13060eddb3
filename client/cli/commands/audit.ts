import type { Command } from "commander";
import { shortVersion } from "../../../protocol/names.ts";
import { parseDuration } from "../../../protocol/quantities.ts";
import type { AuditEntry } from "../../../protocol/wire/accounts.ts";
import { nonEmpty, reading, wholeNumber, withAccount } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { table } from "../text.ts";

const USUAL_ENTRIES = 50;
const MOST_ENTRIES = 1_000_000;

interface AuditFlags {
  action?: string;
  by?: string;
  since?: number;
  limit: number;
  account?: string;
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).join(",");
  return typeof value === "string" ? value.replace(/(?<=^|@)[0-9a-f]{40}\b/, shortVersion) : JSON.stringify(value);
}

function rowOf({ at, key, action, subject, details }: AuditEntry): string[] {
  const facts = Object.entries(details).flatMap(([name, value]) => (textOf(value) ? `${name}=${textOf(value)}` : []));
  return [at.slice(0, 19).replace("T", " "), key?.name ?? "(service)", action, textOf(subject), facts.join(" ")];
}

export function addAuditCommand(program: Command): void {
  const command = program
    .command("audit")
    .description("show who changed what, newest first")
    .argument("[subject]", "a model, NAME:TAG, an endpoint, a key's name or a vol:// place")
    .option("--action <action>", "only this action, such as tag.move, or tag for all that start so", nonEmpty)
    .option("--by <key>", "only the changes made by this key, given by its name or id", nonEmpty)
    .option("--since <duration>", "only the changes that are this recent, such as 2h", reading(parseDuration))
    .option("--limit <count>", "how many to show", wholeNumber(1, MOST_ENTRIES), USUAL_ENTRIES);
  withAccount(command).action(async (subject: string | undefined, { since, limit, ...filter }: AuditFlags) => {
    const { client, view, print } = invocationOf(command);
    const entries: AuditEntry[] = [];
    for await (const entry of client.audit({ ...filter, subject, withinMs: since && Math.ceil(since) })) {
      if (entries.length === limit) {
        view.onNote("There are older changes. Raise --limit to see them.");
        break;
      }
      entries.push(entry);
    }
    const header = ["TIME (UTC)", "KEY", "ACTION", "SUBJECT", "DETAILS"];
    print(entries, entries.length > 0 ? table([header, ...entries.map(rowOf)]) : ["No such change is recorded."]);
  });
}
