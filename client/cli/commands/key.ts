import type { Command } from "commander";
import { describeScope, KEY_CACHE_MS, MAX_RATE_LIMIT } from "../../../protocol/keys.ts";
import { KEY_ROLES, type KeyRole } from "../../../protocol/names.ts";
import { parsePlace } from "../../../protocol/places.ts";
import { counted, parseDuration } from "../../../protocol/quantities.ts";
import type { Key, ScopeRequest } from "../../../protocol/wire/accounts.ts";
import { checkedAsTyped, nonEmpty, oneOf, reading, repeated, wholeNumber, withAccount } from "../flags.ts";
import { invocationOf } from "../invocation.ts";
import { formatTime, table } from "../text.ts";
import { describeIdentity } from "./access.ts";

interface AccountFlag {
  account?: string;
}

interface CreateFlags extends AccountFlag, ScopeRequest {
  role: KeyRole;
  endpoint?: string;
  read?: string[];
  write?: string[];
  expires?: number;
  rateLimit?: number;
}

const duration = reading((text) => Math.round(parseDuration(text)));
const perSecond = wholeNumber(1, MAX_RATE_LIMIT);

/** No name has a comma or a space, so both part globs, but for a comma in braces. An empty value allows nothing. */
function globs(text: string, before: string[] = []): string[] {
  return [...before, ...(text.match(/(?:\{[^}]*\}|[^,\s])+/g) ?? [])];
}

function subcommand(parent: Command, name: string, description: string): Command {
  return withAccount(parent.command(name).description(description));
}

function onOneKey(parent: Command, name: string, description: string): Command {
  return subcommand(parent, name, description).argument("<key>", "the key's name, or its id from `key list`", nonEmpty);
}

function named({ name, id }: Key): string {
  return `"${name}" (${id})`;
}

function endOf({ state, expiresAt, revokedAt }: Key): string {
  const end = revokedAt ?? expiresAt;
  return end ? `${state === "active" ? "expires" : state} ${formatTime(end)}` : "never expires";
}

function describeEnd({ expiresAt }: Key, isInherited: boolean): string {
  if (!expiresAt) return "It never expires.";
  const why = ", when the key that made it does. For one that lasts longer, make it with a key that does";
  return `It expires ${formatTime(expiresAt)}${isInherited ? why : ""}.`;
}

function limitsOf({ endpoint, scope, read = [], write = [], rateLimit }: Key): string[] {
  return [
    ...(endpoint ? [`endpoint ${endpoint}`] : []),
    ...(scope ? [describeScope(scope)] : []),
    ...read.map((place) => `reads ${place}`),
    ...write.map((place) => `writes ${place}`),
    ...(rateLimit ? [`${counted(rateLimit, "request")} a second`] : []),
  ];
}

function addCreate(parent: Command): void {
  const place = repeated(checkedAsTyped(parsePlace));
  const command = subcommand(parent, "create", "make a key, and print it this once")
    .argument("<name>", "a name that says what it is for")
    .requiredOption("--role <role>", `what it may do: ${KEY_ROLES.join(", ")}`, oneOf(KEY_ROLES, "roles"))
    .option("--endpoint <endpoint>", "the one endpoint that a worker key serves")
    .option("--read <place>", "a vol:// place that a worker key may read; may be repeated", place)
    .option(
      "--write <place>",
      "a vol:// place that a worker or scoped key may also write and delete in; may be repeated",
      place,
    )
    .option("--models <globs>", "scope a write key to these models", globs)
    .option("--tags <globs>", "scope a write key to these tags", globs)
    .option(
      "--endpoints <globs>",
      "scope a write key to these endpoints; a scoped key has none unless they are named",
      globs,
    )
    .option("--expires <duration>", "how long it lasts, such as 30d (default: as long as your own key)", duration)
    .option("--rate-limit <count>", "requests a second, in place of the policy's; for the operator", perSecond);
  command.action(async (name: string, { models, tags, endpoints, expires, ...flags }: CreateFlags) => {
    if (flags.role === "worker" && !flags.endpoint) command.error("A worker key needs --endpoint.");
    const { client, view, print } = invocationOf(command);
    const scope = (models ?? tags ?? endpoints) && { models, tags, endpoints };
    const created = await client.createKey({ name, ...flags, scope, expiresInMs: expires });
    view.onNote(`Made ${describeIdentity({ ...created, expiresAt: undefined })}.`);
    view.onNote(describeEnd(created, expires === undefined));
    view.onNote("It is shown only this once. With --json, so is its pair for the S3 API.");
    print(created, [created.key]);
  });
}

function addList(parent: Command): void {
  const command = subcommand(parent, "list", "list the keys").option("--all", "also the expired and revoked ones");
  command.action(async (flags: AccountFlag & { all?: boolean }) => {
    const { client, print } = invocationOf(command);
    const keys = await client.listKeys(flags);
    const rows = keys.map((key) => [
      key.name,
      key.id,
      key.role,
      formatTime(key.createdAt),
      endOf(key),
      limitsOf(key).join("; ") || "-",
    ]);
    const header = ["NAME", "ID", "ROLE", "MADE", "END", "LIMITED TO"];
    print(
      keys,
      rows.length > 0 ? table([header, ...rows]) : ["There are no keys yet. `warmstart key create` makes one."],
    );
  });
}

function addExpire(parent: Command): void {
  const command = onOneKey(parent, "expire", "have a key end, once its successor has had time to take over");
  command.requiredOption(
    "--in <duration>",
    "how long from now, such as 24h; a key that ends sooner keeps its time",
    duration,
  );
  command.action(async (typed: string, flags: AccountFlag & { in: number }) => {
    const { client, print } = invocationOf(command);
    const key = await client.expireKey(typed, flags.in, flags);
    print(key, [`The key ${named(key)}: ${endOf(key)}.`]);
  });
}

function addRevoke(parent: Command): void {
  const command = onOneKey(parent, "revoke", "end a key now").option("--cascade", "also revoke the keys that it made");
  command.action(async (typed: string, flags: AccountFlag & { cascade?: boolean }) => {
    const { client, print } = invocationOf(command);
    const key = await client.revokeKey(typed, flags);
    const made = key.made.map(named).join(", ");
    const heirs = flags.cascade
      ? `Also revoked the keys that it made: ${made}.`
      : `The keys that it made still work, unless you repeat this with --cascade: ${made}.`;
    print(key, [
      `Revoked the key ${named(key)}. Every process refuses it within ${KEY_CACHE_MS / 1000} s. URLs that it was given last until they expire.`,
      ...(made ? [heirs] : []),
    ]);
  });
}

function addLimit(parent: Command): void {
  const command = onOneKey(parent, "limit", "set a key's rate limit; for the operator");
  command.argument("<count>", "requests a second in each process, or `default` for the policy's", (text) =>
    text === "default" ? text : perSecond(text),
  );
  command.action(async (typed: string, count: number | "default", flags: AccountFlag) => {
    const { client, print } = invocationOf(command);
    const key = await client.limitKey(typed, count === "default" ? null : count, flags);
    const limit = key.rateLimit ? `a limit of ${counted(key.rateLimit, "request")} a second` : "the policy's limit";
    print(key, [`The key ${named(key)} has ${limit}.`]);
  });
}

export function addKeyCommands(program: Command): void {
  const parent = program.command("key").description("make, list, expire and revoke keys");
  for (const add of [addCreate, addList, addExpire, addRevoke, addLimit]) add(parent);
}
