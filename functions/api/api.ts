import type { OpenAPIHono } from "@hono/zod-openapi";
import { MAX_REPORT_BYTES } from "../../protocol/limits.ts";
import { requireRole } from "../../server/core/caller.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { encodedOnce } from "../../server/core/memory/encoded.ts";
import { patiently } from "../../server/core/outage.ts";
import { authenticateForDiagnosis } from "../../server/core/reporting/health.ts";
import { bearerKey, contentOf, type Env, type Exchange, originOf } from "../http.ts";
import { checked, type Dialect, readJson, readJsonAndBytes, V1 } from "../json.ts";
import { accountRoutes } from "./accounts.ts";
import { endpointRoutes } from "./endpoints.ts";
import { eventRoutes } from "./events.ts";
import { fileRoutes } from "./files.ts";
import { modelRoutes } from "./models.ts";
import { monitoringRoutes } from "./monitoring.ts";
import { describe } from "./openapi.ts";
import { publishRoutes } from "./publishes.ts";
import type { Route } from "./route.ts";
import { streamRoutes } from "./streams.ts";
import { upkeepRoutes } from "./upkeep.ts";
import { volumeRoutes } from "./volumes.ts";

export const ROUTES: Route[] = [
  ...endpointRoutes,
  ...publishRoutes,
  ...modelRoutes,
  ...volumeRoutes,
  ...fileRoutes,
  ...streamRoutes,
  ...accountRoutes,
  ...eventRoutes,
  ...monitoringRoutes,
  ...upkeepRoutes,
];

export const DESCRIPTION_HEAD = {
  openapi: "3.1.0",
  info: { title: "Warmstart", version: "1" },
  security: [{ key: [] }],
};

export function mountRoutes(app: OpenAPIHono<Env>, dialect: Dialect, routes: Route[]): void {
  for (const route of routes) {
    const { method, path, status = 200 } = route;
    app.openAPIRegistry.registerPath(describe(dialect, route));
    app.on(method, dialect.base + path.replace(/\{(\w+)\}/g, ":$1"), async (c) => {
      const reply: object = Object(await call(dialect, route, c));
      if (status === 204) return c.body(null, status);
      const headers = { "content-type": "application/json", "cache-control": "no-store" };
      return new Response(encodedOnce(reply), { status, headers });
    });
  }
}

export function mountApi(app: OpenAPIHono<Env>): void {
  mountRoutes(app, V1, ROUTES);
  app.openAPIRegistry.registerComponent("securitySchemes", "key", { type: "http", scheme: "bearer" });
  // Anyone may ask for it, and it is slow to make.
  let description: object | undefined;
  app.get("/v1/openapi.json", () => {
    description ??= app.getOpenAPI31Document(DESCRIPTION_HEAD);
    return new Response(encodedOnce(description), { headers: { "content-type": "application/json" } });
  });
}

/** A worker key's routes, but for those of volumes' files. */
function isOfColdStart({ role, path }: Route): boolean {
  return role === "worker" && !/^\/(volumes|writes)\//.test(path);
}

async function call(dialect: Dialect, route: Route, c: Exchange): Promise<unknown> {
  const { ctx } = c.env;
  const { maxBodyBytes = dialect.maxBodyBytes } = route;
  // An unread body is lost with its connection, which may close while the key is looked up.
  // So it is read at once, though a refusal of the key comes before any error in the body.
  const readEarly = route.senderMayLeave ? readJson(c, MAX_REPORT_BYTES) : undefined;
  readEarly?.catch(() => {});
  const caller = await (route.diagnoses ? authenticateForDiagnosis : authenticate)(ctx, bearerKey(c));
  requireRole(caller, route.role);
  const { bytesFollow } = route;
  const split = bytesFollow && (await readJsonAndBytes(c, maxBodyBytes, bytesFollow.mostBytes));
  const readBody = (): unknown => (split ? split.json : (readEarly ?? readJson(c, maxBodyBytes)));
  return route.handle({
    ctx: route.diagnoses || isOfColdStart(route) ? ctx : patiently(ctx),
    caller,
    params: route.params && checked(dialect, route.params, c.req.param(), "path"),
    query: route.query && checked(dialect, route.query, c.req.query(), "query"),
    body: route.body && checked(dialect, route.body, await readBody(), "body"),
    bytes: split?.bytes ?? [],
    origin: originOf(c),
    content: () => contentOf(c),
    hasLeft: () => c.req.raw.signal.aborted,
  });
}
