import { z } from "zod";
import { deploy } from "../../core/endpoints/deploy.ts";
import { listEndpoints, showEndpoint } from "../../core/endpoints/status.ts";
import { endpointMeant, resolveEndpoint } from "../../core/plans/resolve-endpoint.ts";
import { PageQuery, pageOf, Text } from "../../protocol/wire/common.ts";
import { Deployment, DeployRequest, Endpoint } from "../../protocol/wire/endpoints.ts";
import { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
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
    handle: ({ ctx, caller, query }) => listEndpoints(ctx, caller, query),
  }),
  route({
    method: "get",
    path: "/endpoints/{name}",
    summary: "Show an endpoint, and how warm each region is",
    role: "read",
    params,
    reply: Endpoint,
    handle: ({ ctx, caller, params }) => showEndpoint(ctx, caller, params.name),
  }),
];
