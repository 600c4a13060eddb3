import { countedPageOf, SearchQuery } from "../../protocol/wire/common.ts";
import { Usage, UsageQuery } from "../../protocol/wire/monitoring.ts";
import { BucketKey, Volume, VolumeChange, VolumeContents, VolumeRequest } from "../../protocol/wire/volumes.ts";
import { showUsage } from "../../server/core/reporting/usage.ts";
import { changeVolume, createVolume, deleteVolume, rotateKey } from "../../server/core/volumes/lifecycle.ts";
import { listVolumes, showContents, showVolume } from "../../server/core/volumes/listing.ts";
import { type Route, route } from "./route.ts";

export const volumeRoutes: Route[] = [
  route("POST /volumes", "write", {
    summary: "Make a volume, or register a bucket as one",
    body: VolumeRequest,
    reply: Volume,
    handle: ({ ctx, caller, body }) => createVolume(ctx, caller, body),
  }),
  route("GET /volumes", "read", {
    summary: "List the volumes",
    query: SearchQuery,
    reply: countedPageOf(Volume),
    handle: ({ ctx, caller, query }) => listVolumes(ctx, caller, query),
  }),
  route("GET /volumes/{name}", "read", {
    summary: "Show a volume",
    reply: Volume,
    handle: ({ ctx, caller, params }) => showVolume(ctx, caller, params.name),
  }),
  route("GET /volumes/{name}/contents", "read", {
    summary: "Show what fills a volume: its files, and each model's home copies and replicas",
    reply: VolumeContents,
    handle: ({ ctx, caller, params }) => showContents(ctx, caller, params.name),
  }),
  route("PATCH /volumes/{name}", "write", {
    summary: "Rename or grow a volume",
    body: VolumeChange,
    reply: Volume,
    handle: ({ ctx, caller, params, body }) => changeVolume(ctx, caller, params.name, body),
  }),
  route("PUT /volumes/{name}/key", "write", {
    summary: "Replace an external volume's key, if the new one works",
    body: BucketKey,
    reply: Volume,
    handle: ({ ctx, caller, params, body }) => rotateKey(ctx, caller, params.name, body),
  }),
  route("DELETE /volumes/{name}", "write", {
    summary: "Delete a volume with its files, or unregister an external one",
    reply: Volume,
    handle: ({ ctx, caller, params }) => deleteVolume(ctx, caller, params.name),
  }),
  route("GET /usage", "read", {
    summary: "Show what an account's volumes held and did, by day",
    query: UsageQuery,
    reply: Usage,
    handle: ({ ctx, caller, query }) => showUsage(ctx, caller, query),
  }),
];
