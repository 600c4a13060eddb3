import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import type { Configuration } from "../../core/configuration/configuration.ts";
import { parseConfiguration } from "../../core/configuration/parse.ts";

const DEFAULT_REGIONS = ["eu-1", "us-1"];

function directoryStores(data: string): string {
  const table = (name: string): string =>
    `[stores.${name}]\nurl = ${JSON.stringify(pathToFileURL(resolve(data, "stores", name)))}\n`;
  return table("global") + DEFAULT_REGIONS.map((region) => `${table(region)}region = "${region}"\n`).join("");
}

/** The configuration in `file` or, with none, directory stores under `data`. */
export async function loadConfiguration(
  file: string | undefined,
  data: string,
  environment: NodeJS.ProcessEnv,
): Promise<Configuration> {
  if (file === undefined) return parseConfiguration(directoryStores(data), environment);
  const bytes = await readFile(file).catch((error: unknown) => {
    const reason = codeOf(error) === "ENOENT" ? "there is no such file." : messageOf(error);
    throw new WarmstartError("bad_configuration", `Cannot read the configuration file ${file}: ${reason}`);
  });
  // Windows PowerShell writes UTF-16.
  return parseConfiguration(bytes.toString(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf16le" : "utf8"), environment);
}
