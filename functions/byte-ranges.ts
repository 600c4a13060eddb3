import type { ByteRange } from "../protocol/checksums.ts";
import { WarmstartError } from "../protocol/errors.ts";
import type { ByteStream } from "../stores/store.ts";

/** Reads a `Range` header. As in S3, one that is not a single well-formed range is ignored. */
export function parseRange(header: string | undefined, size: number): ByteRange | undefined {
  const [, first = "", last = ""] = /^bytes=(\d*)-(\d*)$/.exec(header?.trim() ?? "") ?? [];
  if ((first === "" && last === "") || (first !== "" && last !== "" && Number(last) < Number(first))) return undefined;
  const offset = first === "" ? Math.max(0, size - Number(last)) : Number(first);
  const end = first === "" || last === "" ? size : Math.min(size, Number(last) + 1);
  if (offset >= end) throw new WarmstartError("bad_range", `The range is outside the object, which has ${size} bytes.`);
  return { offset, length: end - offset };
}

/** A response body that reads only as fast as it is sent, and stops reading when the client leaves. */
export function toBody(bytes: ByteStream): ReadableStream<Uint8Array> {
  const pieces = bytes[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller) {
      const next = await pieces.next();
      if (next.done) controller.close();
      else controller.enqueue(next.value);
    },
    async cancel() {
      await pieces.return?.();
    },
  });
}
