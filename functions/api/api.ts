import type { OpenAPIHono, RouteConfig } from "@hono/zod-openapi";
import { requireRole } from "../../core/access/caller.ts";
import { authenticate } from "../../core/access/keys.ts";
import { ProblemBody } from "../../protocol/wire/common.ts";
import { type Env, type Exchange, originOf } from "../http.ts";
import { accountRoutes } from "./accounts.ts";
import { endpointRoutes } from "./endpoints.ts";
import { modelRoutes } from "./models.ts";
import { publishRoutes } from "./publishes.ts";
import { bearerKey, checked, readJson } from "./request.ts";
import type { Route } from "./route.ts";
import { upkeepRoutes } from "./upkeep.ts";

export const ROUTES: Route[] = [...endpointRoutes, ...publishRoutes, ...modelRoutes, ...accountRoutes, ...upkeepRoutes];

export function mountApi(app: OpenAPIHono<Env>): void {
  // The workers of a burst get the same plan, which is then encoded once.
  const encoded = new WeakMap<object, Uint8Array<ArrayBuffer>>();
  for (const route of ROUTES) {
    app.openAPIRegistry.registerPath(describe(route));
    app.on(route.method, `/v1${route.path.replace(/\{(\w+)\}/g, ":$1")}`, async (c) => {
      const reply: object = Object(await call(route, c));
      const bytes = encoded.get(reply) ?? Buffer.from(JSON.stringify(reply));
      encoded.set(reply, bytes);
      return new Response(bytes, { headers: { "content-type": "application/json", "cache-control": "no-store" } });
    });
  }
  app.openAPIRegistry.registerComponent("securitySchemes", "key", { type: "http", scheme: "bearer" });
  app.doc31("/v1/openapi.json", {
    openapi: "3.1.0",
    info: { title: "Warmstart", version: "1" },
    security: [{ key: [] }],
  });
}

async function call(route: Route, c: Exchange): Promise<unknown> {
  const { ctx } = c.env;
  const caller = await authenticate(ctx, bearerKey(c));
  requireRole(caller, route.role);
  return route.handle({
    ctx,
    caller,
    params: route.params && checked(route.params, c.req.param(), "path"),
    query: route.query && checked(route.query, c.req.query(), "query"),
    body: route.body && checked(route.body, await readJson(c), "body"),
    origin: originOf(c),
  });
}

function describe({ method, path, summary, role, params, query, body, reply }: Route): RouteConfig {
  return {
    method,
    path: `/v1${path}`,
    summary,
    description: `Least role: ${role}.`,
    request: { params, query, body: body && { content: { "application/json": { schema: body } } } },
    responses: {
      200: { description: "Success", content: { "application/json": { schema: reply } } },
      default: { description: "An error", content: { "application/problem+json": { schema: ProblemBody } } },
    },
  };
}
