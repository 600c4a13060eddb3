import { z } from "zod";
import * as wire from "../../protocol/wire/accounts.ts";
import { countedPageOf, PageQuery, pageOf } from "../../protocol/wire/common.ts";
import { createAccount } from "../../server/core/accounts/accounts.ts";
import { listChanges } from "../../server/core/audit/listing.ts";
import { identityOf } from "../../server/core/caller.ts";
import { listRegions } from "../../server/core/configuration/configuration.ts";
import { createKey, expireKey, limitKey, listKeys, revokeKey } from "../../server/core/keys/keys.ts";
import { flushTally } from "../../server/core/reporting/flush.ts";
import { type Route, route } from "./route.ts";

export const accountRoutes: Route[] = [
  route("GET /whoami", "worker", {
    summary: "Say whose key this is",
    reply: wire.Identity,
    handle: ({ caller }) => identityOf(caller),
  }),
  route("POST /accounts", "operator", {
    summary: "Make an account",
    body: wire.Account,
    reply: wire.Account,
    handle: ({ ctx, caller, body }) => createAccount(ctx, caller, body),
  }),
  route("GET /audit", "read", {
    summary: "List who changed what, newest first",
    query: wire.AuditQuery,
    reply: countedPageOf(wire.AuditEntry),
    handle: ({ ctx, caller, query }) => listChanges(ctx, caller, query),
  }),
  route("GET /regions", "read", {
    summary: "List the regions",
    query: PageQuery,
    reply: pageOf(wire.Region),
    handle: ({ ctx, query }) => listRegions(ctx.configuration, query),
  }),
  route("POST /keys", "write", {
    summary: "Make a key. It is shown this once",
    body: wire.KeyRequest,
    reply: wire.NewKey,
    handle: ({ ctx, caller, body }) => createKey(ctx, caller, body),
  }),
  route("GET /keys", "write", {
    summary: "List the keys, without their secrets",
    query: wire.KeyQuery,
    reply: countedPageOf(wire.Key),
    handle: ({ ctx, caller, query }) => flushTally(ctx).then(() => listKeys(ctx, caller, query)),
  }),
  route("PUT /keys/{key}/expiry", "write", {
    summary: "Have a key expire, unless it does so sooner already",
    query: wire.AccountQuery,
    body: wire.ExpiryRequest,
    reply: wire.ChangedKey,
    handle: ({ ctx, caller, params, query, body }) => expireKey(ctx, caller, { ...params, ...query }, body.expiresInMs),
  }),
  route("PUT /keys/{key}/rate-limit", "operator", {
    summary: "Set a key's own rate limit, or with null take it away",
    query: wire.AccountQuery,
    body: wire.RateLimitRequest,
    reply: wire.ChangedKey,
    handle: ({ ctx, caller, params, query, body }) => limitKey(ctx, caller, { ...params, ...query }, body.rateLimit),
  }),
  route("DELETE /keys/{key}", "write", {
    summary: "Revoke a key",
    query: wire.AccountQuery.extend({ cascade: z.stringbool().optional().describe("Also the keys that it made") }),
    reply: wire.Revocation,
    handle: ({ ctx, caller, params, query }) => revokeKey(ctx, caller, { ...params, ...query }, query.cascade ?? false),
  }),
];
