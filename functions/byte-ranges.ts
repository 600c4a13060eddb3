// Replies that carry a file's bytes, for every surface.

import type { ByteRange } from "../protocol/checksums.ts";
import { messageOf, WarmstartError } from "../protocol/errors.ts";
import type { VolumeFile } from "../protocol/wire/files.ts";
import { headersFor } from "../server/stores/objects.ts";
import { type ByteStream, rangeHeader } from "../server/stores/store.ts";
import type { Exchange } from "./http.ts";

/** A user chooses a file's type, so a page among them must not act with the service's origin. */
export const SANDBOX_HEADERS = { "content-security-policy": "sandbox", "x-content-type-options": "nosniff" };

export function headersOfFile({ etag, modifiedAt, contentType, metadata }: VolumeFile): Headers {
  const validators = { etag: `"${etag}"`, "last-modified": new Date(modifiedAt).toUTCString() };
  return new Headers({ ...headersFor({ contentType, metadata }), ...SANDBOX_HEADERS, ...validators });
}

/** Reads a `Range` header. As in S3, one that is not a single well-formed range is ignored. */
export function parseRange(header: string | undefined, size: number): ByteRange | undefined {
  const [, first = "", last = ""] = /^bytes=(\d*)-(\d*)$/.exec(header?.trim() ?? "") ?? [];
  if ((first === "" && last === "") || (first !== "" && last !== "" && Number(last) < Number(first))) return undefined;
  const offset = first === "" ? Math.max(0, size - Number(last)) : Number(first);
  const end = first === "" || last === "" ? size : Math.min(size, Number(last) + 1);
  if (offset >= end) throw new WarmstartError("bad_range", `The range is outside the object, which has ${size} bytes.`);
  return { offset, length: end - offset };
}

/** Answers with a range of some bytes, or with all of them. A HEAD opens nothing. */
export async function rangeResponse(
  c: Exchange,
  size: number,
  asked: ByteRange | undefined,
  headers: Headers,
  open: (range: ByteRange) => Promise<ByteStream>,
): Promise<Response> {
  const range = asked ?? { offset: 0, length: size };
  headers.set("content-length", String(range.length));
  headers.set("accept-ranges", "bytes");
  if (asked) headers.set("content-range", `${rangeHeader(range).replace("=", " ")}/${size}`);
  const body = c.req.method === "HEAD" || size === 0 ? null : await toBody(c, await open(range));
  return new Response(body, { status: asked ? 206 : 200, headers });
}

/**
 * A body that reads only as fast as it is sent, and stops when the client leaves. The first piece is read ahead, so
 * that a failure to open can still be an error reply.
 */
async function toBody(c: Exchange, bytes: ByteStream): Promise<ReadableStream<Uint8Array>> {
  const pieces = bytes[Symbol.asyncIterator]();
  let first: IteratorResult<Uint8Array> | undefined = await pieces.next();
  return new ReadableStream({
    async pull(controller) {
      const next = first ?? (await pieces.next().catch((error: unknown) => cutOff(c, error)));
      first = undefined;
      if (!next || next.done) controller.close();
      else controller.enqueue(next.value);
    },
    async cancel() {
      await pieces.return?.();
    },
  });
}

/** Ends a reply that has failed after its status was sent. Its client sees that it is short. */
function cutOff({ env }: Exchange, error: unknown): undefined {
  env.ctx.log("warn", "a reply was cut off", { problem: messageOf(error) });
  if (!env.hangUp) throw error;
  env.hangUp();
}
