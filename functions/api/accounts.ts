import { createAccount } from "../../core/access/accounts.ts";
import { identityOf } from "../../core/access/caller.ts";
import { createKey } from "../../core/access/keys.ts";
import { listRegions } from "../../core/configuration/configuration.ts";
import { Account, Identity, KeyRequest, NewKey, Region } from "../../protocol/wire/accounts.ts";
import { PageQuery, pageOf } from "../../protocol/wire/common.ts";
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
    handle: ({ ctx, body }) => createAccount(ctx, body),
  }),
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
    path: "/regions",
    summary: "List the regions",
    role: "read",
    query: PageQuery,
    reply: pageOf(Region),
    handle: ({ ctx, query }) => listRegions(ctx.configuration, query),
  }),
];
