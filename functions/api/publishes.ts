import { z } from "zod";
import { MAX_BLOBS_REQUEST_BYTES, MAX_PATCH_BYTES, MAX_SMALL_REQUEST_BYTES } from "../../protocol/limits.ts";
import { PageQuery, pageOf } from "../../protocol/wire/common.ts";
import * as inspections from "../../protocol/wire/inspections.ts";
import * as patches from "../../protocol/wire/patches.ts";
import * as wire from "../../protocol/wire/publishes.ts";
import { commitPublish } from "../../server/core/endpoints/tag-moves.ts";
import { listBases, sumRanges } from "../../server/core/uploads/bases.ts";
import { inspectFiles, inspectListing } from "../../server/core/uploads/inspections.ts";
import { abandonUpload } from "../../server/core/uploads/lifecycle.ts";
import { addFiles, addSnapshot } from "../../server/core/uploads/manifest.ts";
import { advanceUploads } from "../../server/core/uploads/parts.ts";
import { patchPart } from "../../server/core/uploads/patches.ts";
import { openPublish } from "../../server/core/uploads/publishes.ts";
import { storeSmallBlobs } from "../../server/core/uploads/small-blobs.ts";
import { type Route, route } from "./route.ts";

export const publishRoutes: Route[] = [
  route("POST /publishes", "write", {
    summary: "Begin a publish",
    body: wire.PublishRequest,
    reply: wire.OpenPublish,
    handle: ({ ctx, caller, body }) => openPublish(ctx, caller, body),
  }),
  route("POST /publishes/{id}/files", "write", {
    summary: "Add a page of the manifest, and learn which blobs to send",
    body: wire.ManifestPage,
    reply: wire.Missing,
    handle: ({ ctx, caller, params, body }) => addFiles(ctx, caller, params.id, body.files),
  }),
  route("POST /publishes/{id}/snapshot", "write", {
    summary: "Add a page of files that are on the publish's source volume",
    body: wire.SnapshotPage,
    reply: wire.Missing,
    handle: ({ ctx, caller, params, body }) => addSnapshot(ctx, caller, params.id, body.files),
  }),
  route("DELETE /publishes/{id}", "write", {
    summary: "Give up a publish, and free the room that it holds",
    reply: z.object({}),
    handle: ({ ctx, caller, params }) => abandonUpload(ctx, caller, params.id),
  }),
  route("POST /publishes/{id}/blobs", "write", {
    summary: "Send small blobs whole, many at once. Those that it takes are checked and stored when it answers",
    body: wire.SmallBlobs,
    maxBodyBytes: MAX_BLOBS_REQUEST_BYTES,
    reply: wire.Declined,
    handle: ({ ctx, caller, params, body }) => storeSmallBlobs(ctx, caller, params.id, body.blobs),
  }),
  route("POST /publishes/{id}/uploads", "write", {
    summary: "Get URLs for the parts that these blobs lack. Repeat until none is left",
    body: wire.UploadBatch,
    reply: wire.Uploads,
    handle: ({ ctx, caller, params, body, origin }) => advanceUploads(ctx, caller, params.id, body.digests, origin),
  }),
  route("GET /publishes/{id}/bases", "write", {
    summary: "List the weights of the model's last version, whose unchanged bytes need not be sent",
    query: PageQuery,
    reply: pageOf(patches.BaseFile),
    handle: ({ ctx, caller, params, query }) => listBases(ctx, caller, params.id, query),
  }),
  route("POST /publishes/{id}/sums", "write", {
    summary: "Get the CRC32s of ranges of stored blobs, to learn which are unchanged",
    body: patches.RangesToSum,
    reply: patches.RangeSums,
    handle: ({ ctx, caller, params, body }) => sumRanges(ctx, caller, params.id, body.ranges),
  }),
  route("POST /publishes/{id}/patches", "write", {
    summary: "Make a part from ranges of stored blobs. The part's other bytes follow the JSON raw, after a NUL",
    body: patches.Patch,
    maxBodyBytes: MAX_SMALL_REQUEST_BYTES,
    bytesFollow: { mostBytes: MAX_PATCH_BYTES },
    reply: patches.Patched,
    handle: ({ ctx, caller, params, body, bytes }) => patchPart(ctx, caller, params.id, body, bytes),
  }),
  route("POST /publishes/{id}/commit", "write", {
    summary: "Make the version visible and move its tag. Repeat while it is pending",
    body: wire.CommitRequest,
    reply: wire.Commit,
    handle: ({ ctx, caller, params, body }) => commitPublish(ctx, caller, params.id, body.version),
  }),
  route("POST /inspections/files", "write", {
    summary: "Look for damage in files that are about to be published. Repeat with the ranges that it asks for",
    body: inspections.FilesToInspect,
    reply: inspections.InspectedFiles,
    handle: ({ body }) => inspectFiles(body),
  }),
  route("POST /inspections/listing", "write", {
    summary: "Check that inspected files fit together, and get hints about them. It changes nothing",
    body: inspections.ListingToInspect,
    reply: inspections.InspectedListing,
    handle: ({ body }) => inspectListing(body),
  }),
];
