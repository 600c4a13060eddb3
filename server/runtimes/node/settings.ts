import { randomBytes } from "node:crypto";
import { link, mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { codeOf, ignoring, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { checkSecret, type SecretName } from "../../core/accounts/installation.ts";
import type { Configuration } from "../../core/configuration/configuration.ts";
import { parseConfiguration } from "../../core/configuration/parse.ts";

/** Where a process finds its settings: its variables, `--data` and `--config`. */
export interface Settings {
  environment: NodeJS.ProcessEnv;
  data: string;
  config?: string;
}

const DEFAULT_REGIONS = ["eu-1", "us-1"];

function directoryStores(data: string): string {
  const table = (name: string): string =>
    `[stores.${name}]\nurl = ${JSON.stringify(pathToFileURL(resolve(data, "stores", name)))}\n`;
  return table("global") + DEFAULT_REGIONS.map((region) => `${table(region)}region = "${region}"\n`).join("");
}

/** The configuration in the `--config` file or, with none, directory stores under `data`. */
export async function loadConfiguration({ config: file, data, environment }: Settings): Promise<Configuration> {
  if (file === undefined) return parseConfiguration(directoryStores(data), environment);
  const bytes = await readFile(file).catch((error: unknown) => {
    const reason = codeOf(error) === "ENOENT" ? "there is no such file." : messageOf(error);
    throw new WarmstartError("bad_configuration", `Cannot read the configuration file ${file}: ${reason}`);
  });
  // Windows PowerShell writes UTF-16.
  return parseConfiguration(bytes.toString(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf16le" : "utf8"), environment);
}

type KeptSecret = Extract<SecretName, "WARMSTART_ADMIN_KEY" | "WARMSTART_SECRET">;

export const SECRET_FILES: Record<KeptSecret, string> = {
  WARMSTART_ADMIN_KEY: "operator.key",
  WARMSTART_SECRET: "secret.key",
};

/** The variable's value or, where it is unset, the one in the data folder, if it has one. */
export async function findSecret({ environment, data }: Settings, name: KeptSecret): Promise<string | undefined> {
  const kept = environment[name] || (await readFile(join(data, SECRET_FILES[name]), "utf8").catch(ignoring("ENOENT")));
  return kept === undefined ? undefined : checkSecret(name, kept);
}

/** The variable's value or, where it is unset, one that is made once and kept in the data folder. */
export async function findOrMakeSecret(settings: Settings, name: KeptSecret): Promise<string> {
  const { data } = settings;
  const kept = await findSecret(settings, name);
  if (kept !== undefined) return kept;
  const file = join(data, SECRET_FILES[name]);
  // Linked into place whole, so that processes which start together agree on one value.
  const draft = `${file}.${randomBytes(6).toString("hex")}`;
  await mkdir(data, { recursive: true, mode: 0o700 });
  await writeFile(draft, `${randomBytes(32).toString("hex")}\n`, { mode: 0o600, flush: true });
  await link(draft, file).catch(ignoring("EEXIST"));
  await rm(draft);
  return checkSecret(name, await readFile(file, "utf8"));
}
