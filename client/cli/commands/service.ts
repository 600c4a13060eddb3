import { WarmstartError } from "../../../protocol/errors.ts";
import { quoted } from "../../../protocol/shell.ts";
import { type CliCommand, type Invocation, stopSignal } from "../command.ts";
import { wholeNumber } from "../flags.ts";
import { loadRuntime, type Started } from "../load-runtime.ts";

/** The flags that say which installation a command opens, without going through a service. */
export interface InstallationFlags {
  data: string;
  config?: string;
}

type ProcessFlags = InstallationFlags & { region?: string };

function withData(command: CliCommand): CliCommand {
  const meaning = "holds the embedded database, the default stores and the generated secrets";
  return command.option("--data <dir>", meaning, "./warmstart-data");
}

export function withInstallation(command: CliCommand): CliCommand {
  const meaning = "a TOML file of stores, regions and policy (default: directory stores under --data)";
  return withData(command).option("--config <file>", meaning);
}

function withProcess(command: CliCommand): CliCommand {
  const meaning = "where this process runs; that region's jobs are then left to it";
  return withInstallation(command).option("--region <region>", meaning);
}

/** It listens for the signals before `announce` says that the process is up, so that none is missed. */
async function runUntilStopped({ ctx, refused, stop }: Started, announce: () => void): Promise<never> {
  const stopped = stopSignal();
  announce();
  const refusal = await Promise.race([refused, stopped.then(() => undefined)]);
  ctx.log("info", "stopping");
  await stop();
  if (refusal) throw refusal;
  // A request or a step that was cut off may still be waiting for a store.
  process.exit(0);
}

function loginLine(url: string, keyFile: string | undefined): string {
  if (keyFile === undefined) return `echo "$WARMSTART_ADMIN_KEY" | warmstart login ${url}`;
  return `warmstart login ${url} < ${quoted(keyFile)}`;
}

async function work({ print }: Invocation, flags: ProcessFlags): Promise<void> {
  if (!process.env.DATABASE_URL) {
    const hint = "The embedded database admits one process, and `warmstart serve` runs the jobs itself.";
    throw new WarmstartError("bad_configuration", "`warmstart work` needs DATABASE_URL.", hint);
  }
  const { start } = await loadRuntime();
  const service = await start({ ...flags, jobs: true, environment: process.env });
  const line = `Running jobs${flags.region ? ` in ${flags.region}` : ""}.`;
  await runUntilStopped(service, () => print({ region: flags.region ?? null }, [line]));
}

async function migrate({ print }: Invocation, { data }: InstallationFlags): Promise<void> {
  await (await loadRuntime()).migrate({ data, environment: process.env });
  print({ upToDate: true }, ["The database is up to date."]);
}

export function addService(program: CliCommand): void {
  withProcess(program.subcommand("serve", "run the service and its jobs"))
    .description("run the service and its jobs, on DATABASE_URL or the embedded Postgres")
    .option("--host <host>", "the address to listen on", "127.0.0.1")
    .option("--port <port>", "the port to listen on; 0 picks a free one", wholeNumber(0, 65_535), 8787)
    .option("--no-jobs", "leave the jobs to `warmstart work`")
    .run(async ({ print }, { host, port, ...flags }: ProcessFlags & { host: string; port: number; jobs: boolean }) => {
      const { start } = await loadRuntime();
      const service = await start({ ...flags, listen: { host, port }, environment: process.env });
      const { ctx, url = "", keyFile } = service;
      const regions = ctx.configuration.regions.map(({ name }) => name);
      const login = loginLine(url, keyFile);
      const lines = [
        `Warmstart is serving at ${url}`,
        `Console: ${url}/console`,
        `Regions: ${regions.join(", ") || "none"}`,
        "In another terminal:",
        `  ${login}`,
      ];
      await runUntilStopped(service, () => print({ url, regions, login }, lines));
    });

  withProcess(program.subcommand("work", "run only the jobs, on DATABASE_URL")).run(work);

  withData(program.subcommand("migrate", "bring the database's tables up to date")).run(migrate);
}
