import { z } from "zod";
import {
  Commit,
  CommitRequest,
  ManifestPage,
  Missing,
  OpenPublish,
  PublishRequest,
  SnapshotPage,
  UploadBatch,
  Uploads,
} from "../../protocol/wire/publishes.ts";
import { commitPublish } from "../../server/core/endpoints/publishing.ts";
import { abandonUpload } from "../../server/core/uploads/lifecycle.ts";
import { addFiles } from "../../server/core/uploads/manifest.ts";
import { advanceUploads } from "../../server/core/uploads/parts.ts";
import { openPublish } from "../../server/core/uploads/publishes.ts";
import { addSnapshot } from "../../server/core/uploads/snapshot.ts";
import { type Route, route } from "./route.ts";

const params = z.object({ id: z.uuid() });

export const publishRoutes: Route[] = [
  route({
    method: "post",
    path: "/publishes",
    summary: "Begin a publish",
    role: "write",
    body: PublishRequest,
    reply: OpenPublish,
    handle: ({ ctx, caller, body }) => openPublish(ctx, caller, body),
  }),
  route({
    method: "post",
    path: "/publishes/{id}/files",
    summary: "Add a page of the manifest, and learn which blobs to send",
    role: "write",
    params,
    body: ManifestPage,
    reply: Missing,
    handle: ({ ctx, caller, params, body }) => addFiles(ctx, caller, params.id, body.files),
  }),
  route({
    method: "post",
    path: "/publishes/{id}/snapshot",
    summary: "Add a page of files that are on the publish's source volume",
    role: "write",
    params,
    body: SnapshotPage,
    reply: Missing,
    handle: ({ ctx, caller, params, body }) => addSnapshot(ctx, caller, params.id, body.files),
  }),
  route({
    method: "delete",
    path: "/publishes/{id}",
    summary: "Give up a publish, and free the room that it holds",
    role: "write",
    params,
    reply: z.object({}),
    handle: ({ ctx, caller, params }) => abandonUpload(ctx, caller, params.id),
  }),
  route({
    method: "post",
    path: "/publishes/{id}/uploads",
    summary: "Get URLs for the parts that these blobs lack. Repeat until none is left",
    role: "write",
    params,
    body: UploadBatch,
    reply: Uploads,
    handle: ({ ctx, caller, params, body, origin }) => advanceUploads(ctx, caller, params.id, body.digests, origin),
  }),
  route({
    method: "post",
    path: "/publishes/{id}/commit",
    summary: "Make the version visible and move its tag. Repeat while it is pending",
    role: "write",
    params,
    body: CommitRequest,
    reply: Commit,
    handle: ({ ctx, caller, params, body }) => commitPublish(ctx, caller, params.id, body.version),
  }),
];
