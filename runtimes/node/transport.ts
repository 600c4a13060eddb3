import { Readable } from "node:stream";
import { Connections } from "../../net/connections.ts";
import type { Receiver } from "../../net/reply-parser.ts";
import type { S3Transport } from "../../stores/s3.ts";
import { isReplyFor, rangeHeader } from "../../stores/store.ts";

// The SDK's version is pinned, so its notice about later versions and Node 20 is nothing an operator can act on.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

/** Above what the jobs' streams can take, so that a request never queues behind a transfer. */
const AGENT = { keepAlive: true, maxSockets: 256 };

export function nodeTransport(): S3Transport {
  // The SDK uses no proxy, and both must reach a store the same way.
  const connections = new Connections({ isDirect: true });
  return {
    requestHandler: { httpAgent: AGENT, httpsAgent: AGENT, connectionTimeout: 5000 },
    // The store hears of a failed body by itself, and aborts the request.
    toBody: (bytes) => Readable.from(bytes, { objectMode: false }).on("error", () => {}),
    fromBody: (body) => body as Readable,

    async scan(url, range, onBytes, signal) {
      let seen = 0;
      const receiver: Receiver = {
        head({ status, headers }) {
          if (!isReplyFor(range, status, headers.get("content-range"))) throw new Error("another reply");
        },
        body(bytes) {
          seen += bytes.length;
          if (seen > range.length) throw new Error("it sent more than was asked for");
          onBytes(bytes);
        },
      };
      await connections.get(new URL(url), { range: rangeHeader(range) }, receiver, signal).catch((error: unknown) => {
        if (seen > 0 || signal.aborted) throw error;
      });
      if (seen > 0 && seen < range.length) throw new Error("its reply ended early");
      return seen > 0;
    },
  };
}
