import { fileURLToPath } from "node:url";
import type { StoreSettings } from "../../core/configuration/configuration.ts";
import type { Database } from "../../core/database.ts";
import { storeMarker } from "../../core/volumes/stores.ts";
import { DirectoryStore } from "../../stores/directory.ts";
import { S3Store } from "../../stores/s3.ts";
import type { Store } from "../../stores/store.ts";
import { nodeTransport } from "./transport.ts";

export function openStore(settings: StoreSettings, host: { db: Database; secret: string; region?: string }): Store {
  const { name } = settings;
  if (settings.type === "s3") return new S3Store(name, settings.location, nodeTransport());
  const { url, publicUrl } = settings.location;
  return new DirectoryStore(name, {
    root: fileURLToPath(url),
    publicUrl,
    secret: host.secret,
    fetch,
    now: Date.now,
    // A store with an address of its own may be on another machine, and a folder made here would pose as it.
    mayCreate: publicUrl === undefined || (host.region !== undefined && host.region === settings.region),
    marker: (proposed) => storeMarker(host.db, name, proposed),
  });
}
