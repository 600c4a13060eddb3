import { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import type { StoreSettings } from "../../core/configuration/configuration.ts";
import type { Database } from "../../core/database.ts";
import { storeMarker } from "../../core/volumes/stores.ts";
import { DirectoryStore } from "../../stores/directory.ts";
import { S3Store, type S3Transport } from "../../stores/s3.ts";
import type { Store } from "../../stores/store.ts";

// The SDK's version is pinned, so its notice about later versions and Node 20 is nothing an operator can act on.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

/** Above what the jobs' streams can take, so that a request never queues behind a transfer. */
const agent = { keepAlive: true, maxSockets: 256 };

export const nodeTransport: S3Transport = {
  requestHandler: { httpAgent: agent, httpsAgent: agent, connectionTimeout: 5000 },
  // The store hears of a failed body by itself, and aborts the request.
  toBody: (bytes) => Readable.from(bytes, { objectMode: false }).on("error", () => {}),
  fromBody: (body) => body as Readable,
};

export function openStore(settings: StoreSettings, host: { db: Database; secret: string; region?: string }): Store {
  const { name } = settings;
  if (settings.type === "s3") return new S3Store(name, settings.location, nodeTransport);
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
