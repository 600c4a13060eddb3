import { chmod, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { freePort, launch, ready } from "./processes.ts";
import { query, requireProgram, type Server, unprivileged } from "./servers.ts";

/** PgBouncer in transaction mode, before all the databases of a Postgres. */
export async function startPgBouncer(folder: string, postgresUrl: string): Promise<Server> {
  const url = new URL(postgresUrl);
  const port = await freePort();
  const settings = [
    "[databases]",
    `* = host=${url.hostname} port=${url.port} user=${url.username}`,
    "[pgbouncer]",
    "listen_addr = 127.0.0.1",
    `listen_port = ${port}`,
    "unix_socket_dir =",
    "auth_type = any",
    "pool_mode = transaction",
    "max_client_conn = 500",
    // Each test has a database of its own, and so a pool, which must not outlive it for long.
    "server_idle_timeout = 5",
    // Later releases would keep track of prepared statements, which is the easier case.
    ...((await knowsPreparedStatements()) ? ["max_prepared_statements = 0"] : []),
    "log_connections = 0",
    "log_disconnections = 0",
  ];
  await mkdir(folder, { recursive: true });
  await chmod(folder, 0o755);
  await writeFile(join(folder, "pgbouncer.ini"), `${settings.join("\n")}\n`);
  const server = launch(...unprivileged(requireProgram("pgbouncer"), ["pgbouncer.ini"], folder));
  url.port = String(port);
  await ready(server, "PgBouncer answers", () => query(url.href, "select 1"));
  return { url: url.href, stop: () => server.stop("SIGKILL") };
}

async function knowsPreparedStatements(): Promise<boolean> {
  const { stdout } = await launch(requireProgram("pgbouncer"), ["--version"]).finished;
  return Number(/PgBouncer 1\.(\d+)/.exec(stdout)?.[1] ?? Number.POSITIVE_INFINITY) >= 21;
}
