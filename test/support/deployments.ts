// The three ways to run Warmstart, each as processes of its own.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { cliWith } from "./cli.ts";
import { scratch } from "./files.ts";
import { createInstallation, OPERATOR_KEY } from "./installation.ts";
import { freePort, ready } from "./processes.ts";
import { wranglerIn } from "./wrangler.ts";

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

export async function wranglerDev(installation, options) {
  return { ...(await wranglerIn(scratch(), installation, options)), key: OPERATOR_KEY };
}

export async function onWorkerd(options = { direct: true }) {
  const installation = await createInstallation(options);
  await cliWith(installation.environment).json(["migrate"]);
  return { ...(await wranglerDev(installation)), installation };
}
