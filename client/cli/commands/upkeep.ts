import type { Command } from "commander";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { Amount } from "../../../protocol/wire/upkeep.ts";
import { nonEmpty } from "../flags.ts";
import { invocationOf } from "../invocation.ts";

function amount({ copies, bytes }: Amount): string {
  return `${counted(copies, "copy")} (${formatSize(bytes)})`;
}

function addCheck(program: Command): void {
  const command = program
    .command("check")
    .summary("check the database and the stores")
    .description("check the invariants, in the database and the stores; exit 1 if one is broken; for the operator")
    .option("--deep", "also read every copy, and check its bytes");
  command.action(async ({ deep }: { deep?: boolean }) => {
    const { client, view, print } = invocationOf(command);
    const result = await client.check({ deep, ...view });
    const scope = `${counted(result.copies, "copy")} and ${counted(result.objects, "object")}${deep ? `, and read ${formatSize(result.bytesRead)}` : ""}`;
    const broken = result.findings.filter(({ level }) => level === "broken").length;
    print(result, [
      ...result.findings.map(({ level, message }) => `${level}: ${message}`),
      `Checked ${scope}. ${result.ok ? "All invariants hold." : `Found ${counted(broken, "problem")}.`}`,
    ]);
    if (!result.ok) process.exitCode = 1;
  });
}

function addGc(program: Command): void {
  const command = program
    .command("gc")
    .summary("delete what nothing references, now")
    .description("run collection now, and wait for it; it also runs by itself; for the operator")
    .option("--dry-run", "say what it would do, and do nothing");
  command.action(async ({ dryRun }: { dryRun?: boolean }) => {
    const { client, print } = invocationOf(command);
    const result = await client.collect({ dryRun });
    const [removed, found, deleted] = dryRun
      ? ["Would remove", "Would take", "Would delete"]
      : ["Removed", "Took", "Deleted"];
    print(result, [
      `${removed} ${counted(result.versions, "deleted version")} and ${counted(result.publishes, "abandoned upload")}.`,
      `${found} ${amount(result.unreferenced)} out of service, which nothing references.`,
      `${deleted} ${amount(result.deleted)} from the stores.`,
      ...(result.waiting.copies > 0 ? [`Waiting until delete_after has passed: ${amount(result.waiting)}.`] : []),
    ]);
  });
}

function addStore(program: Command): void {
  const command = program
    .command("store")
    .description("forget a store that is gone")
    .command("forget")
    .summary("forget a store that has left the configuration")
    .description("forget a store that has left the configuration, unless it holds a last copy; for the operator")
    .argument("<store>", "the name that it had in the configuration", nonEmpty);
  command.action(async (name: string) => {
    const { client, print } = invocationOf(command);
    const result = await client.forgetStore(name);
    print(result, [
      `Forgot the store "${result.store}", with ${amount(result)}.`,
      ...result.volumes.map(({ name: volume, account, endpoints }) => {
        const users = endpoints.length > 0 ? ` These endpoints no longer use it: ${endpoints.join(", ")}.` : "";
        return `Deleted the volume "${volume}" of the account "${account}".${users}`;
      }),
    ]);
  });
}

function addSecret(program: Command): void {
  const command = program
    .command("secret")
    .description("change WARMSTART_SECRET")
    .command("rotate")
    .description("seal all credentials with the new secret, once every process has it and WARMSTART_OLD_SECRET");
  command.action(async () => {
    const { client, print } = invocationOf(command);
    const result = await client.rotateSecret();
    print(result, [
      `Sealed ${counted(result.sealed, "credential")} with the new secret.`,
      "Once url_lifetime has passed, start the processes without WARMSTART_OLD_SECRET.",
    ]);
  });
}

export function addUpkeepCommands(program: Command): void {
  addCheck(program);
  addGc(program);
  addStore(program);
  addSecret(program);
}
