import type { Command } from "commander";
import { groupBy } from "../../../protocol/batches.ts";
import { counted } from "../../../protocol/quantities.ts";
import { type DoctorResult, diagnose } from "../../library/doctor.ts";
import { nonEmpty, repeated } from "../flags.ts";
import { invocationOf, printResult } from "../invocation.ts";
import { loadDoctor } from "../load-runtime.ts";
import { withInstallationFlags } from "./service.ts";

interface Flags {
  data: string;
  config?: string;
  store?: string[];
}

function describe({ checks }: DoctorResult): string[] {
  const count = (wanted: string): number => checks.filter(({ status }) => status === wanted).length;
  const parts = groupBy(checks, ({ part, store }) => (store === undefined ? part : `${part} ${store}`));
  return [
    ...[...parts].flatMap(([part, some]) => [
      part,
      ...some.flatMap(({ status, check, detail, fix }) => [
        `  ${(status === "failed" ? "FAILED" : status).padEnd(9)}${check.padEnd(14)}${detail}`,
        ...(fix ? [`${"fix: ".padStart(25)}${fix}`] : []),
      ]),
    ]),
    `${counted(count("ok"), "check")} passed, with ${counted(count("failed"), "failure")} and ${counted(count("warning"), "warning")}.`,
  ];
}

async function withoutService({ store: stores, ...flags }: Flags): Promise<DoctorResult> {
  const patient = new (await loadDoctor()).LocalPatient({ ...flags, environment: process.env });
  return diagnose(patient, { stores }).finally(() => patient.close());
}

export function addDoctorCommand(program: Command): void {
  const command = withInstallationFlags(
    program
      .command("doctor")
      .summary("find what is wrong with the database or a store")
      .description("try the database and each store, and say what to fix; with --config or --data it needs no service"),
  ).option("--store <store>", "try only this store; may be repeated", repeated(nonEmpty));
  command.action(async (flags: Flags) => {
    const isLocal = flags.config !== undefined || command.getOptionValueSource("data") === "cli";
    const result = await (isLocal
      ? withoutService(flags)
      : invocationOf(command).client.doctor({ stores: flags.store }));
    printResult(command, result, describe(result));
    // A call that was given up on may still be waiting for its store.
    process.stdout.write("", () => process.exit(result.ok ? 0 : 1));
  });
}
