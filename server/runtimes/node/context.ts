import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { codeOf, messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { fastCrc32 } from "../../../protocol/net/crc32.ts";
import { optionalSecret } from "../../core/accounts/installation.ts";
import type { Configuration, StoreSettings } from "../../core/configuration/configuration.ts";
import { parseConfiguration } from "../../core/configuration/parse.ts";
import type { Context } from "../../core/context.ts";
import { Memory } from "../../core/memory/memory.ts";
import { SharedRuns } from "../../core/memory/shared-runs.ts";
import { DirectoryStore } from "../../stores/directory.ts";
import { S3Store } from "../../stores/s3.ts";
import type { CredentialSource } from "../../stores/s3-location.ts";
import type { Store } from "../../stores/store.ts";
import { defaultCredentials } from "./default-credentials.ts";
import { nodeTransport, nodeWebGet, publicLookup } from "./transport.ts";

type Parts = Pick<Context, "db" | "configuration" | "stores" | "secret" | "operatorKey" | "log" | "wake">;

/** Adds what is the same in every Node process. */
export function nodeContext(parts: Parts, environment: NodeJS.ProcessEnv): Context {
  const lookup = parts.configuration.policy.allowPrivateBuckets ? undefined : publicLookup;
  return {
    ...parts,
    bucketTransport: nodeTransport(lookup),
    webGet: nodeWebGet(lookup),
    oldSecret: optionalSecret("WARMSTART_OLD_SECRET", environment),
    metricsKey: optionalSecret("WARMSTART_METRICS_KEY", environment),
    now: Date.now,
    crc32: fastCrc32,
    memory: new Memory(),
    resolves: new SharedRuns(),
    flushes: new SharedRuns(),
  };
}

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

interface Host {
  secret: string;
  region?: string;
  /** The id on record for a directory store. */
  marker(store: string, proposed?: string): Promise<string | undefined>;
}

export function openStores({ stores }: Configuration, host: Host): Map<string, Store> {
  const chain = defaultCredentials();
  return new Map([...stores].map(([name, settings]) => [name, openStore(settings, host, chain)]));
}

function openStore(settings: StoreSettings, host: Host, chain: CredentialSource): Store {
  const { name } = settings;
  if (settings.type === "s3") {
    const { location } = settings;
    const credentials = location.credentials === "default" ? chain : location.credentials;
    return new S3Store(name, { ...location, credentials }, nodeTransport());
  }
  const { url, publicUrl } = settings.location;
  return new DirectoryStore(name, {
    root: fileURLToPath(url),
    publicUrl,
    secret: host.secret,
    fetch,
    now: Date.now,
    // A store with an address of its own may be on another machine, and a folder made here would pose as it.
    mayCreate: publicUrl === undefined || (host.region !== undefined && host.region === settings.region),
    marker: (proposed) => host.marker(name, proposed),
  });
}
