import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { WarmstartError } from "../protocol/errors.ts";
import { nameMatcher } from "../protocol/globs.ts";
import { formatPlace } from "../protocol/places.ts";
import type { Identity, Key } from "../protocol/wire/accounts.ts";
import { Api } from "./api.ts";

/** With the places that a scoped key may write in. */
export type Holder = Identity & Pick<Key, "write">;

export interface Session {
  api: Api;
  identity: Holder;
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("A page was drawn before signing in.");
  return session;
}

const STORED_AS = "warmstart-key";

/** The key lasts as long as the tab. Where the browser forbids storage, it lasts until the next reload. */
export const storedKey = {
  read: (): string | undefined => withStorage((storage) => storage.getItem(STORED_AS) ?? undefined),
  keep: (key: string): void => withStorage((storage) => storage.setItem(STORED_AS, key)),
  forget: (): void => withStorage((storage) => storage.removeItem(STORED_AS)),
};

function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

/** Whose key this is, if it is one that the console can work with. */
export async function identify(key: string): Promise<Holder> {
  if (!/^[ -~]+$/.test(key))
    throw new WarmstartError("unauthorized", "That is not a key: a key has only plain letters, digits and signs.");
  const api = new Api(key);
  const identity = await api.get<Identity>("/whoami");
  if (identity.role === "worker")
    throw new WarmstartError("forbidden", `"${identity.name}" is a worker key, which can only pull.`);
  const namesakes = identity.scope ? await api.all<Key>("/keys", { search: identity.name }) : [];
  return { ...identity, write: namesakes.find(({ id }) => id === identity.id)?.write };
}

// These only decide which buttons are shown. The service decides what is allowed.

export function mayWrite({ role }: Holder): boolean {
  return role !== "read";
}

export function mayDeploy(holder: Holder): boolean {
  return mayWrite(holder) && holder.scope?.endpoints.length !== 0;
}

export function mayChangeEndpoint(holder: Holder, name: string): boolean {
  return mayWrite(holder) && (!holder.scope || nameMatcher(holder.scope.endpoints)(name));
}

export function mayTag(holder: Holder, model: string): boolean {
  return mayWrite(holder) && (!holder.scope || nameMatcher(holder.scope.models)(model));
}

export function mayMakeVolumes(holder: Holder): boolean {
  return mayWrite(holder) && !holder.scope;
}

export function mayWriteAt(holder: Holder, volume: string, path: string): boolean {
  const holds = (place: string): boolean => `${formatPlace({ volume, path })}/`.startsWith(place.replace(/\/?$/, "/"));
  return mayWrite(holder) && (!holder.scope || (holder.write ?? []).some(holds));
}

export function mayRevoke({ id, role, scope }: Holder, key: Key): boolean {
  return role === "operator" || key.id === id || (key.role !== "write" && (!scope || key.madeBy === id));
}
