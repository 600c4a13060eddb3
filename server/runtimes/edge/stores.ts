import type { Configuration, StoreSettings } from "../../core/configuration/configuration.ts";
import { misconfigured } from "../../core/configuration/file.ts";
import { S3Store } from "../../stores/s3.ts";
import type { Store } from "../../stores/store.ts";
import { edgeTransport } from "./transport.ts";

export function openStores({ stores }: Configuration): Map<string, Store> {
  return new Map([...stores].map(([name, settings]) => [name, openStore(settings)]));
}

/** Refuses a store that the edge runtime cannot use. */
function openStore({ name, type, location }: StoreSettings): Store {
  if (type !== "s3")
    throw misconfigured(
      `stores.${name} is a directory, and the edge runtime has none.`,
      "Use S3 stores, or run `warmstart serve`.",
    );
  const { credentials, endpointUrl } = location;
  if (credentials === "default")
    throw misconfigured(
      `stores.${name} has credentials = "default", and the edge runtime has no role, profile or token file.`,
      "Give it access_key_id and secret_access_key, or run `warmstart serve`.",
    );
  const reason = endpointUrl && edgeTransport.whyUnreachable?.(new URL(endpointUrl));
  if (reason)
    throw misconfigured(
      `stores.${name}.endpoint_url cannot be used: ${reason}.`,
      "Give the store a name in DNS, and use that.",
    );
  return new S3Store(name, { ...location, credentials }, edgeTransport);
}
