import { z } from "zod";
import { listFiles, listModels, listVersions, showVersion } from "../../core/models/listing.ts";
import { moveTag } from "../../core/models/tags.ts";
import { resolveModel } from "../../core/plans/resolve-model.ts";
import { parseRef } from "../../protocol/names.ts";
import { PageQuery, pageOf, Text } from "../../protocol/wire/common.ts";
import { Model, TagMove, TagRequest, Version, VersionFile } from "../../protocol/wire/models.ts";
import { Plan, ResolveRequest } from "../../protocol/wire/plans.ts";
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
    reply: Version,
    handle: ({ ctx, caller, params }) => showVersion(ctx, caller, parseRef(params.ref)),
  }),
  route({
    method: "get",
    path: "/models/{ref}/versions",
    summary: "List a model's versions, newest first",
    role: "read",
    params,
    query: PageQuery,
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
];
