import type { Command } from "commander";
import { counted } from "../../../protocol/quantities.ts";
import type { Recovery } from "../../../protocol/wire/upkeep.ts";
import { printResult } from "../invocation.ts";
import { loadRecovery } from "../load-runtime.ts";
import { withInstallationFlags } from "./service.ts";

interface Flags {
  data: string;
  config?: string;
  deleteStrays?: boolean;
  lostSecret?: boolean;
}

function describe(report: Recovery, { deleteStrays, lostSecret }: Flags, isWhole: boolean): string[] {
  const { records, replayed, versions, tags, rollouts, missingCopies, strays, findings } = report;
  const { keys, endpoints, volumes, files } = report;
  const areGoing = deleteStrays && strays > 0 && isWhole;
  return [
    `Read ${counted(records, "record")}, of which the database lacked ${replayed}.`,
    `Brought back ${counted(versions, "version")}, and set ${counted(tags, "tag")}.`,
    `Brought up to date ${counted(keys, "key")}, ${counted(endpoints, "endpoint")}, ${counted(volumes, "volume")} and ${counted(files, "file")}.`,
    ...rollouts.map(({ endpoint, release }) => `The endpoint "${endpoint}" follows its tags to ${release}.`),
    ...(missingCopies > 0
      ? [`Took ${counted(missingCopies, "copy")} out of service, which the stores no longer hold.`]
      : []),
    ...(areGoing ? [`The jobs will delete ${counted(strays, "stray")}, once delete_after has passed.`] : []),
    ...(lostSecret ? ["The S3 pairs of the existing keys no longer work."] : []),
    ...findings.map(({ level, message }) => `${level}: ${message}`),
    ...(isWhole ? ["The service can be started."] : []),
  ];
}

export function addRecoverCommand(program: Command): void {
  const command = withInstallationFlags(
    program
      .command("recover")
      .summary("rebuild a lost or restored database")
      .description("replay the global store's records into an empty or restored database, before the service starts"),
  )
    .option("--delete-strays", "have the jobs delete the objects that no record or row explains")
    .option("--lost-secret", "take this WARMSTART_SECRET as the database's, and give up what the lost one sealed");
  command.action(async (flags: Flags) => {
    const report = await (await loadRecovery()).recover({ ...flags, environment: process.env });
    const ok = report.findings.every(({ level }) => level !== "broken");
    printResult(command, { ok, ...report }, describe(report, flags, ok));
    if (!ok) process.exitCode = 1;
  });
}
