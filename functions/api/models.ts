import { z } from "zod";
import { parseRef, parseSubject } from "../../protocol/names.ts";
import { AccountQuery } from "../../protocol/wire/accounts.ts";
import { countedPageOf, SearchQuery } from "../../protocol/wire/common.ts";
import * as wire from "../../protocol/wire/models.ts";
import { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import { moveTag } from "../../server/core/endpoints/tag-moves.ts";
import { deleteModel, restoreModel, setProtection, setRetention } from "../../server/core/models/changes.ts";
import { listFiles, listModels, listVersions, showVersion } from "../../server/core/models/listing.ts";
import { renameModel } from "../../server/core/models/rename.ts";
import { resolveModel } from "../../server/core/plans/resolve.ts";
import { type Route, route } from "./route.ts";

export const modelRoutes: Route[] = [
  route("GET /models", "read", {
    summary: "List the models",
    query: SearchQuery,
    reply: countedPageOf(wire.Model),
    handle: ({ ctx, caller, query }) => listModels(ctx, caller, query),
  }),
  route("GET /models/{ref}", "read", {
    summary: "Show a version",
    reply: wire.VersionDetail,
    handle: ({ ctx, caller, params }) => showVersion(ctx, caller, parseRef(params.ref)),
  }),
  route("GET /models/{ref}/versions", "read", {
    summary: "List a model's versions, newest first",
    query: SearchQuery.extend({ deleted: z.stringbool().optional() }),
    reply: countedPageOf(wire.Version),
    handle: ({ ctx, caller, params, query }) => listVersions(ctx, caller, parseRef(params.ref).model, query),
  }),
  route("GET /models/{ref}/files", "read", {
    summary: "List a version's files",
    query: SearchQuery,
    reply: countedPageOf(wire.VersionFile),
    handle: ({ ctx, caller, params, query }) => listFiles(ctx, caller, parseRef(params.ref), query),
  }),
  route("POST /models/{ref}/tags", "write", {
    summary: "Point a tag at this version",
    body: wire.TagRequest,
    reply: wire.TagMove,
    handle: ({ ctx, caller, params, body }) => moveTag(ctx, caller, parseRef(params.ref), body),
  }),
  route("POST /models/{ref}/resolve", "worker", {
    summary: "Get the plan for a version",
    body: ResolveRequest,
    reply: Plan,
    handle: ({ ctx, caller, params, body, origin }) => resolveModel(ctx, caller, parseRef(params.ref), body, origin),
  }),
  route("DELETE /models/{ref}", "write", {
    summary: "Delete a tag, a version or, for a bare name, the whole model",
    reply: wire.ModelChange,
    handle: ({ ctx, caller, params }) => deleteModel(ctx, caller, parseSubject(params.ref)),
  }),
  route("POST /models/{ref}/restore", "write", {
    summary: "Restore a deleted version or, for a bare name, those that were deleted last",
    reply: wire.ModelChange,
    handle: ({ ctx, caller, params }) => restoreModel(ctx, caller, parseSubject(params.ref)),
  }),
  route("POST /models/{ref}/rename", "write", {
    summary: "Give a model another name, with its history",
    body: wire.ModelRenameRequest,
    reply: wire.ModelRename,
    handle: ({ ctx, caller, params, body }) => renameModel(ctx, caller, params.ref, body.name),
  }),
  route("PUT /models/{ref}/retention", "write", {
    summary: "Set the rule by which a model's old versions are deleted, and apply it",
    body: wire.RetentionRequest,
    reply: wire.ModelChange,
    handle: ({ ctx, caller, params, body: { dryRun, keep, ...rest } }) =>
      setRetention(ctx, caller, params.ref, keep === null ? null : { keep, ...rest }, dryRun),
  }),
  route("DELETE /models/{ref}/retention", "write", {
    summary: "Keep all of a model's versions from now on",
    reply: wire.ModelChange,
    handle: ({ ctx, caller, params }) => setRetention(ctx, caller, params.ref, null),
  }),
  route("PUT /models/{ref}/protection", "write", {
    summary: "Refuse every deletion of a model or its versions",
    query: AccountQuery,
    reply: wire.Protection,
    handle: ({ ctx, caller, params, query }) => setProtection(ctx, caller, params.ref, true, query.account),
  }),
  route("DELETE /models/{ref}/protection", "operator", {
    summary: "Allow a model's versions to be deleted again",
    query: AccountQuery,
    reply: wire.Protection,
    handle: ({ ctx, caller, params, query }) => setProtection(ctx, caller, params.ref, false, query.account),
  }),
];
