import { z } from "zod";
import { BadBlockReport } from "../../protocol/wire/plans.ts";
import * as wire from "../../protocol/wire/upkeep.ts";
import { collectNow } from "../../server/core/collection/collect.ts";
import { forgetStore } from "../../server/core/collection/forget-store.ts";
import { reportBadBlock } from "../../server/core/copies/repair.ts";
import { rotateSecret } from "../../server/core/keys/rotation.ts";
import { showCheck, startCheck } from "../../server/core/reporting/check.ts";
import { examineService } from "../../server/core/reporting/doctor.ts";
import { beginTrial, endTrial, reachStore } from "../../server/core/reporting/doctor-trials.ts";
import { type Route, route } from "./route.ts";

export const upkeepRoutes: Route[] = [
  route("POST /copies/{id}/reports", "worker", {
    summary: "Report a block that a source gave wrongly, or not at all. The service then checks the copy itself",
    body: BadBlockReport,
    reply: z.object({}),
    handle: ({ ctx, caller, params, body }) => reportBadBlock(ctx, caller, params.id, body.block).then(() => ({})),
  }),
  route("POST /gc", "operator", {
    summary: "Run a round of collection now. Repeat while there is more, or copies are due",
    body: wire.CollectionRequest,
    reply: wire.CollectionRound,
    handle: ({ ctx, caller, body }) => collectNow(ctx, caller, body),
  }),
  route("POST /checks", "operator", {
    summary: "Begin a check of the invariants, in the database and in every store",
    body: wire.CheckRequest,
    reply: wire.Check,
    handle: ({ ctx, caller, body }) => startCheck(ctx, caller, body.deep ?? false),
  }),
  route("GET /checks/{id}", "operator", {
    summary: "Show how far a check has got, and what it has found",
    reply: wire.Check,
    handle: ({ ctx, params }) => showCheck(ctx, params.id),
  }),
  route("DELETE /stores/{name}", "operator", {
    summary: "Forget a store that has left the configuration, unless it holds a last copy",
    reply: wire.ForgottenStore,
    handle: ({ ctx, caller, params }) => forgetStore(ctx, caller, params.name),
  }),
  route("POST /secret/rotate", "operator", {
    summary: "Seal every stored credential with WARMSTART_SECRET, in place of WARMSTART_OLD_SECRET",
    reply: wire.SecretRotation,
    handle: ({ ctx, caller }) => rotateSecret(ctx, caller),
  }),
  route("GET /doctor", "operator", {
    summary: "Try the database, and name the stores",
    diagnoses: true,
    reply: wire.Examination,
    handle: ({ ctx }) => examineService(ctx),
  }),
  route("POST /doctor/trials", "operator", {
    summary: "Try a store with objects made for the purpose, and sign URLs for the caller to try",
    body: wire.TrialRequest,
    diagnoses: true,
    reply: wire.Trial,
    handle: ({ ctx, body, origin }) =>
      ctx.memory.outage.current ? reachStore(ctx, body.store) : beginTrial(ctx, body.store, origin),
  }),
  route("DELETE /doctor/trials/{id}", "operator", {
    summary: "Delete a trial's objects now. Otherwise a job does, 20 minutes after the trial began",
    reply: wire.TrialEnd,
    handle: ({ ctx, params }) => endTrial(ctx, params.id),
  }),
];
