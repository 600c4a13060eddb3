import type { S3Transport } from "../../stores/s3-access.ts";
import type { ByteStream } from "../../stores/store.ts";
import { LargeReads } from "./large-reads.ts";
import { readOverSocket } from "./socket-read.ts";

/** The edge runtime sends a Content-Length for no other kind of stream. */
declare const FixedLengthStream: new (length: number) => TransformStream<Uint8Array, Uint8Array>;

async function* inLargePieces(body: ReadableStream<Uint8Array>): ByteStream {
  const reader = new LargeReads(body);
  try {
    for (let piece = await reader.next(); piece; piece = await reader.next()) yield piece;
  } finally {
    await reader.cancel();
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
  async put(url, bytes, length, signal) {
    const { readable, writable } = new FixedLengthStream(length);
    void pump(bytes, writable.getWriter());
    const response = await fetch(url, { method: "PUT", body: readable, redirect: "manual", signal });
    return { status: response.status, etag: response.headers.get("etag") ?? undefined, text: await response.text() };
  },
  read: readOverSocket,
  fromBody: (body) => inLargePieces(body as ReadableStream<Uint8Array>),
};
