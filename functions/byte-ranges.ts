import type { ByteRange } from "../protocol/checksums.ts";
import { WarmstartError } from "../protocol/errors.ts";
import type { ByteStream } from "../server/stores/store.ts";
import { rangeHeader } from "../server/stores/store.ts";
import { cutOff, type Exchange } from "./http.ts";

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

/** It reads only as fast as it is sent, and stops when the client leaves. A failure before the first piece can still be an error reply. */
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
