import { isIpAddress } from "../../stores/s3-location.ts";
import type { S3Transport } from "../../stores/s3-transport.ts";
import type { ByteStream } from "../../stores/store.ts";
import { LargeReads } from "./large-reads.ts";
import { readOverSocket } from "./socket-read.ts";

/** The edge runtime sends a Content-Length for no other kind of stream. */
declare const FixedLengthStream: new (length: number) => TransformStream<Uint8Array, Uint8Array>;

export async function* inLargePieces(body: ReadableStream<Uint8Array>): ByteStream {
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

/** Cloudflare fetches only by name. These addresses mean a local workerd, which does reach them. */
const LOOPBACK = /^127\.|^\[::1\]$/;

export const edgeTransport: S3Transport = {
  requestHandler: { cache: "no-store", requestInit: () => ({ redirect: "manual" }) },
  async put({ url, headers, body, length, signal }) {
    const { readable, writable } = new FixedLengthStream(length);
    void pump(body, writable.getWriter());
    const response = await fetch(url, { method: "PUT", headers, body: readable, redirect: "manual", signal });
    return { status: response.status, etag: response.headers.get("etag") ?? undefined, text: await response.text() };
  },
  read: readOverSocket,
  whyUnreachable: (url) =>
    isIpAddress(url) && !LOOPBACK.test(url.hostname) ? "the edge runtime cannot fetch from an IP address" : undefined,
  fromBody: (body) => inLargePieces(body as ReadableStream<Uint8Array>),
};

/** A streamed response with its length, which S3's clients need, and the promise of its end. */
export function withLength(response: Response): { response: Response; sent?: Promise<unknown> } {
  const length = response.headers.get("content-length");
  if (!response.body || length === null) return { response };
  const { readable, writable } = new FixedLengthStream(Number(length));
  // A file's Content-Encoding describes its bytes, and is no order to encode them.
  const init = { status: response.status, headers: response.headers, encodeBody: "manual" };
  return { response: new Response(readable, init), sent: response.body.pipeTo(writable).catch(() => {}) };
}
