import { z } from "zod";
import { Text } from "../../protocol/wire/common.ts";
import { Examination, Trial, TrialEnd, TrialRequest } from "../../protocol/wire/upkeep.ts";
import { examineService } from "../../server/core/reporting/doctor/database.ts";
import { beginTrial, endTrial } from "../../server/core/reporting/doctor/trials.ts";
import { type Route, route } from "./route.ts";

export const doctorRoutes: Route[] = [
  route({
    method: "get",
    path: "/doctor",
    summary: "Try the database, and name the stores",
    role: "operator",
    reply: Examination,
    handle: ({ ctx }) => examineService(ctx),
  }),
  route({
    method: "post",
    path: "/doctor/trials",
    summary: "Try a store with objects made for the purpose, and sign URLs for the caller to try",
    role: "operator",
    body: TrialRequest,
    reply: Trial,
    handle: ({ ctx, body, origin }) => beginTrial(ctx, body.store, origin),
  }),
  route({
    method: "delete",
    path: "/doctor/trials/{id}",
    summary: "Delete a trial's objects now. Otherwise a job does, 20 minutes after the trial began",
    role: "operator",
    params: z.object({ id: Text }),
    reply: TrialEnd,
    handle: ({ ctx, params }) => endTrial(ctx, params.id),
  }),
];
