// A worker key may call these for the places that it was granted. `volumeFor` decides.

import { z } from "zod";
import { pageOf, Text } from "../../protocol/wire/common.ts";
import {
  BucketUpload,
  BucketUploadRequest,
  ChangeCheck,
  DeleteRequest,
  Entry,
  FileCount,
  Link,
  LinkRequest,
  ListQuery,
  OpenWrite,
  PathInfo,
  ReadRequest,
  RenameRequest,
  SignedFiles,
  WriteCommit,
  WriteRequest,
} from "../../protocol/wire/files.ts";
import { UploadBatch, Uploads } from "../../protocol/wire/publishes.ts";
import { deleteFiles, renameFiles } from "../../server/core/files/changes.ts";
import { advanceBucketUpload } from "../../server/core/files/in-buckets.ts";
import { linkTo, signFiles } from "../../server/core/files/links.ts";
import { listFolder, lookUpPath } from "../../server/core/files/listing.ts";
import { checkChange } from "../../server/core/files/needed-objects.ts";
import { commitWrite, openWrite } from "../../server/core/files/writes.ts";
import { abandonUpload } from "../../server/core/uploads/lifecycle.ts";
import { advanceUploads } from "../../server/core/uploads/parts.ts";
import { type Route, route } from "./route.ts";

const params = z.object({ name: Text.describe("The volume's name or id") });
const write = z.object({ id: z.uuid() });

export const fileRoutes: Route[] = [
  route({
    method: "get",
    path: "/volumes/{name}/files",
    summary: "List a folder, in the order of UTF-8 bytes",
    role: "worker",
    params,
    query: ListQuery,
    reply: pageOf(Entry),
    handle: ({ ctx, caller, params, query }) => listFolder(ctx, caller, params.name, query),
  }),
  route({
    method: "get",
    path: "/volumes/{name}/path",
    summary: "Say what is at a path",
    role: "worker",
    params,
    query: z.object({ path: Text.default("") }),
    reply: PathInfo,
    handle: ({ ctx, caller, params, query }) => lookUpPath(ctx, caller, params.name, query.path),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/reads",
    summary: "Get checksums and signed sources for files",
    role: "worker",
    params,
    body: ReadRequest,
    reply: SignedFiles,
    handle: ({ ctx, caller, params, body, origin }) => signFiles(ctx, caller, params.name, body.paths, origin),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/links",
    summary: "Make an expiring link to a file",
    role: "worker",
    params,
    body: LinkRequest,
    reply: Link,
    handle: ({ ctx, caller, params, body, origin }) => linkTo(ctx, caller, params.name, body, origin),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/renames",
    summary: "Rename a file or a folder, atomically",
    role: "worker",
    params,
    body: RenameRequest,
    reply: FileCount,
    handle: ({ ctx, caller, params, body }) => renameFiles(ctx, caller, params.name, body),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/deletions",
    summary: "Delete files",
    role: "worker",
    params,
    body: DeleteRequest,
    reply: FileCount,
    handle: ({ ctx, caller, params, body }) => deleteFiles(ctx, caller, params.name, body),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/checks",
    summary: "Fail if an endpoint needs files that are about to be overwritten or deleted. It changes nothing",
    role: "worker",
    params,
    body: ChangeCheck,
    reply: z.object({}),
    handle: ({ ctx, caller, params, body }) => checkChange(ctx, caller, params.name, body),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/uploads",
    summary: "Write a file to an external volume. Send the parts and repeat, until it is written",
    role: "worker",
    params,
    body: BucketUploadRequest,
    reply: BucketUpload,
    handle: ({ ctx, caller, params, body, origin }) => advanceBucketUpload(ctx, caller, params.name, body, origin),
  }),
  route({
    method: "post",
    path: "/volumes/{name}/writes",
    summary: "Begin to write files to a global or network volume, and learn which blobs to send",
    role: "worker",
    params,
    body: WriteRequest,
    reply: OpenWrite,
    handle: ({ ctx, caller, params, body }) => openWrite(ctx, caller, params.name, body),
  }),
  route({
    method: "post",
    path: "/writes/{id}/uploads",
    summary: "Get URLs for the parts that these blobs lack. Repeat until none is left",
    role: "worker",
    params: write,
    body: UploadBatch,
    reply: Uploads,
    handle: ({ ctx, caller, params, body, origin }) => advanceUploads(ctx, caller, params.id, body.digests, origin),
  }),
  route({
    method: "post",
    path: "/writes/{id}/commit",
    summary: "Make the files visible, all at once. Repeat while it is pending",
    role: "worker",
    params: write,
    reply: WriteCommit,
    handle: ({ ctx, caller, params }) => commitWrite(ctx, caller, params.id),
  }),
  route({
    method: "delete",
    path: "/writes/{id}",
    summary: "Give up a write, and free the room that it holds",
    role: "worker",
    params: write,
    reply: z.object({}),
    handle: ({ ctx, caller, params }) => abandonUpload(ctx, caller, params.id),
  }),
];
