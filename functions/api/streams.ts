// A worker key may call these for the places that it was granted. `volumeFor` decides.

import { z } from "zod";
import { WarmstartError } from "../../protocol/errors.ts";
import * as wire from "../../protocol/wire/files.ts";
import { abortMultipart, findMultipart, putPart } from "../../server/core/files/multipart.ts";
import { beginStream, commitStream } from "../../server/core/files/streams.ts";
import { type Expected, summed } from "../s3/payload.ts";
import { type Route, route } from "./route.ts";

function withCrc32(crc32: string): Expected {
  const check: Expected["check"] = (digests) => {
    if (digests.get("crc32")?.toString("hex") === crc32) return;
    const message = "A part was damaged on its way: it does not have the CRC32 that came with it.";
    throw new WarmstartError("invalid", message, "Send it again.").about("crc32");
  };
  return { algorithms: ["crc32"], check };
}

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
      const body = summed(ctx, bytes, length, undefined, query.crc32 ? withCrc32(query.crc32) : undefined);
      const { md5 } = await putPart(ctx, caller, multipart, query.part, body);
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
