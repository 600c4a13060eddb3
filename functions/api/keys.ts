import { z } from "zod";
import {
  AccountQuery,
  ExpiryRequest,
  Key,
  KeyQuery,
  KeyRequest,
  NewKey,
  RateLimitRequest,
  Revocation,
} from "../../protocol/wire/accounts.ts";
import { pageOf, Text } from "../../protocol/wire/common.ts";
import { expireKey, limitKey, revokeKey } from "../../server/core/keys/key-changes.ts";
import { listKeys } from "../../server/core/keys/key-listing.ts";
import { createKey } from "../../server/core/keys/new-keys.ts";
import { type Route, route } from "./route.ts";

const params = z.object({ key: Text.describe("The key's id, or a name that only one working key has") });

export const keyRoutes: Route[] = [
  route({
    method: "post",
    path: "/keys",
    summary: "Make a key. It is shown this once",
    role: "write",
    body: KeyRequest,
    reply: NewKey,
    handle: ({ ctx, caller, body }) => createKey(ctx, caller, body),
  }),
  route({
    method: "get",
    path: "/keys",
    summary: "List the keys, without their secrets",
    role: "write",
    query: KeyQuery,
    reply: pageOf(Key),
    handle: ({ ctx, caller, query }) => listKeys(ctx, caller, query),
  }),
  route({
    method: "put",
    path: "/keys/{key}/expiry",
    summary: "Have a key expire, unless it does so sooner already",
    role: "write",
    params,
    query: AccountQuery,
    body: ExpiryRequest,
    reply: Key,
    handle: ({ ctx, caller, params, query, body }) => expireKey(ctx, caller, { ...params, ...query }, body.expiresInMs),
  }),
  route({
    method: "put",
    path: "/keys/{key}/rate-limit",
    summary: "Set a key's own rate limit, or with null take it away",
    role: "operator",
    params,
    query: AccountQuery,
    body: RateLimitRequest,
    reply: Key,
    handle: ({ ctx, caller, params, query, body }) => limitKey(ctx, caller, { ...params, ...query }, body.rateLimit),
  }),
  route({
    method: "delete",
    path: "/keys/{key}",
    summary: "Revoke a key",
    role: "write",
    params,
    query: AccountQuery.extend({ cascade: z.stringbool().optional().describe("Also the keys that it made") }),
    reply: Revocation,
    handle: ({ ctx, caller, params, query }) => revokeKey(ctx, caller, { ...params, ...query }, query.cascade ?? false),
  }),
];
