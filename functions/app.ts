import { OpenAPIHono } from "@hono/zod-openapi";
import { abridged, Refusal } from "../protocol/errors.ts";
import { LINK_ROUTE } from "../server/core/files/reading.ts";
import { checkHealth } from "../server/core/reporting/health.ts";
import { readMetrics } from "../server/core/reporting/metrics.ts";
import { EXPOSITION_TYPE, toExposition } from "../server/core/reporting/prometheus.ts";
import { mountApi, mountRoutes } from "./api/api.ts";
import { answerConsole } from "./console/console.ts";
import { answerError, bearerKey, type Env, problemResponse } from "./http.ts";
import { answerHub } from "./hub/hub.ts";
import { logRequest } from "./request-log.ts";
import { DATA_CENTER_ROUTES } from "./runpod/data-centers.ts";
import { RUNPOD, VOLUME_ROUTES } from "./runpod/volumes.ts";
import { answerS3 } from "./s3/s3.ts";
import { isSigned } from "./s3/signature.ts";
import { answerLink, readObject, writePart } from "./signed-urls.ts";

/** All of the service's routes. It holds no state: each request brings its context. */
export function createApp(): OpenAPIHono<Env> {
  const app = new OpenAPIHono<Env>();
  app.use(logRequest);
  app.use(async (c, next) => (isSigned(c) ? answerS3(c) : next()));
  app.get("/healthz", async (c) => c.json({ status: await checkHealth(c.env.ctx) }));
  app.get("/metrics", async (c) => {
    const text = toExposition(await readMetrics(c.env.ctx, bearerKey(c)));
    return c.body(text, 200, { "content-type": EXPOSITION_TYPE, "cache-control": "no-store" });
  });
  app.on("GET", ["/console", "/console/"], answerConsole);
  mountApi(app);
  mountRoutes(app, RUNPOD, [...VOLUME_ROUTES, ...DATA_CENTER_ROUTES]);
  app.all("/hub/*", answerHub);
  app.get(`${LINK_ROUTE}*`, answerLink);
  app.get("/_store/*", readObject);
  app.put("/_store/*", writePart);
  app.notFound(({ req }) => {
    const hint = "/v1/openapi.json lists them, and the console is at /console.";
    return problemResponse(new Refusal("not_found", `There is no route ${req.method} ${abridged(req.path)}.`, hint));
  });
  app.onError((error, c) => answerError(error, c));
  return app;
}
