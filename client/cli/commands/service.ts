import { type Command, Option } from "commander";
import { WarmstartError } from "../../../protocol/errors.ts";
import { wholeNumber } from "../flags.ts";
import { printResult } from "../invocation.ts";
import { loadRuntime, type Runtime } from "../load-runtime.ts";
import { quoted } from "../text.ts";

type Started = Awaited<ReturnType<Runtime["start"]>>;

interface Flags {
  data: string;
  config?: string;
  region?: string;
}

function dataOption(): Option {
  return new Option(
    "--data <dir>",
    "holds the embedded database, the default stores and the generated secrets",
  ).default("./warmstart-data");
}

export function withInstallationFlags(command: Command): Command {
  return command
    .addOption(dataOption())
    .option("--config <file>", "a TOML file of stores, regions and policy (default: directory stores under --data)");
}

function withProcessFlags(command: Command): Command {
  return withInstallationFlags(command).option(
    "--region <region>",
    "where this process runs; that region's jobs are then left to it",
  );
}

/** Resolves at the first SIGINT or SIGTERM. A second one ends the process at once. */
export function stopSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      process.off("SIGINT", stop).off("SIGTERM", stop);
      resolve();
    };
    process.on("SIGINT", stop).on("SIGTERM", stop);
  });
}

async function stopAndExit({ ctx, stop }: Pick<Started, "ctx" | "stop">): Promise<never> {
  ctx.log("info", "stopping");
  await stop();
  // A request or a step that was cut off may still be waiting for a store.
  process.exit(0);
}

function loginLine(url: string, keyFile: string | undefined): string {
  if (keyFile === undefined) return `echo "$WARMSTART_ADMIN_KEY" | warmstart login ${url}`;
  return `warmstart login ${url} < ${quoted(keyFile)}`;
}

function addServe(program: Command): void {
  const command = withProcessFlags(
    program
      .command("serve")
      .summary("run the service and its jobs")
      .description("run the service and its jobs, on DATABASE_URL or the embedded Postgres"),
  )
    .option("--host <host>", "the address to listen on", "127.0.0.1")
    .option("--port <port>", "the port to listen on; 0 picks a free one", wholeNumber(0, 65_535), 8787)
    .option("--no-jobs", "leave the jobs to `warmstart work`");
  command.action(async ({ host, port, ...flags }: Flags & { host: string; port: number; jobs: boolean }) => {
    const { start } = await loadRuntime();
    const {
      ctx,
      url = "",
      keyFile,
      stop,
    } = await start({ ...flags, listen: { host, port }, environment: process.env });
    const stopped = stopSignal();
    const regions = ctx.configuration.regions.map(({ name }) => name);
    const login = loginLine(url, keyFile);
    printResult(command, { url, regions, login }, [
      `Warmstart is serving at ${url}`,
      `Console: ${url}/console`,
      `Regions: ${regions.join(", ") || "none"}`,
      "In another terminal:",
      `  ${login}`,
    ]);
    await stopped.then(() => stopAndExit({ ctx, stop }));
  });
}

function addWork(program: Command): void {
  const command = withProcessFlags(program.command("work").description("run only the jobs, on DATABASE_URL"));
  command.action(async (flags: Flags) => {
    if (!process.env.DATABASE_URL) {
      const hint = "The embedded database admits one process, and `warmstart serve` runs the jobs itself.";
      throw new WarmstartError("bad_configuration", "`warmstart work` needs DATABASE_URL.", hint);
    }
    const { start } = await loadRuntime();
    const { ctx, stop } = await start({ ...flags, jobs: true, environment: process.env });
    const stopped = stopSignal();
    printResult(command, { region: flags.region ?? null }, [
      `Running jobs${flags.region ? ` in ${flags.region}` : ""}.`,
    ]);
    await stopped.then(() => stopAndExit({ ctx, stop }));
  });
}

function addMigrate(program: Command): void {
  const command = program
    .command("migrate")
    .description("bring the database's tables up to date")
    .addOption(dataOption());
  command.action(async ({ data }: Flags) => {
    await (await loadRuntime()).migrate({ data, environment: process.env });
    printResult(command, { upToDate: true }, ["The database is up to date."]);
  });
}

export function addServiceCommands(program: Command): void {
  for (const add of [addServe, addWork, addMigrate]) add(program);
}
