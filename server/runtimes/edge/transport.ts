import { WarmstartError } from "../../../protocol/errors.ts";
import type { WebhookTransport } from "../../core/context.ts";
import { isIpAddress } from "../../stores/s3-location.ts";
import type { PutReply, PutTarget, S3Transport } from "../../stores/s3-transport.ts";
import type { ByteStream } from "../../stores/store.ts";

/** The edge runtime sends a Content-Length for no other kind of stream. */
declare const FixedLengthStream: new (length: number) => TransformStream<Uint8Array, Uint8Array>;

/** The edge runtime's own addition to a stream's reader. */
interface FillingReader extends ReadableStreamBYOBReader {
  readAtLeast(bytes: number, into: Uint8Array): Promise<{ value?: Uint8Array }>;
}

const PIECE_BYTES = 256 * 1024;

/** Left to itself the edge runtime hands over 4 KiB at a time, and the calls cost more than the bytes. */
export async function* inLargePieces(body: ReadableStream<Uint8Array>): ByteStream {
  const reader = body.getReader({ mode: "byob" }) as FillingReader;
  try {
    while (true) {
      const { value } = await reader.readAtLeast(PIECE_BYTES, new Uint8Array(PIECE_BYTES));
      if (!value?.length) return;
      yield value;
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

async function put({ url, headers, signal }: PutTarget, body: ReadableStream | Buffer): Promise<PutReply> {
  const response = await fetch(url, { method: "PUT", headers, body, redirect: "manual", signal });
  return { status: response.status, etag: response.headers.get("etag") ?? undefined, text: await response.text() };
}

/** Cloudflare fetches only by name. These addresses mean a local workerd, which does reach them. */
const LOOPBACK = /^127\.|^\[::1\]$/;

export const edgeTransport: S3Transport = {
  requestHandler: { cache: "no-store", requestInit: () => ({ redirect: "manual" }) },
  put({ body, length, ...request }) {
    const { readable, writable } = new FixedLengthStream(length);
    void pump(body, writable.getWriter());
    return put(request, readable);
  },
  putBytes: put,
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

export const edgeWebhookTransport: WebhookTransport = {
  async check(url) {
    const reason = edgeTransport.whyUnreachable?.(url);
    if (reason) throw new WarmstartError("invalid", `The address ${url.origin} cannot be used: ${reason}.`);
  },
  async post(url, headers, body, signal) {
    const reply = await fetch(url, { method: "POST", headers, body, redirect: "manual", signal });
    await reply.body?.cancel().catch(() => {});
    return { status: reply.status, retryAfter: reply.headers.get("retry-after") ?? undefined };
  },
};
