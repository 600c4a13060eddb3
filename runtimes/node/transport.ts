import type { Readable } from "node:stream";
import { Connections } from "../../net/connections.ts";
import { Requester } from "../../net/requester.ts";
import type { S3Transport } from "../../stores/s3.ts";
import { RangeStream } from "./range-stream.ts";

// The SDK's version is pinned, so its notice about later versions and Node 20 is nothing an operator can act on.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

/** Enough that no call queues behind another. */
const AGENT = { keepAlive: true, maxSockets: 256 };
/** The store's own watchdog fires first. */
const SILENCE_MS = 60_000;

/** Bytes go around the SDK, whose new buffer for every read would cost a fill more than all its other work. */
export function nodeTransport(): S3Transport {
  // The SDK uses no proxy, and all must reach a store the same way.
  const [connections, requester] = [new Connections({ isDirect: true }), new Requester({ isDirect: true })];
  const pool: Buffer[] = [];
  return {
    requestHandler: { httpAgent: AGENT, httpsAgent: AGENT, connectionTimeout: 5000 },
    fromBody: (body) => body as Readable,
    read: (url, range, signal, isBorrowed) =>
      new RangeStream(range, isBorrowed ? pool : undefined).read(connections, new URL(url), signal),
    put: (url, body, length, signal) =>
      requester.send({
        method: "PUT",
        url: new URL(url),
        headers: { "content-length": length },
        body,
        silenceMs: SILENCE_MS,
        signal,
      }),
  };
}
