// Runpod's catalog of data centers. Each is a region, and has only the facts that the configuration gives it.

import { z } from "zod";
import { WarmstartError } from "../../protocol/errors.ts";
import { CERTIFICATIONS, CONTINENTS } from "../../protocol/names.ts";
import type { Region } from "../../protocol/wire/accounts.ts";
import { PageQuery } from "../../protocol/wire/common.ts";
import {
  type Configuration,
  findRegion,
  listRegions,
  regionHint,
} from "../../server/core/configuration/configuration.ts";
import { type Route, route } from "../api/route.ts";
import { Pagination, paginationOf, TYPES, VolumeType } from "./volumes.ts";

const DataCenter = z.object({
  id: z.string(),
  name: z.string(),
  region: z.enum(CONTINENTS),
  globalNetwork: z.boolean(),
  networkVolumeTypes: z.array(VolumeType),
  compliance: z.array(z.enum(CERTIFICATIONS)),
});
type DataCenter = z.infer<typeof DataCenter>;

function listOf(values: readonly string[]): z.ZodString {
  const one = `(${values.join("|")})`;
  return z
    .string()
    .regex(new RegExp(`^${one}(,${one})*$`), `must be some of ${values.join(", ")}, with commas between`);
}

const Filters = PageQuery.extend({
  regions: listOf(CONTINENTS).optional().describe("In any of these, with commas between"),
  networkVolumeTypes: listOf(VolumeType.options).optional().describe("With all of these"),
  compliance: listOf(CERTIFICATIONS).optional().describe("With all of these"),
  globalNetwork: z.stringbool().optional(),
});

function toDataCenter({ catalog }: Configuration, region: Region): DataCenter {
  const table = catalog.get(region.name);
  return {
    id: region.name,
    name: region.name,
    region: table?.continent ?? "UNKNOWN",
    globalNetwork: table?.global_network ?? false,
    networkVolumeTypes: region.tiers.map((tier) => TYPES[tier]),
    compliance: table?.compliance ?? [],
  };
}

function matches(center: DataCenter, filters: z.infer<typeof Filters>): boolean {
  const hasAll = (held: string[], asked?: string): boolean =>
    (asked?.split(",") ?? []).every((each) => held.includes(each));
  return (
    (filters.regions?.split(",").includes(center.region) ?? true) &&
    (filters.globalNetwork ?? center.globalNetwork) === center.globalNetwork &&
    hasAll(center.networkVolumeTypes, filters.networkVolumeTypes) &&
    hasAll(center.compliance, filters.compliance)
  );
}

export const DATA_CENTER_ROUTES: Route[] = [
  route("GET /catalog/datacenters", "read", {
    summary: "List the regions, as Runpod does",
    query: Filters,
    reply: z.object({ dataCenters: z.array(DataCenter), pagination: Pagination }),
    handle({ ctx: { configuration }, query }) {
      const regions = configuration.regions.filter((region) => matches(toDataCenter(configuration, region), query));
      const page = listRegions({ ...configuration, regions }, query);
      const dataCenters = page.items.map((region) => toDataCenter(configuration, region));
      return { dataCenters, pagination: paginationOf(page) };
    },
  }),
  route("GET /catalog/datacenters/{id}", "read", {
    summary: "Show one",
    reply: DataCenter,
    handle({ ctx: { configuration }, params: { id } }) {
      const region = findRegion(configuration.regions, id);
      if (region) return toDataCenter(configuration, region);
      throw new WarmstartError("not_found", `There is no data center "${id}".`, regionHint(configuration.regions, id));
    },
  }),
];
