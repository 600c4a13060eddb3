import { z } from "zod";
import { Text } from "../../protocol/wire/common.ts";
import type { Caller, Role } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import type { Pieces } from "../../server/stores/store.ts";
import type { Content } from "../http.ts";

type Method = "get" | "post" | "put" | "patch" | "delete";
type ParamsIn<Path> = Path extends `${string}{${infer Name}}${string}` ? Record<Name, string> : unknown;

export interface Call<Params, Query = unknown, Body = unknown> {
  ctx: Context;
  caller: Caller;
  params: Params;
  query: Query;
  body: Body;
  origin: string;
  /** The body of a route that `takesBytes`. */
  content(): Content;
  /** What follows the JSON, on a route that has `bytesFollow`. */
  bytes: Pieces;
  /** Whether the caller has given up, where the runtime can tell. */
  hasLeft(): boolean;
}

/** Its schemas check the request, type the handler and make the OpenAPI description. */
interface Operation<Params = unknown, Query = unknown, Body = unknown, Reply = unknown> {
  summary: string;
  query?: z.ZodType<Query> & z.ZodObject;
  body?: z.ZodType<Body>;
  /** Its body is not JSON, and is read as it comes. */
  takesBytes?: boolean;
  /** If that is less than the surface allows. */
  maxBodyBytes?: number;
  /** The body may go on after its JSON, with a NUL and then raw bytes. `maxBodyBytes` bounds the JSON, and this those. */
  bytesFollow?: { mostBytes: number };
  /** The caller may close its connection as soon as it has sent the request, whose body is small. */
  senderMayLeave?: boolean;
  /** The operator may call it while the database is away. Its handler does without the caller's account. */
  diagnoses?: boolean;
  /** Of a success, if it is not 200. */
  status?: 200 | 201 | 204;
  reply: z.ZodType<Reply>;
  handle(call: Call<Params, Query, Body>): NoInfer<Reply> | Promise<NoInfer<Reply>>;
}

export interface Route extends Operation {
  method: Method;
  path: string;
  role: Role;
  params?: z.ZodObject;
}

/** What a path's parameter must be, by the path's first segment. Under any other it is plain text. */
const PARAMETERS: Record<string, z.ZodType> = {
  volumes: Text.describe("The volume's name or id"),
  models: Text.describe("NAME, NAME:TAG or NAME@VERSION, with a slash in NAME written as %2F"),
  keys: Text.describe("The key's id, or a name that only one working key has"),
  publishes: z.uuid(),
  writes: z.uuid(),
  copies: z.uuid(),
  checks: z.uuid(),
  webhooks: z.uuid(),
};

/** The path is under the surface's base, with one parameter in braces at most. `role` is the least that may call it. */
export function route<Line extends `${Uppercase<Method>} /${string}`, Query, Body, Reply>(
  line: Line,
  role: Role,
  operation: Operation<ParamsIn<Line>, Query, Body, Reply>,
): Route {
  const [method = "", path = ""] = line.split(" ");
  const [, collection = "", name] = /^\/([^/]+).*\{(\w+)\}/.exec(path) ?? [];
  const params = name ? z.object({ [name]: PARAMETERS[collection] ?? Text }) : undefined;
  return { ...operation, method: method.toLowerCase() as Method, path, role, params };
}
