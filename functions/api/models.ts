import { z } from "zod";
import { parseRef, parseSubject } from "../../protocol/names.ts";
import { AccountQuery } from "../../protocol/wire/accounts.ts";
import { PageQuery, pageOf, Text } from "../../protocol/wire/common.ts";
import {
  Model,
  ModelChange,
  Protection,
  Retention,
  TagMove,
  TagRequest,
  Version,
  VersionDetail,
  VersionFile,
} from "../../protocol/wire/models.ts";
import { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
import { moveTag } from "../../server/core/endpoints/tag-moves.ts";
import { deleteModel, restoreModel } from "../../server/core/models/deletion.ts";
import { listFiles, listModels, listVersions, showVersion } from "../../server/core/models/listing.ts";
import { setProtection } from "../../server/core/models/protection.ts";
import { setRetention } from "../../server/core/models/retention.ts";
import { resolveModel } from "../../server/core/plans/resolve-model.ts";
import { type Route, route } from "./route.ts";

const params = z.object({ ref: Text.describe("NAME, NAME:TAG or NAME@VERSION, with a slash in NAME written as %2F") });

export const modelRoutes: Route[] = [
  route({
    method: "get",
    path: "/models",
    summary: "List the models",
    role: "read",
    query: PageQuery,
    reply: pageOf(Model),
    handle: ({ ctx, caller, query }) => listModels(ctx, caller, query),
  }),
  route({
    method: "get",
    path: "/models/{ref}",
    summary: "Show a version",
    role: "read",
    params,
    reply: VersionDetail,
    handle: ({ ctx, caller, params }) => showVersion(ctx, caller, parseRef(params.ref)),
  }),
  route({
    method: "get",
    path: "/models/{ref}/versions",
    summary: "List a model's versions, newest first",
    role: "read",
    params,
    query: PageQuery.extend({ deleted: z.stringbool().optional() }),
    reply: pageOf(Version),
    handle: ({ ctx, caller, params, query }) => listVersions(ctx, caller, parseRef(params.ref).model, query),
  }),
  route({
    method: "get",
    path: "/models/{ref}/files",
    summary: "List a version's files",
    role: "read",
    params,
    query: PageQuery,
    reply: pageOf(VersionFile),
    handle: ({ ctx, caller, params, query }) => listFiles(ctx, caller, parseRef(params.ref), query),
  }),
  route({
    method: "post",
    path: "/models/{ref}/tags",
    summary: "Point a tag at this version",
    role: "write",
    params,
    body: TagRequest,
    reply: TagMove,
    handle: ({ ctx, caller, params, body }) => moveTag(ctx, caller, parseRef(params.ref), body),
  }),
  route({
    method: "post",
    path: "/models/{ref}/resolve",
    summary: "Get the plan for a version",
    role: "worker",
    params,
    body: ResolveRequest,
    reply: Plan,
    handle: ({ ctx, caller, params, body, origin }) => resolveModel(ctx, caller, parseRef(params.ref), body, origin),
  }),
  route({
    method: "delete",
    path: "/models/{ref}",
    summary: "Delete a tag, a version or, for a bare name, the whole model",
    role: "write",
    params,
    reply: ModelChange,
    handle: ({ ctx, caller, params }) => deleteModel(ctx, caller, parseSubject(params.ref)),
  }),
  route({
    method: "post",
    path: "/models/{ref}/restore",
    summary: "Restore a deleted version or, for a bare name, those that were deleted last",
    role: "write",
    params,
    reply: ModelChange,
    handle: ({ ctx, caller, params }) => restoreModel(ctx, caller, parseSubject(params.ref)),
  }),
  route({
    method: "put",
    path: "/models/{ref}/retention",
    summary: "Set the rule by which a model's old versions are deleted, and apply it",
    role: "write",
    params,
    body: Retention,
    reply: ModelChange,
    handle: ({ ctx, caller, params, body }) => setRetention(ctx, caller, params.ref, body),
  }),
  route({
    method: "delete",
    path: "/models/{ref}/retention",
    summary: "Keep all of a model's versions from now on",
    role: "write",
    params,
    reply: ModelChange,
    handle: ({ ctx, caller, params }) => setRetention(ctx, caller, params.ref, null),
  }),
  route({
    method: "put",
    path: "/models/{ref}/protection",
    summary: "Refuse every deletion of a model or its versions",
    role: "write",
    params,
    query: AccountQuery,
    reply: Protection,
    handle: ({ ctx, caller, params, query }) => setProtection(ctx, caller, params.ref, true, query.account),
  }),
  route({
    method: "delete",
    path: "/models/{ref}/protection",
    summary: "Allow a model's versions to be deleted again",
    role: "operator",
    params,
    query: AccountQuery,
    reply: Protection,
    handle: ({ ctx, caller, params, query }) => setProtection(ctx, caller, params.ref, false, query.account),
  }),
];
