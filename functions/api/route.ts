import type { z } from "zod";
import type { Caller, Role } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";

export interface Call<Params, Query, Body> {
  ctx: Context;
  caller: Caller;
  params: Params;
  query: Query;
  body: Body;
  origin: string;
}

/** One operation of the JSON API. Its schemas check the request, type the handler and make the OpenAPI description. */
export interface Route<Params = unknown, Query = unknown, Body = unknown, Reply = unknown> {
  method: "get" | "post" | "put" | "patch" | "delete";
  /** Under the surface's base, with parameters in braces. */
  path: string;
  summary: string;
  /** The least role that may call it. */
  role: Role;
  params?: z.ZodType<Params> & z.ZodObject;
  query?: z.ZodType<Query> & z.ZodObject;
  body?: z.ZodType<Body>;
  /** The caller may close its connection as soon as it has sent the request, whose body is small. */
  senderMayLeave?: boolean;
  /** Of a success, if it is not 200. */
  status?: 200 | 201 | 204;
  reply: z.ZodType<Reply>;
  handle(call: Call<Params, Query, Body>): NoInfer<Reply> | Promise<NoInfer<Reply>>;
}

export function route<Params, Query, Body, Reply>(definition: Route<Params, Query, Body, Reply>): Route {
  return definition;
}
