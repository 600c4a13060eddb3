import { WarmstartError } from "./errors.ts";

/** How long a process trusts a look-up, and so how long a revoked key may go on working. */
export const KEY_CACHE_MS = 3000;

/** Requests a second. Far more than a process can answer, so it stands for no limit. */
export const MAX_RATE_LIMIT = 1_000_000_000;

/** What comes before a key's 48 hex digits. llama.cpp sends only a token of `hf_` and 34 to 253 letters and digits. */
export const KEY_PREFIX = "hf_ws";

/** The keys that 0.1.0 made start with `ws_`. Any key counts with or without `hf_`. */
export function withoutKeys(text: string): string {
  return text.replace(/(hf_)?ws_?[0-9a-f]{48}/g, "[key]");
}

/** A key's name or id goes into an address, which proxies log. The key itself must not. */
export function checkIsNoSecret(nameOrId: string): string {
  if (withoutKeys(nameOrId) === nameOrId) return nameOrId;
  const hint = "`warmstart whoami`, with it as WARMSTART_KEY, gives the id.";
  throw new WarmstartError("invalid", "That is the key itself. Give its name or its id.", hint);
}

/** `models acme/*; tags staging, pr-*; no endpoints`. */
export function describeScope(scope: Record<"models" | "tags" | "endpoints", string[]>): string {
  return (["models", "tags", "endpoints"] as const)
    .map((list) => (scope[list].length > 0 ? `${list} ${scope[list].join(", ")}` : `no ${list}`))
    .join("; ");
}
