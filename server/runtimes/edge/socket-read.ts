// `wrangler dev` sends a debugger message for every few kilobytes that `fetch` receives, and falls over after some
// tens of megabytes. So a store on plain HTTP, as a local one is, is read over a socket, which it does not watch.

import { connect } from "cloudflare:sockets";
import { type Head, ReplyParser } from "../../../protocol/net/reply-parser.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { RangeRequest } from "../../stores/s3-transport.ts";
import { type ByteStream, isReplyFor, rangeHeader } from "../../stores/store.ts";
import { LargeReads } from "./large-reads.ts";

/** Gives the bytes of a range of a signed URL, or none at all if the reply is anything else. */
export async function* readOverSocket({ url, headers, range, signal }: RangeRequest): ByteStream {
  const { protocol, host, hostname, port, pathname, search } = new URL(url);
  if (protocol !== "http:") return;
  const socket = connect({ hostname, port: Number(port || 80) });
  const close = (): Promise<void> => socket.close().catch(() => {});
  socket.closed.catch(() => {});
  signal.addEventListener("abort", close);
  const heads: Head[] = [];
  const pieces: Uint8Array[] = [];
  const parser = new ReplyParser({ head: (head) => heads.push(head), body: (bytes) => pieces.push(bytes) });
  try {
    const lines = Object.entries({ ...headers, host, range: rangeHeader(range) }).map(
      ([name, value]) => `${name}: ${value}\r\n`,
    );
    const request = `GET ${pathname}${search} HTTP/1.1\r\n${lines.join("")}\r\n`;
    await socket.writable.getWriter().write(Buffer.from(request));
    const reader = new LargeReads(socket.readable);
    for (let received = 0; !parser.isDone; ) {
      // Waiting for more than will come would hang, so only the body of the right reply is waited for.
      const value = await reader.next(heads.length > 0 ? range.length - received : 1);
      if (value) parser.push(Buffer.from(value.buffer, value.byteOffset, value.length));
      else parser.close();
      if (heads.some(({ status, headers }) => !isReplyFor(range, status, headers.get("content-range")))) return;
      received += sum(pieces, ({ length }) => length);
      yield* pieces.splice(0);
    }
  } finally {
    await close();
  }
}
