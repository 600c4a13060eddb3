import { createInterface } from "node:readline/promises";
import { text } from "node:stream/consumers";
import { describeScope } from "../../../protocol/keys.ts";
import { shortVersion } from "../../../protocol/names.ts";
import type { AuditEntry, AuditQuery, Identity } from "../../../protocol/wire/accounts.ts";
import { firstGiven, readSettings, saveLogin } from "../../library/settings.ts";
import { Warmstart } from "../../library/warmstart.ts";
import type { CliCommand } from "../command.ts";
import { duration, nonEmpty, wholeNumber } from "../flags.ts";
import { formatTime, joined, listing } from "../text.ts";

const USUAL_ENTRIES = 50;
const MOST_ENTRIES = 1_000_000;

type AuditFlags = Pick<AuditQuery, "action" | "by" | "account" | "search"> & { since?: number; limit: number };

export function describeIdentity({ id, name, role, endpoint, account, scope, expiresAt }: Identity): string {
  const key = role === "operator" ? "the operator" : `the ${role} key "${name}"`;
  const limits = [
    role !== "operator" && id,
    scope && `scoped to ${describeScope(scope)}`,
    expiresAt && `expires ${formatTime(expiresAt)}`,
  ];
  const notes = limits.some(Boolean) ? ` (${joined(limits, "; ")})` : "";
  return `${key}${endpoint ? ` of the endpoint "${endpoint}"` : ""}${notes}, on the account "${account}"`;
}

async function readKey(): Promise<string> {
  if (!process.stdin.isTTY) return text(process.stdin);
  process.stderr.write("Key (not shown): ");
  // With no output, the line is read and not echoed.
  const terminal = createInterface({ input: process.stdin, terminal: true });
  const key = await new Promise<string>((resolve) => terminal.once("line", resolve).once("close", () => resolve("")));
  terminal.close();
  process.stderr.write("\n");
  return key;
}

export function addAccess(program: CliCommand): void {
  program
    .subcommand("login", "save a service's address and a key")
    .description("save a service's address, and a key read from stdin")
    .argument("[url]", "the service (default: $WARMSTART_URL, else the last login)")
    .run(async ({ command, globals, print }, typed?: string) => {
      const key = firstGiven(globals.key ?? (await readKey()), process.env.WARMSTART_KEY);
      if (!key) return command.error("No key was given on stdin. Try: warmstart login URL < FILE");
      const { url } = readSettings({ url: typed ?? globals.url, key });
      const identity = await new Warmstart({ url, key }).whoami();
      const file = await saveLogin(url, key, process.env);
      print({ url, ...identity }, [`Logged in to ${url} as ${describeIdentity(identity)}. Saved in ${file}.`]);
    });

  program.subcommand("whoami", "say which service and key are in use").run(async ({ client, print }) => {
    const identity = await client.whoami();
    print({ url: client.url, ...identity }, [`You are ${describeIdentity(identity)}, at ${client.url}.`]);
  });

  program
    .subcommand("account", "make accounts")
    .subcommand("create", "make an account, which shares nothing with the others; for the operator")
    .argument("<name>", "the new account's name")
    .run(async ({ client, print }, name: string) => {
      const advice = `Give it a key: warmstart key create NAME --role write --account ${name}`;
      print(await client.createAccount(name), [`Made the account "${name}". ${advice}`]);
    });
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).join(",");
  return typeof value === "string" ? value.replace(/(?<=^|@)[0-9a-f]{40}\b/, shortVersion) : JSON.stringify(value);
}

function auditRow({ at, key, action, subject, details }: AuditEntry): string[] {
  const facts = Object.entries(details).flatMap(([name, value]) => (textOf(value) ? `${name}=${textOf(value)}` : []));
  return [at.slice(0, 19).replace("T", " "), key?.name ?? "(service)", action, textOf(subject), facts.join(" ")];
}

export function addAudit(program: CliCommand): void {
  program
    .subcommand("audit", "show who changed what, newest first")
    .argument("[subject]", "a model, NAME:TAG, an endpoint, a key's name or a vol:// place")
    .option("--action <action>", "only this action, such as tag.move, or tag for all that start so", nonEmpty)
    .option("--by <key>", "only the changes made by this key, given by its name or id", nonEmpty)
    .option("--since <duration>", "only the changes that are this recent, such as 2h", duration)
    .withSearch("their subject, action or key's name")
    .option("--limit <count>", "how many to show", wholeNumber(1, MOST_ENTRIES), USUAL_ENTRIES)
    .withAccount()
    .run(async ({ client, view, print }, subject: string | undefined, { since, limit, ...filter }: AuditFlags) => {
      const entries: AuditEntry[] = [];
      for await (const entry of client.audit({ ...filter, subject, withinMs: since && Math.ceil(since) })) {
        if (entries.length === limit) {
          view.onNote("There are older changes. Raise --limit to see them.");
          break;
        }
        entries.push(entry);
      }
      const header = ["TIME (UTC)", "KEY", "ACTION", "SUBJECT", "DETAILS"];
      print(entries, listing(header, entries.map(auditRow), "No such change is recorded."));
    });
}
