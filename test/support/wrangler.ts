import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { freePort, launch, type Running, ready } from "./processes.ts";

/**
 * `wrangler dev`, with the bindings in wrangler.toml. It does not wait for the service to be healthy. Its stand-in for
 * Hyperdrive ends the whole process when Postgres refuses a connection, so a test that stops Postgres connects `straight`.
 */
export async function wranglerIn(
  folder: string,
  { config, environment }: { config: string; environment: NodeJS.ProcessEnv },
  { straight = false } = {},
): Promise<Running & { url: string }> {
  const { DATABASE_URL, ...secrets } = environment;
  const lines = Object.entries({
    ...(straight ? environment : secrets),
    WARMSTART_CONFIG: readFileSync(config, "utf8"),
  }).map(([name, value]) => `${name}='${value}'\n`);
  writeFileSync(join(folder, "secrets.env"), lines.join(""));
  const port = await freePort();
  const flags = ["--ip=127.0.0.1", `--port=${port}`, `--inspector-port=${await freePort()}`, "--test-scheduled"];
  const env = {
    PATH: process.env.PATH,
    HOME: folder,
    NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
    // Turns off wrangler's debugger, which keeps every response and falls over after some tens of megabytes.
    VSCODE_INSPECTOR_OPTIONS: "{}",
    CLOUDFLARE_HYPERDRIVE_LOCAL_CONNECTION_STRING_HYPERDRIVE: DATABASE_URL,
    CLOUDFLARE_CF_FETCH_ENABLED: "false",
    WRANGLER_SEND_METRICS: "false",
    WRANGLER_SEND_ERROR_REPORTS: "false",
    WRANGLER_HIDE_BANNER: "true",
  };
  const args = ["dev", ...flags, `--env-file=${join(folder, "secrets.env")}`, `--persist-to=${folder}`];
  const server = launch(process.execPath, [resolve("node_modules/wrangler/wrangler-dist/cli.js"), ...args], { env });
  const url = `http://127.0.0.1:${port}`;
  await ready(server, "workerd answers", async () => server.output().includes("Ready on") && fetch(`${url}/healthz`));
  // Otherwise a test would see only a refused connection.
  void server.finished.then(
    () => server.child.killed || console.error(`wrangler ended: ${server.output().slice(-3000)}`),
  );
  return { ...server, url };
}
