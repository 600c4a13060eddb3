// Which copies a region reads, and in what order.

import { type SQL, sql } from "drizzle-orm";
import type { Region } from "../../../protocol/wire/accounts.ts";
import { type Configuration, regionOfStore } from "../configuration/configuration.ts";

export interface Candidate {
  /** Null in a user's bucket. */
  store: string | null;
  /** It is on the home volume of what is being read. */
  isAtHome: boolean;
}

/**
 * The copies that a reader in `region` may use, best first: its own region's, those of near regions, then home.
 * Another region's store may be out of its reach, so that is offered only if it is home and there is nothing else.
 * A store that is down goes last.
 */
export function orderSources<Copy extends Candidate>(
  { stores }: Configuration,
  region: Region | undefined,
  down: readonly string[],
  copies: readonly Copy[],
): Copy[] {
  const nearby = region ? [region.name, ...region.near] : [];
  const ranked = copies.flatMap((copy) => {
    const store = stores.get(copy.store ?? "");
    const distance =
      store?.region === undefined ? nearby.length + Number(!copy.isAtHome) : nearby.indexOf(store.region);
    const isKnown = copy.store === null ? copy.isAtHome : store !== undefined;
    if (!isKnown || distance < 0) return [];
    const isDown = Number(down.includes(copy.store ?? ""));
    return { copy, isDown, distance, isSlow: Number(store?.tier === "standard") };
  });
  if (ranked.length === 0) return copies.filter(({ store, isAtHome }) => isAtHome && stores.has(store ?? ""));
  return ranked
    .sort((a, b) => a.isDown - b.isDown || a.distance - b.distance || a.isSlow - b.isSlow)
    .map(({ copy }) => copy);
}

/** Where the copies are that `orderSources` may choose from, besides users' buckets. */
export interface SearchArea {
  stores: string[];
  homeIds: string[];
}

/** Lets a resolve leave other regions' replicas in the database, so that its cost does not grow with the regions. */
export function searchAreaOf({ stores }: Configuration, region: Region | undefined, homes: Home[]): SearchArea {
  const nearby = [undefined, region?.name, ...(region?.near ?? [])];
  return {
    stores: [...stores].filter(([, store]) => nearby.includes(store.region)).map(([name]) => name),
    homeIds: homes.map(({ id }) => id),
  };
}

/** The volume that caches for a region: its own or, if it has no store, a near one's. */
export function cacheFor<Cache extends Pick<Candidate, "store">>(
  configuration: Configuration,
  region: Region | undefined,
  caches: readonly Cache[],
): Cache | undefined {
  const names = region?.tiers.length === 0 ? region.near : [region?.name];
  return names.flatMap((name) => caches.filter(({ store }) => name && regionOfStore(configuration, store) === name))[0];
}

/** The home of one model of a release. */
export interface Home {
  id: string;
  name: string;
  store: string | null;
  model: string;
}

/** The homes of the versions that a subquery selects, as a subquery. */
export function homesOf(versionIds: SQL): SQL {
  return sql`(
    select coalesce(json_agg(json_build_object('id', h.id, 'name', h.name, 'store', h.store, 'model', m.name)), '[]')
    from versions v join models m on m.id = v.model_id join volumes h on h.id = m.home_id where v.id in (${versionIds}))`;
}

/** A home on a network volume serves its own region and those near it. Elsewhere it takes replicas. */
export function homeOutOfReach(
  configuration: Configuration,
  region: Region,
  homes: Home[],
  caches: readonly Pick<Candidate, "store">[],
): Home | undefined {
  if (cacheFor(configuration, region, caches)) return undefined;
  const readable = [undefined, region.name, ...region.near];
  return homes.find(({ store }) => !readable.includes(regionOfStore(configuration, store)));
}
