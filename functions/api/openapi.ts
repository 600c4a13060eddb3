// A route's OpenAPI description. Its list of errors has no catch-all, so a test notices any other.

import type { RouteConfig } from "@hono/zod-openapi";
import { z } from "zod";
import { groupBy } from "../../protocol/batches.ts";
import { ERRORS, type ErrorCode } from "../../protocol/errors.ts";
import { ProblemBody } from "../../protocol/wire/common.ts";
import type { Dialect } from "../json.ts";
import type { Route } from "./route.ts";

const OF_ANY_CALL: ErrorCode[] = [
  "invalid",
  "unauthorized",
  "forbidden",
  "headers_too_large",
  "rate_limited",
  "internal",
  "unavailable",
];
const OF_A_LOOKUP: ErrorCode[] = ["not_found", "no_such_volume", "conflict", "bucket_refused", "bucket_failed"];
const OF_A_CHANGE: ErrorCode[] = [
  "bad_source",
  "part_too_small",
  "no_such_upload",
  "tag_moved",
  "in_use",
  "no_good_copy",
  "out_of_reach",
  "gone",
  "precondition_failed",
  "volume_full",
];

const HEADERS: Record<number, z.ZodObject> = {
  401: z.object({ "WWW-Authenticate": z.literal("Bearer") }),
  429: z.object({ "Retry-After": z.int().min(1).describe("Seconds to wait. Nothing was done") }),
};

const BYTES = { content: { "application/octet-stream": { schema: z.string().meta({ format: "binary" }) } } };

function describeRefusals(
  { schemaError }: Dialect,
  { method, params, query, body, takesBytes }: Route,
): RouteConfig["responses"] {
  const codes = new Set<ErrorCode>([
    ...OF_ANY_CALL,
    ...(params || query || body ? [schemaError, ...OF_A_LOOKUP] : []),
    ...(method === "get" ? [] : OF_A_CHANGE),
    ...(body || takesBytes ? (["too_large"] as const) : []),
  ]);
  return Object.fromEntries(
    [...groupBy(codes, (code) => ERRORS[code].status)].map(([status, some]) => [
      status,
      {
        description: some.map((code) => `\`${code}\``).join(", "),
        headers: HEADERS[status],
        content: { "application/problem+json": { schema: ProblemBody } },
      },
    ]),
  );
}

export function describe(dialect: Dialect, route: Route): RouteConfig {
  const { method, path, summary, role, params, query, body, reply, status = 200 } = route;
  const content = status === 204 ? undefined : { "application/json": { schema: reply } };
  return {
    method,
    path: dialect.base + path,
    summary,
    description: `Least role: ${role}.`,
    request: {
      params,
      query,
      body: route.takesBytes ? BYTES : body && { content: { "application/json": { schema: body } } },
    },
    responses: { [status]: { description: "Success", content }, ...describeRefusals(dialect, route) },
  };
}
