import { z } from "zod";
import { PageQuery, pageOf, Text } from "../../protocol/wire/common.ts";
import { Usage, UsageQuery } from "../../protocol/wire/monitoring.ts";
import { BucketKey, Volume, VolumeChange, VolumeContents, VolumeRequest } from "../../protocol/wire/volumes.ts";
import { showUsage } from "../../server/core/reporting/usage/usage.ts";
import { showContents } from "../../server/core/volumes/contents.ts";
import { changeVolume, createVolume, deleteVolume, rotateKey } from "../../server/core/volumes/lifecycle.ts";
import { listVolumes, showVolume } from "../../server/core/volumes/listing.ts";
import type { Route } from "./route.ts";
import { route } from "./route.ts";

const params = z.object({ name: Text.describe("The volume's name or id") });

export const volumeRoutes: Route[] = [
  route({
    method: "post",
    path: "/volumes",
    summary: "Make a volume, or register a bucket as one",
    role: "write",
    body: VolumeRequest,
    reply: Volume,
    handle: ({ ctx, caller, body }) => createVolume(ctx, caller, body),
  }),
  route({
    method: "get",
    path: "/volumes",
    summary: "List the volumes",
    role: "read",
    query: PageQuery,
    reply: pageOf(Volume),
    handle: ({ ctx, caller, query }) => listVolumes(ctx, caller, query),
  }),
  route({
    method: "get",
    path: "/volumes/{name}",
    summary: "Show a volume",
    role: "read",
    params,
    reply: Volume,
    handle: ({ ctx, caller, params }) => showVolume(ctx, caller, params.name),
  }),
  route({
    method: "get",
    path: "/volumes/{name}/contents",
    summary: "Show what fills a volume: its files, and each model's home copies and replicas",
    role: "read",
    params,
    reply: VolumeContents,
    handle: ({ ctx, caller, params }) => showContents(ctx, caller, params.name),
  }),
  route({
    method: "patch",
    path: "/volumes/{name}",
    summary: "Rename or grow a volume",
    role: "write",
    params,
    body: VolumeChange,
    reply: Volume,
    handle: ({ ctx, caller, params, body }) => changeVolume(ctx, caller, params.name, body),
  }),
  route({
    method: "put",
    path: "/volumes/{name}/key",
    summary: "Replace an external volume's key, if the new one works",
    role: "write",
    params,
    body: BucketKey,
    reply: Volume,
    handle: ({ ctx, caller, params, body }) => rotateKey(ctx, caller, params.name, body),
  }),
  route({
    method: "delete",
    path: "/volumes/{name}",
    summary: "Delete a volume with its files, or unregister an external one",
    role: "write",
    params,
    reply: Volume,
    handle: ({ ctx, caller, params }) => deleteVolume(ctx, caller, params.name),
  }),
  route({
    method: "get",
    path: "/usage",
    summary: "Show what an account's volumes held and did, by day",
    role: "read",
    query: UsageQuery,
    reply: Usage,
    handle: ({ ctx, caller, query }) => showUsage(ctx, caller, query),
  }),
];
