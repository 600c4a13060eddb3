import type { S3Transport } from "../../stores/s3.ts";
import type { ByteStream } from "../../stores/store.ts";

/** The edge runtime sends a Content-Length for no other kind of stream. */
declare const FixedLengthStream: new (length: number) => TransformStream<Uint8Array, Uint8Array>;

interface FillingReader extends ReadableStreamBYOBReader {
  readAtLeast(bytes: number, into: Uint8Array): Promise<{ done: boolean; value?: Uint8Array }>;
}

/** Left to itself the runtime hands over 4 KiB at a time, and the calls cost more than the bytes. */
const PIECE_BYTES = 256 * 1024;

async function* inLargePieces(body: ReadableStream<Uint8Array>): ByteStream {
  const reader = body.getReader({ mode: "byob" }) as FillingReader;
  try {
    for (;;) {
      const { done, value } = await reader.readAtLeast(PIECE_BYTES, new Uint8Array(PIECE_BYTES));
      if (value?.length) yield value;
      if (done) return;
    }
  } finally {
    await reader.cancel().catch(() => {});
  }
}

async function pump(bytes: ByteStream, writer: WritableStreamDefaultWriter<Uint8Array>): Promise<void> {
  try {
    for await (const piece of bytes) await writer.write(piece);
    await writer.close();
  } catch (error) {
    await writer.abort(error).catch(() => {});
  }
}

export const edgeTransport: S3Transport = {
  requestHandler: { cache: "no-store", requestInit: () => ({ redirect: "manual" }) },
  toBody(bytes, length) {
    const { readable, writable } = new FixedLengthStream(length);
    void pump(bytes, writable.getWriter());
    return readable;
  },
  fromBody: (body) => inLargePieces(body as ReadableStream<Uint8Array>),
};
