import { WarmstartError } from "../../../protocol/errors.ts";
import type { Tier } from "../../../protocol/names.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { Region } from "../../../protocol/wire/accounts.ts";
import type { Page, PageQuery } from "../../../protocol/wire/common.ts";
import type { S3Credentials, S3Location } from "../../stores/s3-location.ts";
import { toPage } from "../database.ts";
import type { ConfigurationFile } from "./file.ts";

interface DirectoryLocation {
  url: URL;
  publicUrl?: string;
  mountPath?: string;
}

export type StoreSettings = {
  name: string;
  /** Left out for the global store. */
  region?: string;
  tier: Tier;
} & (
  | { type: "s3"; location: S3Location<S3Credentials | "default"> }
  | { type: "directory"; location: DirectoryLocation }
);

export interface Policy {
  urlLifetimeMs: number;
  deleteAfterMs: number;
  scrubIntervalMs: number;
  /** For each store. */
  scrubBytesPerSecond: number;
  allowPrivateBuckets: boolean;
  auditRetentionMs: number;
  /** Requests a second, for each key in each process, unless the key has a limit of its own. */
  rateLimit: number;
  /** A key's unused allowance builds up for this long. */
  rateBurstMs: number;
  /** Where imports come from, with no slash at its end. */
  hubUrl: string;
}

export interface Configuration {
  stores: ReadonlyMap<string, StoreSettings>;
  globalStore: string;
  regions: Region[];
  /** What the file says of a region for the catalog of data centers, by the region's name. */
  catalog: Map<string, Omit<ConfigurationFile["regions"][string], "near">>;
  policy: Policy;
  rates?: ConfigurationFile["rates"];
}

export function findRegion(regions: readonly Region[], typed: string): Region | undefined {
  const wanted = typed.trim().toLowerCase();
  return regions.find(({ name }) => name.toLowerCase() === wanted);
}

export function regionHint(regions: readonly Region[], typed: string): string {
  const names = regions.map(({ name }) => name);
  return suggest(typed, names, "regions");
}

export function requireRegion(regions: readonly Region[], typed: string): Region {
  const region = findRegion(regions, typed);
  if (!region) throw new WarmstartError("invalid", `There is no region "${typed}".`, regionHint(regions, typed));
  return region;
}

/** Undefined for the global store, and for a store that has left the configuration. */
export function regionOfStore({ stores }: Configuration, store: string | null): string | undefined {
  return stores.get(store ?? "")?.region;
}

export function listRegions({ regions }: Configuration, page: PageQuery): Page<Region> {
  const start = regions.findIndex(({ name }) => name === page.cursor) + 1;
  return toPage(regions.slice(start), page, ({ name }) => name);
}

/** An endpoint that has chosen no tier gets the standard one, or the only one that the region has. */
export function storeFor(configuration: Configuration, typed: string, chosen: Tier | null): StoreSettings {
  const { name, tiers, near } = requireRegion(configuration.regions, typed);
  const tier = chosen ?? (tiers.includes("standard") ? "standard" : tiers[0]);
  const store = [...configuration.stores.values()].find((store) => store.region === name && store.tier === tier);
  if (store) return store;
  const hint = tiers[0] ? `Use --tier ${tiers[0]}.` : `Its workers read from ${near.join(", ")}: deploy there.`;
  throw new WarmstartError("invalid", `The region ${name} has no ${tier ? `${tier} ` : ""}store.`, hint).about(
    tiers[0] ? "tier" : "region",
  );
}
