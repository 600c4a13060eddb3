// The operator's commands, which look after the database and the stores.

import { groupBy } from "../../../protocol/batches.ts";
import { counted, formatSize } from "../../../protocol/quantities.ts";
import type { Amount, Recovery } from "../../../protocol/wire/upkeep.ts";
import { type DoctorResult, diagnose } from "../../library/doctor.ts";
import type { CliCommand } from "../command.ts";
import { withVerdict } from "../failure.ts";
import { nonEmpty } from "../flags.ts";
import { loadDoctor, loadRecovery } from "../load-runtime.ts";
import type { Line } from "../text.ts";
import { type InstallationFlags, withInstallation } from "./service.ts";

type DoctorFlags = InstallationFlags & { store?: string[] };
type RecoverFlags = InstallationFlags & { deleteStrays?: boolean; lostSecret?: boolean };

function amount({ copies, bytes }: Amount): string {
  return `${counted(copies, "copy")} (${formatSize(bytes)})`;
}

function describeDiagnoses({ checks }: DoctorResult): Line[] {
  const count = (wanted: string): number => checks.filter(({ status }) => status === wanted).length;
  const parts = groupBy(checks, ({ part, store }) => (store === undefined ? part : `${part} ${store}`));
  const describe = ({ status, check, detail, fix }: DoctorResult["checks"][number]): Line[] => [
    `  ${(status === "failed" ? "FAILED" : status).padEnd(9)}${check.padEnd(14)}${detail}`,
    fix ? `${"fix: ".padStart(25)}${fix}` : undefined,
  ];
  const faults = `${counted(count("failed"), "failure")} and ${counted(count("warning"), "warning")}`;
  const lines = [...parts].flatMap(([part, some]) => [part, ...some.flatMap(describe)]);
  return [...lines, `${counted(count("ok"), "check")} passed, with ${faults}.`];
}

async function diagnoseWithoutService({ store: stores, ...flags }: DoctorFlags): Promise<DoctorResult> {
  const examiner = new (await loadDoctor()).LocalExaminer({ ...flags, environment: process.env });
  return diagnose(examiner, { stores }).finally(() => examiner.close());
}

function describeRecovery(report: Recovery, { deleteStrays, lostSecret }: RecoverFlags, ok: boolean): Line[] {
  const { records, replayed, versions, tags, rollouts, missingCopies, strays, findings } = report;
  const { keys, endpoints, volumes, files } = report;
  const areStraysGoing = deleteStrays && strays > 0 && ok;
  return [
    `Read ${counted(records, "record")}, of which the database lacked ${replayed}.`,
    `Brought back ${counted(versions, "version")}, and set ${counted(tags, "tag")}.`,
    `Brought up to date ${counted(keys, "key")}, ${counted(endpoints, "endpoint")}, ${counted(volumes, "volume")} and ${counted(files, "file")}.`,
    ...rollouts.map(({ endpoint, release }) => `The endpoint "${endpoint}" follows its tags to ${release}.`),
    missingCopies > 0 && `Took ${counted(missingCopies, "copy")} out of service, which the stores no longer hold.`,
    areStraysGoing && `The jobs will delete ${counted(strays, "stray")}, once delete_after has passed.`,
    lostSecret && "The S3 pairs of the existing keys no longer work.",
    ...findings.map(({ level, message }) => `${level}: ${message}`),
    ok && "The service can be started.",
  ];
}

export function addUpkeep(program: CliCommand): void {
  withInstallation(program.subcommand("doctor", "find what is wrong with the database or a store"))
    .description("try the database and each store, and say what to fix; with --config or --data it needs no service")
    .repeatable("--store <store>", "try only this store")
    .run(async (call, flags: DoctorFlags) => {
      const isLocal = flags.config !== undefined || call.command.getOptionValueSource("data") === "cli";
      const result = await (isLocal ? diagnoseWithoutService(flags) : call.client.doctor({ stores: flags.store }));
      call.print(withVerdict(result, result.ok, "Some checks failed."), describeDiagnoses(result));
      // Exits once stdout is flushed, since a probe that timed out may still be waiting for its store.
      process.stdout.write("", () => process.exit(result.ok ? 0 : 1));
    });

  program
    .subcommand("check", "check the database and the stores")
    .description("check the invariants, in the database and the stores; exit 1 if one is broken; for the operator")
    .option("--deep", "also read every copy, and check its bytes")
    .run(async ({ client, view, print }, { deep }: { deep?: boolean }) => {
      const result = await client.check({ deep, ...view });
      const scope = `${counted(result.copies, "copy")} and ${counted(result.objects, "object")}${deep ? `, and read ${formatSize(result.bytesRead)}` : ""}`;
      const broken = result.findings.filter(({ level }) => level === "broken").length;
      print(withVerdict(result, result.ok, "Some invariants do not hold."), [
        ...result.findings.map(({ level, message }) => `${level}: ${message}`),
        `Checked ${scope}. ${result.ok ? "All invariants hold." : `Found ${counted(broken, "problem")}.`}`,
      ]);
      if (!result.ok) process.exitCode = 1;
    });

  program
    .subcommand("gc", "delete what nothing references, now")
    .description("run collection now, and wait for it; it also runs by itself; for the operator")
    .option("--dry-run", "say what it would do, and do nothing")
    .run(async ({ client, print }, { dryRun }: { dryRun?: boolean }) => {
      const result = await client.collect({ dryRun });
      const [removed, found, deleted] = dryRun
        ? ["Would remove", "Would take", "Would delete"]
        : ["Removed", "Took", "Deleted"];
      print(result, [
        `${removed} ${counted(result.versions, "deleted version")} and ${counted(result.publishes, "abandoned upload")}.`,
        `${found} ${amount(result.unreferenced)} out of service, which nothing references.`,
        `${deleted} ${amount(result.deleted)} from the stores.`,
        result.waiting.copies > 0 && `Waiting until delete_after has passed: ${amount(result.waiting)}.`,
      ]);
    });

  program
    .subcommand("store", "forget a store that is gone")
    .subcommand("forget", "forget a store that has left the configuration")
    .description("forget a store that has left the configuration, unless it holds a last copy; for the operator")
    .argument("<store>", "the name that it had in the configuration", nonEmpty)
    .run(async ({ client, print }, name: string) => {
      const result = await client.forgetStore(name);
      print(result, [
        `Forgot the store "${result.store}", with ${amount(result)}.`,
        ...result.volumes.map(({ name: volume, account, endpoints }) => {
          const users = endpoints.length > 0 ? ` These endpoints no longer use it: ${endpoints.join(", ")}.` : "";
          return `Deleted the volume "${volume}" of the account "${account}".${users}`;
        }),
      ]);
    });

  program
    .subcommand("secret", "change WARMSTART_SECRET")
    .subcommand(
      "rotate",
      "seal all credentials with the new secret, once every process has it and WARMSTART_OLD_SECRET",
    )
    .run(async ({ client, print }) => {
      const result = await client.rotateSecret();
      print(result, [
        `Sealed ${counted(result.sealed, "credential")} with the new secret.`,
        "Once url_lifetime has passed, start the processes without WARMSTART_OLD_SECRET.",
      ]);
    });

  withInstallation(program.subcommand("recover", "rebuild a lost or restored database"))
    .description("replay the global store's records into an empty or restored database, before the service starts")
    .option("--delete-strays", "have the jobs delete the objects that no record or row explains")
    .option("--lost-secret", "take this WARMSTART_SECRET as the database's, and give up what the lost one sealed")
    .run(async ({ print }, flags: RecoverFlags) => {
      const report = await (await loadRecovery()).recover({ ...flags, environment: process.env });
      const ok = report.findings.every(({ level }) => level !== "broken");
      print(withVerdict({ ok, ...report }, ok, "Not everything was recovered."), describeRecovery(report, flags, ok));
      if (!ok) process.exitCode = 1;
    });
}
