import { dirname, join } from "node:path";
import { scratch } from "./files.ts";
import { succeed } from "./processes.ts";
import { createDatabase, requireProgram } from "./servers.ts";

function tool(name) {
  return join(dirname(requireProgram("postgres")), name);
}

/** The commands of docs/guides/recover.md. */
export async function backUp(databaseUrl) {
  const file = join(scratch(), "warmstart.dump");
  await succeed(tool("pg_dump"), ["--format=custom", `--file=${file}`, databaseUrl]);
  return file;
}

/** Gives the URL of a new database on the same server, with the backup in it. */
export async function restore(file, serverUrl) {
  const url = await createDatabase(serverUrl);
  await succeed(tool("pg_restore"), ["--no-owner", "--single-transaction", `--dbname=${url}`, file]);
  return url;
}
