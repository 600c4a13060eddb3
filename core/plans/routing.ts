import type { Region } from "../../protocol/wire/accounts.ts";
import type { Configuration } from "../configuration/configuration.ts";

export interface Candidate {
  store: string;
  role: "home" | "replica";
}

/**
 * The copies that a reader in `region` may use, best first: its own region's, those of near regions, then home.
 * Another region's store may be out of its reach, so that is never offered. A store that is down goes last.
 */
export function orderSources<Copy extends Candidate>(
  { stores }: Configuration,
  region: Region | undefined,
  down: readonly string[],
  copies: readonly Copy[],
): Copy[] {
  const nearby = region ? [region.name, ...region.near] : [];
  const ranked = copies.flatMap((copy) => {
    const store = stores.get(copy.store);
    const distance = store?.region === undefined ? nearby.length : nearby.indexOf(store.region);
    if (!store || distance < 0) return [];
    return [{ copy, isDown: Number(down.includes(copy.store)), distance, isSlow: Number(store.tier === "standard") }];
  });
  return ranked
    .sort((a, b) => a.isDown - b.isDown || a.distance - b.distance || a.isSlow - b.isSlow)
    .map(({ copy }) => copy);
}
