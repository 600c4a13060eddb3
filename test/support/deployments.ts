// The three ways to run Warmstart, each as processes of its own.
import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { cliWith } from "./cli.ts";
import { scratch } from "./files.ts";
import { createInstallation, OPERATOR_KEY } from "./installation.ts";
import { freePort, launch, ready } from "./processes.ts";

export async function serve(args, environment, port) {
  const url = `http://127.0.0.1:${port ?? (await freePort())}`;
  const server = cliWith(environment).start(["serve", "--port", new URL(url).port, ...args]);
  await ready(server, "the service answers", async () => (await fetch(`${url}/healthz`)).ok);
  return { ...server, url };
}

export async function embedded() {
  const data = scratch();
  const server = await serve(["--data", data], {});
  return { ...server, key: readFileSync(join(data, "operator.key"), "utf8").trim() };
}

export async function onNode() {
  const { config, environment } = await createInstallation({ direct: true });
  return { ...(await serve(["--config", config], environment)), key: OPERATOR_KEY };
}

/** `wrangler dev`, with the bindings in wrangler.toml. It does not wait for the service to be healthy. */
export async function wranglerDev({ config, environment }) {
  const { DATABASE_URL, ...secrets } = environment;
  const folder = scratch();
  const lines = Object.entries({ ...secrets, WARMSTART_CONFIG: readFileSync(config, "utf8") }).map(
    ([name, value]) => `${name}='${value}'\n`,
  );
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
  return { ...server, url, key: OPERATOR_KEY };
}

export async function onWorkerd(options = { direct: true }) {
  const installation = await createInstallation(options);
  await cliWith(installation.environment).json(["migrate"]);
  return { ...(await wranglerDev(installation)), installation };
}
