import { Account, AuditEntry, AuditQuery, Identity, Region } from "../../protocol/wire/accounts.ts";
import { PageQuery, pageOf } from "../../protocol/wire/common.ts";
import { createAccount } from "../../server/core/accounts/accounts.ts";
import { listChanges } from "../../server/core/audit/listing.ts";
import { identityOf } from "../../server/core/caller.ts";
import { listRegions } from "../../server/core/configuration/configuration.ts";
import { type Route, route } from "./route.ts";

export const accountRoutes: Route[] = [
  route({
    method: "get",
    path: "/whoami",
    summary: "Say whose key this is",
    role: "worker",
    reply: Identity,
    handle: ({ caller }) => identityOf(caller),
  }),
  route({
    method: "post",
    path: "/accounts",
    summary: "Make an account",
    role: "operator",
    body: Account,
    reply: Account,
    handle: ({ ctx, caller, body }) => createAccount(ctx, caller, body),
  }),
  route({
    method: "get",
    path: "/audit",
    summary: "List who changed what, newest first",
    role: "read",
    query: AuditQuery,
    reply: pageOf(AuditEntry),
    handle: ({ ctx, caller, query }) => listChanges(ctx, caller, query),
  }),
  route({
    method: "get",
    path: "/regions",
    summary: "List the regions",
    role: "read",
    query: PageQuery,
    reply: pageOf(Region),
    handle: ({ ctx, query }) => listRegions(ctx.configuration, query),
  }),
];
