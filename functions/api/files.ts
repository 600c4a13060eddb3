// A worker key may call these for the places that it was granted. `volumeFor` decides.

import { z } from "zod";
import { MAX_BLOBS_REQUEST_BYTES } from "../../protocol/limits.ts";
import { countedPageOf, Text } from "../../protocol/wire/common.ts";
import * as wire from "../../protocol/wire/files.ts";
import { Declined, SmallBlobs, UploadBatch, Uploads } from "../../protocol/wire/publishes.ts";
import { commitWrite, deleteFiles, openWrite, renameFiles } from "../../server/core/files/changes.ts";
import { advanceBucketUpload } from "../../server/core/files/in-buckets.ts";
import { listFolder, lookUpPath } from "../../server/core/files/listing.ts";
import { checkChange } from "../../server/core/files/needed-objects.ts";
import { linkTo, signFiles } from "../../server/core/files/reading.ts";
import { abandonUpload } from "../../server/core/uploads/lifecycle.ts";
import { advanceUploads } from "../../server/core/uploads/parts.ts";
import { storeSmallBlobs } from "../../server/core/uploads/small-blobs.ts";
import { type Route, route } from "./route.ts";

export const fileRoutes: Route[] = [
  route("GET /volumes/{name}/files", "worker", {
    summary: "List a folder, in the order of UTF-8 bytes",
    query: wire.ListQuery,
    reply: countedPageOf(wire.Entry),
    handle: ({ ctx, caller, params, query }) => listFolder(ctx, caller, params.name, query),
  }),
  route("GET /volumes/{name}/path", "worker", {
    summary: "Say what is at a path",
    query: z.object({
      path: Text.default(""),
      prefer: z.enum(["file", "folder"]).default("file").describe("Which is meant, if a user's bucket has both"),
    }),
    reply: wire.PathInfo,
    handle: ({ ctx, caller, params, query }) => lookUpPath(ctx, caller, params.name, query),
  }),
  route("POST /volumes/{name}/reads", "worker", {
    summary: "Get checksums and signed sources for files",
    body: wire.ReadRequest,
    reply: wire.SignedFiles,
    handle: ({ ctx, caller, params, body, origin }) => signFiles(ctx, caller, params.name, body.paths, origin),
  }),
  route("POST /volumes/{name}/links", "worker", {
    summary: "Make an expiring link to a file",
    body: wire.LinkRequest,
    reply: wire.Link,
    handle: ({ ctx, caller, params, body, origin }) => linkTo(ctx, caller, params.name, body, origin),
  }),
  route("POST /volumes/{name}/renames", "worker", {
    summary: "Rename a file or a folder, atomically",
    body: wire.RenameRequest,
    reply: wire.FileCount,
    handle: ({ ctx, caller, params, body }) => renameFiles(ctx, caller, params.name, body),
  }),
  route("POST /volumes/{name}/deletions", "worker", {
    summary: "Delete files",
    body: wire.DeleteRequest,
    reply: wire.FileCount,
    handle: ({ ctx, caller, params, body }) => deleteFiles(ctx, caller, params.name, body),
  }),
  route("POST /volumes/{name}/checks", "worker", {
    summary: "Fail if an endpoint needs files that are about to be overwritten or deleted. It changes nothing",
    body: wire.ChangeCheck,
    reply: z.object({}),
    handle: ({ ctx, caller, params, body }) => checkChange(ctx, caller, params.name, body),
  }),
  route("POST /volumes/{name}/uploads", "worker", {
    summary: "Write a file to an external volume. Send the parts and repeat, until it is written",
    body: wire.BucketUploadRequest,
    reply: wire.BucketUpload,
    handle: ({ ctx, caller, params, body, origin }) => advanceBucketUpload(ctx, caller, params.name, body, origin),
  }),
  route("POST /volumes/{name}/writes", "worker", {
    summary: "Begin to write files to a global or network volume, and learn which blobs to send",
    body: wire.WriteRequest,
    reply: wire.OpenWrite,
    handle: ({ ctx, caller, params, body }) => openWrite(ctx, caller, params.name, body),
  }),
  route("POST /writes/{id}/blobs", "worker", {
    summary: "Send small blobs whole, many at once. Those that it takes are checked and stored when it answers",
    body: SmallBlobs,
    maxBodyBytes: MAX_BLOBS_REQUEST_BYTES,
    reply: Declined,
    handle: ({ ctx, caller, params, body }) => storeSmallBlobs(ctx, caller, params.id, body.blobs),
  }),
  route("POST /writes/{id}/uploads", "worker", {
    summary: "Get URLs for the parts that these blobs lack. Repeat until none is left",
    body: UploadBatch,
    reply: Uploads,
    handle: ({ ctx, caller, params, body, origin }) => advanceUploads(ctx, caller, params.id, body.digests, origin),
  }),
  route("POST /writes/{id}/commit", "worker", {
    summary: "Make the files visible, all at once. Repeat while it is pending",
    reply: wire.WriteCommit,
    handle: ({ ctx, caller, params }) => commitWrite(ctx, caller, params.id),
  }),
  route("DELETE /writes/{id}", "worker", {
    summary: "Give up a write, and free the room that it holds",
    reply: z.object({}),
    handle: ({ ctx, caller, params }) => abandonUpload(ctx, caller, params.id),
  }),
];
