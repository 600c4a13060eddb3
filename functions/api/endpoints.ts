import { z } from "zod";
import { countedPageOf, SearchQuery, Text, Withdrawal } from "../../protocol/wire/common.ts";
import * as caches from "../../protocol/wire/compile-caches.ts";
import * as wire from "../../protocol/wire/endpoints.ts";
import { FillsProgress, FillsRequest } from "../../protocol/wire/fills.ts";
import { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import { Watch, WatchRequest, WorkerQuery, WorkerRun } from "../../protocol/wire/workers.ts";
import { deleteEndpoint, deploy } from "../../server/core/endpoints/deploy.ts";
import { prefetch } from "../../server/core/endpoints/prefetch.ts";
import { promote } from "../../server/core/endpoints/promote.ts";
import { rollBack } from "../../server/core/endpoints/rollback.ts";
import { listEndpoints, listReleases, showEndpoint } from "../../server/core/endpoints/status.ts";
import { followFills } from "../../server/core/plans/following.ts";
import { endpointMeant, resolveEndpoint } from "../../server/core/plans/resolve.ts";
import { watchEndpoint } from "../../server/core/plans/watch.ts";
import { flushTally } from "../../server/core/reporting/flush.ts";
import { listWorkerRuns } from "../../server/core/reporting/workers.ts";
import { findCompileCache, openCompileCache } from "../../server/core/uploads/compile-caches.ts";
import { type Route, route } from "./route.ts";

export const endpointRoutes: Route[] = [
  route("POST /endpoints/{name}/resolve", "worker", {
    summary: "Get a worker's plan. The name `-` means a worker key's own endpoint, or else `default`",
    query: z.object({ default: Text.optional() }),
    body: ResolveRequest,
    reply: Plan,
    handle: ({ ctx, caller, params, query, body, origin }) =>
      resolveEndpoint(ctx, caller, endpointMeant(caller, params.name, query.default), body, origin),
  }),
  route("POST /endpoints/{name}/watch", "worker", {
    summary: "Wait up to 25 s for a worker to be due another release. The name is as for a resolve",
    query: z.object({ default: Text.optional() }),
    body: WatchRequest,
    reply: Watch,
    handle: ({ ctx, caller, params, query, body, hasLeft }) =>
      watchEndpoint(ctx, caller, endpointMeant(caller, params.name, query.default), body, hasLeft),
  }),
  route("POST /fills", "worker", {
    summary: "Ask which wanted bytes a plan's fills have brought to the region. With no news it waits up to a second",
    body: FillsRequest,
    reply: FillsProgress,
    handle: ({ ctx, caller, body, origin }) => followFills(ctx, caller, body, origin),
  }),
  route("POST /endpoints/{name}/compile-caches/resolve", "worker", {
    summary:
      "Find a compile cache. The name is as for a resolve. Any key but its workers' must be one that may deploy it",
    query: z.object({ default: Text.optional() }),
    body: caches.CompileCacheKey,
    reply: caches.FoundCompileCache,
    handle: ({ ctx, caller, params, query, body, origin }) =>
      findCompileCache(ctx, caller, endpointMeant(caller, params.name, query.default), body, origin),
  }),
  route("POST /endpoints/{name}/compile-caches", "worker", {
    summary: "Begin to save a compile cache, unless another worker has. It takes the same names and keys",
    query: z.object({ default: Text.optional() }),
    body: caches.CompileCacheRequest,
    reply: caches.OpenCompileCache,
    handle: ({ ctx, caller, params, query, body }) =>
      openCompileCache(ctx, caller, endpointMeant(caller, params.name, query.default), body),
  }),
  route("PUT /endpoints/{name}", "write", {
    summary: "Create or update an endpoint",
    body: wire.DeployRequest,
    reply: wire.Deployment,
    handle: ({ ctx, caller, params, body }) => deploy(ctx, caller, params.name, body),
  }),
  route("GET /endpoints", "read", {
    summary: "List the endpoints",
    query: SearchQuery,
    reply: countedPageOf(wire.Endpoint),
    handle: ({ ctx, caller, query }) => flushTally(ctx).then(() => listEndpoints(ctx, caller, query)),
  }),
  route("GET /endpoints/{name}", "read", {
    summary: "Show an endpoint, and how warm each region is",
    query: z.object({
      poll: z.stringbool().optional().describe("Do not ask users' buckets whether their objects have changed"),
    }),
    reply: wire.Endpoint,
    handle: ({ ctx, caller, params, query }) =>
      flushTally(ctx).then(() => showEndpoint(ctx, caller, params.name, query.poll)),
  }),
  route("DELETE /endpoints/{name}", "write", {
    summary: "Delete an endpoint, with its worker keys",
    reply: z.object({ name: z.string(), ...Withdrawal.shape }),
    handle: ({ ctx, caller, params }) => deleteEndpoint(ctx, caller, params.name),
  }),
  route("GET /endpoints/{name}/releases", "read", {
    summary: "List an endpoint's releases, newest first",
    query: SearchQuery,
    reply: countedPageOf(wire.Release),
    handle: ({ ctx, caller, params, query }) => listReleases(ctx, caller, params.name, query),
  }),
  route("GET /endpoints/{name}/workers", "read", {
    summary: "List which release each worker ran and when, the latest first",
    query: WorkerQuery,
    reply: countedPageOf(WorkerRun),
    handle: ({ ctx, caller, params, query }) =>
      flushTally(ctx).then(() => listWorkerRuns(ctx, caller, params.name, query)),
  }),
  route("POST /endpoints/{name}/promote", "write", {
    summary: "Make the canary the live release",
    body: wire.PromoteRequest,
    reply: wire.Promotion,
    handle: ({ ctx, caller, params, body }) => promote(ctx, caller, params.name, body),
  }),
  route("POST /endpoints/{name}/rollback", "write", {
    summary: "End a canary. Or cancel any rollout, and switch to an earlier release at once",
    body: wire.RollbackRequest,
    reply: wire.Rollback,
    handle: ({ ctx, caller, params, body }) => rollBack(ctx, caller, params.name, body),
  }),
  route("POST /endpoints/{name}/warm", "write", {
    summary: "Fill an endpoint's regions ahead of a burst",
    body: wire.WarmRequest,
    reply: wire.Rollout,
    handle: ({ ctx, caller, params, body }) => prefetch(ctx, caller, params.name, body),
  }),
];
