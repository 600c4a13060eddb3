import { splitGlobs } from "../../../protocol/globs.ts";
import { describeScope, KEY_CACHE_MS, MAX_RATE_LIMIT } from "../../../protocol/keys.ts";
import { KEY_ROLES } from "../../../protocol/names.ts";
import { parsePlace } from "../../../protocol/places.ts";
import { counted, parseDuration } from "../../../protocol/quantities.ts";
import type { AccountQuery, Key, KeyRequest, ScopeRequest } from "../../../protocol/wire/accounts.ts";
import type { SearchOptions } from "../../library/api.ts";
import type { CliCommand } from "../command.ts";
import { checkedAsTyped, nonEmpty, oneOf, reading, wholeNumber } from "../flags.ts";
import { formatTime, joined, listing, noneFound } from "../text.ts";
import { describeIdentity } from "./access.ts";

type CreateFlags = Omit<KeyRequest, "name"> & ScopeRequest & { expires?: number };

const duration = reading((text) => Math.round(parseDuration(text)));
const place = checkedAsTyped(parsePlace);
const perSecond = wholeNumber(1, MAX_RATE_LIMIT);
const rateOrDefault = (text: string): number | "default" => (text === "default" ? text : perSecond(text));

/** An empty value allows nothing. */
function globs(text: string, before: string[] = []): string[] {
  return [...before, ...splitGlobs(text)];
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

function keyRow(key: Key): string[] {
  const { name, id, role, createdAt, lastUsedAt, endpoint, scope, read = [], write = [], rateLimit } = key;
  const limits = [
    endpoint && `endpoint ${endpoint}`,
    scope && describeScope(scope),
    ...read.map((each) => `reads ${each}`),
    ...write.map((each) => `writes ${each}`),
    rateLimit ? `${counted(rateLimit, "request")} a second` : undefined,
  ];
  return [
    name,
    id,
    role,
    formatTime(createdAt),
    lastUsedAt ? formatTime(lastUsedAt) : "never",
    endOf(key),
    joined(limits, "; ") || "-",
  ];
}

export function addKey(program: CliCommand): void {
  const group = program.subcommand("key", "make, list, expire and revoke keys");
  const onOneKey = (name: string, summary: string): CliCommand =>
    group
      .subcommand(name, summary)
      .withAccount()
      .argument("<key>", "the key's name, or its id from `key list`", nonEmpty);

  group
    .subcommand("create", "make a key, and print it this once")
    .withAccount()
    .argument("<name>", "a name that says what it is for")
    .requiredOption("--role <role>", `what it may do: ${KEY_ROLES.join(", ")}`, oneOf(KEY_ROLES, "roles"))
    .option("--endpoint <endpoint>", "the one endpoint that a worker key serves")
    .repeatable("--read <place>", "a vol:// place that a worker key may read", place)
    .repeatable("--write <place>", "a vol:// place that a worker or scoped key may also write and delete in", place)
    .option("--models <globs>", "scope a write key to these models", globs)
    .option("--tags <globs>", "scope a write key to these tags", globs)
    .option(
      "--endpoints <globs>",
      "scope a write key to these endpoints; a scoped key has none unless they are named",
      globs,
    )
    .option("--expires <duration>", "how long it lasts, such as 30d (default: as long as your own key)", duration)
    .option("--rate-limit <count>", "requests a second, in place of the policy's; for the operator", perSecond)
    .run(async (call, name: string, { models, tags, endpoints, expires, ...flags }: CreateFlags) => {
      if (flags.role === "worker" && !flags.endpoint) call.command.error("A worker key needs --endpoint.");
      const { client, view, print } = call;
      const scope = (models ?? tags ?? endpoints) && { models, tags, endpoints };
      const created = await client.createKey({ name, ...flags, scope, expiresInMs: expires });
      view.onNote(`Made ${describeIdentity({ ...created, expiresAt: undefined })}.`);
      view.onNote(describeEnd(created, expires === undefined));
      view.onNote("It is shown only this once. With --json, so is its pair for the S3 API.");
      print(created, [created.key]);
    });

  group
    .subcommand("list", "list the keys")
    .withAccount()
    .option("--all", "also the expired and revoked ones")
    .withSearch("their name or id")
    .run(async ({ client, print }, flags: AccountQuery & SearchOptions & { all?: boolean }) => {
      const keys = await client.listKeys(flags);
      const header = ["NAME", "ID", "ROLE", "MADE", "LAST USED", "END", "LIMITED TO"];
      const none = noneFound(flags, "There are no keys yet. `warmstart key create` makes one.");
      print(keys, listing(header, keys.map(keyRow), none));
    });

  onOneKey("expire", "have a key end, once its successor has had time to take over")
    .requiredOption(
      "--in <duration>",
      "how long from now, such as 24h; a key that ends sooner keeps its time",
      duration,
    )
    .run(async ({ client, print }, typed: string, flags: AccountQuery & { in: number }) => {
      const key = await client.expireKey(typed, flags.in, flags);
      print(key, [`The key ${named(key)}: ${endOf(key)}.`, key.notInStandby]);
    });

  onOneKey("revoke", "end a key now")
    .option("--cascade", "also revoke the keys that it made")
    .run(async ({ client, print }, typed: string, flags: AccountQuery & { cascade?: boolean }) => {
      const key = await client.revokeKey(typed, flags);
      const made = key.made.map(named).join(", ");
      const aboutMade = flags.cascade
        ? `Also revoked the keys that it made: ${made}.`
        : `The keys that it made still work, unless you repeat this with --cascade: ${made}.`;
      print(key, [
        `Revoked the key ${named(key)}. Every process refuses it within ${KEY_CACHE_MS / 1000} s. URLs that it was given last until they expire.`,
        made !== "" && aboutMade,
        key.notInStandby,
      ]);
    });

  onOneKey("limit", "set a key's rate limit; for the operator")
    .argument("<count>", "requests a second in each process, or `default` for the policy's", rateOrDefault)
    .run(async ({ client, print }, typed: string, count: number | "default", flags: AccountQuery) => {
      const key = await client.limitKey(typed, count === "default" ? null : count, flags);
      const limit = key.rateLimit ? `a limit of ${counted(key.rateLimit, "request")} a second` : "the policy's limit";
      print(key, [`The key ${named(key)} has ${limit}.`]);
    });
}
