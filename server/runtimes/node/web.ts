import type { LookupFunction } from "node:net";
import { Requester } from "../../../protocol/net/requester.ts";
import type { WebGet } from "../../core/web.ts";

const SILENCE_MS = 60_000;

/** How imports reach the Hub. Unlike the stores, it is reached through the environment's proxy. */
export function nodeWebGet(lookup: LookupFunction | undefined): WebGet {
  const [trusted, guarded] = [new Requester(), new Requester({ lookup })];
  return async (url, headers, isGuarded) => {
    const response = await (isGuarded ? guarded : trusted).open(url, headers, SILENCE_MS);
    return {
      status: response.statusCode ?? 0,
      headers: response.headers,
      body: response,
      discard: () => response.destroy(),
    };
  };
}
