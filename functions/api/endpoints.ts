import { z } from "zod";
import { PageQuery, pageOf, Text } from "../../protocol/wire/common.ts";
import {
  Deployment,
  DeployRequest,
  Endpoint,
  Release,
  Rollback,
  RollbackRequest,
  Rollout,
  WarmRequest,
} from "../../protocol/wire/endpoints.ts";
import { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import { deleteEndpoint, deploy } from "../../server/core/endpoints/deploy.ts";
import { prefetch } from "../../server/core/endpoints/prefetch.ts";
import { rollBack } from "../../server/core/endpoints/rollback.ts";
import { listEndpoints, listReleases, showEndpoint } from "../../server/core/endpoints/status.ts";
import { endpointMeant, resolveEndpoint } from "../../server/core/plans/resolve-endpoint.ts";
import { flushTally } from "../../server/core/reporting/flush.ts";
import { type Route, route } from "./route.ts";

const params = z.object({ name: Text });

export const endpointRoutes: Route[] = [
  route({
    method: "post",
    path: "/endpoints/{name}/resolve",
    summary: "Get a worker's plan. The name `-` means a worker key's own endpoint, or else `default`",
    role: "worker",
    params,
    query: z.object({ default: Text.optional() }),
    body: ResolveRequest,
    reply: Plan,
    handle: ({ ctx, caller, params, query, body, origin }) =>
      resolveEndpoint(ctx, caller, endpointMeant(caller, params.name, query.default), body, origin),
  }),
  route({
    method: "put",
    path: "/endpoints/{name}",
    summary: "Create or update an endpoint",
    role: "write",
    params,
    body: DeployRequest,
    reply: Deployment,
    handle: ({ ctx, caller, params, body }) => deploy(ctx, caller, params.name, body),
  }),
  route({
    method: "get",
    path: "/endpoints",
    summary: "List the endpoints",
    role: "read",
    query: PageQuery,
    reply: pageOf(Endpoint),
    handle: ({ ctx, caller, query }) => flushTally(ctx).then(() => listEndpoints(ctx, caller, query)),
  }),
  route({
    method: "get",
    path: "/endpoints/{name}",
    summary: "Show an endpoint, and how warm each region is",
    role: "read",
    params,
    query: z.object({
      poll: z.stringbool().optional().describe("Do not ask users' buckets whether their objects have changed"),
    }),
    reply: Endpoint,
    handle: ({ ctx, caller, params, query }) =>
      flushTally(ctx).then(() => showEndpoint(ctx, caller, params.name, query.poll)),
  }),
  route({
    method: "delete",
    path: "/endpoints/{name}",
    summary: "Delete an endpoint, with its worker keys",
    role: "write",
    params,
    reply: z.object({ name: z.string() }),
    handle: ({ ctx, caller, params }) => deleteEndpoint(ctx, caller, params.name),
  }),
  route({
    method: "get",
    path: "/endpoints/{name}/releases",
    summary: "List an endpoint's releases, newest first",
    role: "read",
    params,
    query: PageQuery,
    reply: pageOf(Release),
    handle: ({ ctx, caller, params, query }) => listReleases(ctx, caller, params.name, query),
  }),
  route({
    method: "post",
    path: "/endpoints/{name}/rollback",
    summary: "Cancel any rollout, and switch to an earlier release at once",
    role: "write",
    params,
    body: RollbackRequest,
    reply: Rollback,
    handle: ({ ctx, caller, params, body }) => rollBack(ctx, caller, params.name, body.to),
  }),
  route({
    method: "post",
    path: "/endpoints/{name}/warm",
    summary: "Fill an endpoint's regions ahead of a burst",
    role: "write",
    params,
    body: WarmRequest,
    reply: Rollout,
    handle: ({ ctx, caller, params, body }) => prefetch(ctx, caller, params.name, body),
  }),
];
