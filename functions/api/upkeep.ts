import { z } from "zod";
import { Text } from "../../protocol/wire/common.ts";
import { BadBlockReport } from "../../protocol/wire/plans.ts";
import {
  Check,
  CheckRequest,
  CollectionRequest,
  CollectionRound,
  ForgottenStore,
  SecretRotation,
} from "../../protocol/wire/upkeep.ts";
import { collectNow } from "../../server/core/collection/collect.ts";
import { forgetStore } from "../../server/core/collection/forget-store.ts";
import { reportBadBlock } from "../../server/core/copies/repair.ts";
import { rotateSecret } from "../../server/core/keys/rotation.ts";
import { showCheck, startCheck } from "../../server/core/reporting/check.ts";
import { type Route, route } from "./route.ts";

const params = z.object({ id: z.uuid() });

export const upkeepRoutes: Route[] = [
  route({
    method: "post",
    path: "/copies/{id}/reports",
    summary: "Report a block that a source gave wrongly, or not at all. The service then checks the copy itself",
    role: "worker",
    params,
    body: BadBlockReport,
    reply: z.object({}),
    handle: ({ ctx, caller, params, body }) => reportBadBlock(ctx, caller, params.id, body.block).then(() => ({})),
  }),
  route({
    method: "post",
    path: "/gc",
    summary: "Run a round of collection now. Repeat while there is more, or copies are due",
    role: "operator",
    body: CollectionRequest,
    reply: CollectionRound,
    handle: ({ ctx, caller, body }) => collectNow(ctx, caller, body),
  }),
  route({
    method: "post",
    path: "/checks",
    summary: "Begin a check of the invariants, in the database and in every store",
    role: "operator",
    body: CheckRequest,
    reply: Check,
    handle: ({ ctx, caller, body }) => startCheck(ctx, caller, body.deep ?? false),
  }),
  route({
    method: "get",
    path: "/checks/{id}",
    summary: "Show how far a check has got, and what it has found",
    role: "operator",
    params,
    reply: Check,
    handle: ({ ctx, params }) => showCheck(ctx, params.id),
  }),
  route({
    method: "delete",
    path: "/stores/{name}",
    summary: "Forget a store that has left the configuration, unless it holds a last copy",
    role: "operator",
    params: z.object({ name: Text }),
    reply: ForgottenStore,
    handle: ({ ctx, caller, params }) => forgetStore(ctx, caller, params.name),
  }),
  route({
    method: "post",
    path: "/secret/rotate",
    summary: "Seal every stored credential with WARMSTART_SECRET, in place of WARMSTART_OLD_SECRET",
    role: "operator",
    reply: SecretRotation,
    handle: ({ ctx, caller }) => rotateSecret(ctx, caller),
  }),
];
