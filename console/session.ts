import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { WarmstartError } from "../protocol/errors.ts";
import { nameMatcher } from "../protocol/globs.ts";
import type { Identity } from "../protocol/wire/accounts.ts";
import { Api } from "./api.ts";

export interface Session {
  api: Api;
  identity: Identity;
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
export async function identify(key: string): Promise<Identity> {
  if (!/^[ -~]+$/.test(key))
    throw new WarmstartError("unauthorized", "That is not a key: a key has only plain letters, digits and signs.");
  const identity = await new Api(key).get<Identity>("/whoami");
  if (identity.role !== "worker") return identity;
  throw new WarmstartError("forbidden", `"${identity.name}" is a worker key, which can only pull.`);
}

// These two only decide which buttons are shown. The service decides what is allowed.

export function mayChangeEndpoint({ role, scope }: Identity, name: string): boolean {
  return role !== "read" && (!scope || nameMatcher(scope.endpoints)(name));
}

export function mayMakeVolumes({ role, scope }: Identity): boolean {
  return role !== "read" && !scope;
}
