import { readFileSync } from "node:fs";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { codeOf, messageOf, WarmstartError } from "../../protocol/errors.ts";

const DEFAULT_URL = "http://127.0.0.1:8787";

export interface ClientOptions {
  /** Else `WARMSTART_URL`, else the last `warmstart login`. */
  url?: string;
  /** Else `WARMSTART_KEY`, else the key that `warmstart login` saved for that URL. */
  key?: string;
  /** Where the `WARMSTART_…` variables are read. `process.env` if left out. */
  environment?: NodeJS.ProcessEnv;
}

interface Logins {
  url?: string;
  /** By URL, so that a saved key is never sent to another service. */
  keys?: Record<string, string>;
}

/** The first value that is not blank, without the white space that pasting leaves. */
export function firstGiven(...values: (string | undefined)[]): string | undefined {
  return values.map((value) => value?.trim()).find(Boolean);
}

function cleanUrl(typed: string): string {
  const url = URL.canParse(typed) ? new URL(typed) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new WarmstartError(
      "invalid",
      `"${messageOf(typed)}" is not the address of a service.`,
      `Write it like ${DEFAULT_URL}.`,
    );
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

function loginFile(environment: NodeJS.ProcessEnv): string {
  return join(environment.XDG_CONFIG_HOME || join(environment.HOME || homedir(), ".config"), "warmstart", "login.json");
}

function readLogins(environment: NodeJS.ProcessEnv): Logins {
  const file = loginFile(environment);
  try {
    return JSON.parse(readFileSync(file, "utf8")) ?? {};
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "EACCES"].includes(codeOf(error) ?? "")) return {};
    throw new WarmstartError(
      "invalid",
      `The saved login in ${file} cannot be read.`,
      "Delete the file, and log in again.",
    );
  }
}

export function readSettings({ url, key, environment = process.env }: ClientOptions): { url: string; key?: string } {
  const address = cleanUrl(firstGiven(url, environment.WARMSTART_URL) ?? readLogins(environment).url ?? DEFAULT_URL);
  const found = firstGiven(key, environment.WARMSTART_KEY) ?? readLogins(environment).keys?.[address];
  if (found !== undefined && !/^[ -~]+$/.test(found)) {
    throw new WarmstartError(
      "invalid",
      "The key has a line break or another odd character inside it.",
      "Copy it again.",
    );
  }
  return { url: address, key: found };
}

/** Remembers a service and its key, readable by this user alone. Gives the file's path. */
export async function saveLogin(url: string, key: string, environment: NodeJS.ProcessEnv): Promise<string> {
  const file = loginFile(environment);
  const logins: Logins = { url, keys: { ...readLogins(environment).keys, [url]: key } };
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  const draft = `${file}.${process.pid}`;
  await writeFile(draft, `${JSON.stringify(logins, null, 2)}\n`, { mode: 0o600 });
  await rename(draft, file);
  return file;
}
