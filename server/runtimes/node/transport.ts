import { lookup } from "node:dns";
import { type LookupFunction, setDefaultAutoSelectFamilyAttemptTimeout } from "node:net";
import type { Readable } from "node:stream";
import { Connections } from "../../../protocol/net/connections.ts";
import type { Receiver } from "../../../protocol/net/reply-parser.ts";
import { Requester } from "../../../protocol/net/requester.ts";
import { addressRefused, isPublicAddress } from "../../core/accounts/addresses.ts";
import type { WebGet } from "../../core/context.ts";
import type { PutReply, S3Transport } from "../../stores/s3-transport.ts";
import { RangeStream } from "./range-stream.ts";

// The SDK's version is pinned, so its notice about later versions and Node 20 is nothing an operator can act on.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

// The SDK, `fetch` and the database's driver leave dialling to Node, which drops an address after 250 ms: less than a
// far link's round trip. A second outlasts a satellite's. Only the service loads this, and the process is its own.
setDefaultAutoSelectFamilyAttemptTimeout(1000);

/** Enough that no call queues behind another. */
const AGENT = { keepAlive: true, maxSockets: 256 };
/** How long a connection may be silent. For a store, its own watchdog fires first. */
const SILENCE_MS = 60_000;
/** A refusal names its code well within this. */
const REFUSAL_CHARACTERS = 4096;

/** Bytes go around the SDK, whose new buffer for every read would cost a fill more than all its other work. */
export function nodeTransport(lookup?: LookupFunction): S3Transport {
  // The SDK uses no proxy, and all must reach a store the same way.
  const dialing = { isDirect: true, lookup };
  const [connections, requester] = [new Connections(dialing), new Requester(dialing)];
  const agent = { ...AGENT, ...(lookup && { lookup }) };
  const pool: Buffer[] = [];
  return {
    requestHandler: { httpAgent: agent, httpsAgent: agent, connectionTimeout: 5000 },
    fromBody: (body) => body as Readable,
    read: (request) => new RangeStream(request.range, request.isBorrowed ? pool : undefined).read(connections, request),
    async put({ url, headers: given, body, length, signal }) {
      const request = { method: "PUT", url: new URL(url), headers: { ...given, "content-length": length }, body };
      const { status, headers, text } = await requester.send({ ...request, silenceMs: SILENCE_MS, signal });
      return { status, etag: headers.etag, text };
    },
    async putBytes({ url, headers: given, signal }, body) {
      const reply: PutReply = { status: 0, etag: undefined, text: "" };
      const receiver: Receiver = {
        head: ({ status, headers }) => Object.assign(reply, { status, etag: headers.get("etag") }),
        body(bytes) {
          if (reply.text.length < REFUSAL_CHARACTERS) reply.text += bytes.toString();
        },
      };
      const headers = { ...given, "content-length": String(body.length) };
      await connections.send({ method: "PUT", url: new URL(url), headers, body }, receiver, signal);
      return reply;
    },
  };
}

/** How imports reach the Hub. Unlike the stores, it is reached through the environment's proxy. */
export function nodeWebGet(lookup: LookupFunction | undefined): WebGet {
  const [trusted, guarded] = [new Requester(), new Requester({ lookup })];
  return async (url, headers, isGuarded) => {
    const body = await (isGuarded ? guarded : trusted).open(url, headers, SILENCE_MS);
    return { status: body.statusCode ?? 0, headers: body.headers, body, discard: () => body.destroy() };
  };
}

/** Resolves a name for a connection, and refuses it unless all its addresses are public. So the check is of the very address used. */
export const publicLookup: LookupFunction = (hostname, options, done) => {
  lookup(hostname, { ...options, all: true }, (error, found) => {
    const [first] = found ?? [];
    if (error || !first) return done(error, "");
    if (!found.every(({ address }) => isPublicAddress(address))) {
      return done(addressRefused(hostname, "it resolves to an address that is not public"), "");
    }
    return options.all ? done(null, found) : done(null, first.address, first.family);
  });
};
