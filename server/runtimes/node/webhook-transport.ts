import http from "node:http";
import https from "node:https";
import type { LookupFunction } from "node:net";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { WebhookTransport } from "../../core/context.ts";

/** Like users' buckets, receivers are reached through no proxy. Each attempt dials anew, so `lookup` checks each. */
export function nodeWebhookTransport(lookup: LookupFunction | undefined): WebhookTransport {
  return {
    check: ({ hostname }) =>
      new Promise((resolve, reject) => {
        if (!lookup) return resolve();
        // A name that does not resolve yet may do so by the first delivery.
        lookup(hostname, {}, (error) => (error instanceof WarmstartError ? reject(error) : resolve()));
      }),
    post: (url, headers, body, signal) =>
      new Promise((resolve, reject) => {
        (url.protocol === "https:" ? https : http)
          .request(url, { method: "POST", headers, agent: false, lookup, signal })
          .on("response", (reply) => {
            resolve({ status: reply.statusCode ?? 0, retryAfter: reply.headers["retry-after"] });
            reply.destroy();
          })
          .on("error", reject)
          .on("close", () => reject(new Error("it closed the connection without an answer")))
          .end(body);
      }),
  };
}
