import { createInterface } from "node:readline/promises";
import { text } from "node:stream/consumers";
import type { Command } from "commander";
import { describeScope } from "../../../protocol/keys.ts";
import type { Identity } from "../../../protocol/wire/accounts.ts";
import { firstGiven, readSettings, saveLogin } from "../../library/settings.ts";
import { Warmstart } from "../../library/warmstart.ts";
import { type GlobalFlags, invocationOf, printResult } from "../invocation.ts";
import { formatTime } from "../text.ts";

export function describeIdentity({ id, name, role, endpoint, account, scope, expiresAt }: Identity): string {
  const key = role === "operator" ? "the operator" : `the ${role} key "${name}"`;
  const limits = [
    role !== "operator" && id,
    scope && `scoped to ${describeScope(scope)}`,
    expiresAt && `expires ${formatTime(expiresAt)}`,
  ];
  const notes = limits.some(Boolean) ? ` (${limits.filter(Boolean).join("; ")})` : "";
  return `${key}${endpoint ? ` of the endpoint "${endpoint}"` : ""}${notes}, on the account "${account}"`;
}

async function readKey(): Promise<string> {
  if (!process.stdin.isTTY) return text(process.stdin);
  process.stderr.write("Key (not shown): ");
  // With no output, the line is read and not echoed.
  const terminal = createInterface({ input: process.stdin, terminal: true });
  return new Promise<string>((resolve) => terminal.once("line", resolve).once("close", () => resolve(""))).finally(
    () => {
      terminal.close();
      process.stderr.write("\n");
    },
  );
}

function addLogin(program: Command): void {
  const command = program
    .command("login")
    .summary("save a service's address and a key")
    .description("save a service's address, and a key read from stdin")
    .argument("[url]", "the service (default: $WARMSTART_URL, else the last login)");
  command.action(async (typed: string | undefined) => {
    const flags = command.optsWithGlobals<GlobalFlags>();
    const key = firstGiven(flags.key ?? (await readKey()), process.env.WARMSTART_KEY);
    if (!key) return command.error("No key was given on stdin. Try: warmstart login URL < FILE");
    const { url } = readSettings({ url: typed ?? flags.url, key });
    const identity = await new Warmstart({ url, key }).whoami();
    const file = await saveLogin(url, key, process.env);
    printResult(command, { url, ...identity }, [
      `Logged in to ${url} as ${describeIdentity(identity)}. Saved in ${file}.`,
    ]);
  });
}

function addWhoami(program: Command): void {
  const command = program.command("whoami").description("say which service and key are in use");
  command.action(async () => {
    const { client, print } = invocationOf(command);
    const identity = await client.whoami();
    print({ url: client.url, ...identity }, [`You are ${describeIdentity(identity)}, at ${client.url}.`]);
  });
}

function addAccount(program: Command): void {
  const command = program
    .command("account")
    .description("make accounts")
    .command("create")
    .description("make an account, which shares nothing with the others; for the operator")
    .argument("<name>", "the new account's name");
  command.action(async (name: string) => {
    const { client, print } = invocationOf(command);
    print(await client.createAccount(name), [
      `Made the account "${name}". Give it a key: warmstart key create NAME --role write --account ${name}`,
    ]);
  });
}

export function addAccessCommands(program: Command): void {
  for (const add of [addLogin, addWhoami, addAccount]) add(program);
}
