// A worker key may call these for the places that it was granted. `volumeFor` decides.

import { z } from "zod";
import * as wire from "../../protocol/wire/files.ts";
import { abortMultipart, findMultipart, putPart } from "../../server/core/files/multipart.ts";
import { beginStream, commitStream } from "../../server/core/files/streams.ts";
import { summed } from "../s3/payload.ts";
import { type Route, route } from "./route.ts";

export const streamRoutes: Route[] = [
  route("POST /volumes/{name}/streams", "worker", {
    summary: "Begin to write one file through the service, for a client that cannot reach the stores",
    body: wire.StreamRequest,
    reply: wire.OpenStream,
    handle: ({ ctx, caller, params, body }) => beginStream(ctx, caller, params.name, body),
  }),
  route("PUT /volumes/{name}/streams", "worker", {
    summary: "Send one part of that file, as the request's body",
    query: wire.StreamPartQuery,
    takesBytes: true,
    reply: z.object({ md5: z.string().describe("Of the bytes that arrived, in hex") }),
    async handle({ ctx, caller, params, query, content }) {
      const multipart = await findMultipart(ctx, caller, { ...query, volume: params.name }, "open");
      const { bytes, length } = content();
      const { md5 } = await putPart(ctx, caller, multipart, query.part, summed(ctx, bytes, length));
      return { md5 };
    },
  }),
  route("POST /volumes/{name}/streams/commit", "worker", {
    summary: "Join its parts, and make the file visible",
    body: wire.StreamCommit,
    reply: wire.Written,
    handle: ({ ctx, caller, params, body }) => commitStream(ctx, caller, params.name, body),
  }),
  route("DELETE /volumes/{name}/streams", "worker", {
    summary: "Give that file up, and free the room that it holds",
    query: wire.StreamQuery,
    reply: z.object({}),
    async handle({ ctx, caller, params, query }) {
      await abortMultipart(ctx, caller, await findMultipart(ctx, caller, { ...query, volume: params.name }, "open"));
      return {};
    },
  }),
];
