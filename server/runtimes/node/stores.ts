import { fileURLToPath } from "node:url";
import type { Configuration, StoreSettings } from "../../core/configuration/configuration.ts";
import { DirectoryStore } from "../../stores/directory.ts";
import { S3Store } from "../../stores/s3.ts";
import type { CredentialSource } from "../../stores/s3-location.ts";
import type { Store } from "../../stores/store.ts";
import { defaultCredentials } from "./default-credentials.ts";
import { nodeTransport } from "./transport.ts";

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
