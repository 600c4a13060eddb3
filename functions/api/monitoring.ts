import { z } from "zod";
import { countedPageOf, Text } from "../../protocol/wire/common.ts";
import { EndpointOverview, OverviewQuery } from "../../protocol/wire/endpoints.ts";
import { ColdStartQuery, ColdStarts, PullReport, StuckList } from "../../protocol/wire/monitoring.ts";
import { FindQuery, Matches } from "../../protocol/wire/search.ts";
import { showOverview } from "../../server/core/endpoints/status.ts";
import { endpointMeant } from "../../server/core/plans/resolve.ts";
import { acceptReport, showColdStarts } from "../../server/core/reporting/cold-starts.ts";
import { findByName } from "../../server/core/reporting/find.ts";
import { listStuck } from "../../server/core/reporting/stuck.ts";
import { type Route, route } from "./route.ts";

export const monitoringRoutes: Route[] = [
  route("POST /endpoints/{name}/reports", "worker", {
    summary: "Report how a pull went. The sender need not wait for the answer. The name is as for a resolve",
    query: z.object({ default: Text.optional() }),
    body: PullReport,
    senderMayLeave: true,
    status: 204,
    reply: z.void(),
    handle: ({ ctx, caller, params, query, body }) =>
      acceptReport(ctx, caller, endpointMeant(caller, params.name, query.default), body),
  }),
  route("GET /cold-starts", "read", {
    summary: "Show how long pulls took and where their bytes came from, over time",
    query: ColdStartQuery,
    reply: ColdStarts,
    handle: ({ ctx, caller, query }) => showColdStarts(ctx, caller, query),
  }),
  route("GET /overview", "read", {
    summary: "Show how warm every endpoint is in each of its regions",
    query: OverviewQuery,
    reply: countedPageOf(EndpointOverview),
    handle: ({ ctx, caller, query }) => showOverview(ctx, caller, query),
  }),
  route("GET /search", "read", {
    summary: "Find models, endpoints, volumes and files by a part of their names",
    query: FindQuery,
    reply: Matches,
    handle: ({ ctx, caller, query }) => findByName(ctx, caller, query),
  }),
  route("GET /stuck", "read", {
    summary: "List what is stuck or lost, why, and what to do",
    reply: StuckList,
    handle: ({ ctx, caller }) => listStuck(ctx, caller),
  }),
];
