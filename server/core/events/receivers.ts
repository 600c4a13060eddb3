// One attempt at a delivery, by the Standard Webhooks convention: https://www.standardwebhooks.com

import { createHmac, randomBytes } from "node:crypto";
import { messageOf, tryOrUndefined, WarmstartError } from "../../../protocol/errors.ts";
import type { WarmstartEvent } from "../../../protocol/wire/events.ts";
import type { WebhookRow } from "../../../schema/events.ts";
import { checkAddress } from "../accounts/addresses.ts";
import { LOST_CREDENTIAL, unseal } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";

const SECRET_PREFIX = "whsec_";
const SECRET_BYTES = 32;
/** The least that the convention recommends. */
const TIME_LIMIT_MS = 15_000;
const GONE = 410;

/** What a webhook keeps sealed. A URL's path, query and credentials may each be what lets a sender in. */
export interface Receiver {
  url: string;
  secret: string;
}

export interface Failure {
  /** Read keys see it, so it has nothing of the reply's body, and no more of the URL than its origin. */
  problem: string;
  /** The receiver has said not to send it again, or not this soon. */
  isFinal?: boolean;
  retryAfterMs?: number;
}

/** No error repeats the URL, which may hold a credential. */
export async function newReceiver(ctx: Context, typed: string): Promise<Receiver> {
  const url = tryOrUndefined(() => new URL(typed));
  if (!url || !["http:", "https:"].includes(url.protocol))
    throw new WarmstartError("invalid", "A webhook needs a whole URL, such as https://ci.example.com/hooks/warmstart.");
  if (!tryOrUndefined(() => authorizationFor(url)))
    throw new WarmstartError("invalid", "The URL's user name or password has a stray %.", "Write it as %25.");
  try {
    checkAddress(ctx.configuration.policy, url);
    await ctx.webhookTransport.check(new URL(url.origin));
  } catch (error) {
    // These are the rules for buckets, which name a bucket's field.
    if (error instanceof WarmstartError) error.field = "url";
    throw error;
  }
  return { url: url.href, secret: SECRET_PREFIX + randomBytes(SECRET_BYTES).toString("base64") };
}

/** Nothing if it was lost with the WARMSTART_SECRET that sealed it. */
export function receiverOf(ctx: Context, { id, sealedSecret }: WebhookRow): Receiver | undefined {
  const text = unseal(ctx, id, String(sealedSecret));
  return text === LOST_CREDENTIAL ? undefined : JSON.parse(text);
}

function authorizationFor({ username, password }: URL): Record<string, string> {
  if (!username && !password) return {};
  return { authorization: `Basic ${Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64")}` };
}

function signedHeaders(secret: string, id: string, nowMs: number, body: string): Record<string, string> {
  const timestamp = String(Math.floor(nowMs / 1000));
  const key = Buffer.from(secret.slice(SECRET_PREFIX.length), "base64");
  const signature = createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64");
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": `v1,${signature}` };
}

/** Gives nothing if the receiver has accepted the event. */
export async function send(ctx: Context, webhook: WebhookRow, event: WarmstartEvent): Promise<Failure | undefined> {
  const receiver = receiverOf(ctx, webhook);
  if (!receiver) return { problem: "Its URL and secret were lost with WARMSTART_SECRET. Add it again.", isFinal: true };
  const [url, body] = [new URL(receiver.url), JSON.stringify(event)];
  const headers = {
    "content-type": "application/json",
    "user-agent": "warmstart",
    ...authorizationFor(url),
    ...signedHeaders(receiver.secret, event.id, ctx.now(), body),
  };
  const signal = AbortSignal.timeout(TIME_LIMIT_MS);
  try {
    // The policy may have changed since it was added.
    checkAddress(ctx.configuration.policy, url);
    const target = new URL(url.origin + url.pathname + url.search);
    const { status, retryAfter } = await ctx.webhookTransport.post(target, headers, body, signal);
    if (status >= 200 && status < 300) return undefined;
    const problem = `It answered ${status}${status >= 300 && status < 400 ? ", and redirects are not followed" : ""}.`;
    return { problem, isFinal: status === GONE, retryAfterMs: Number(retryAfter) * 1000 || 0 };
  } catch (error) {
    if (signal.aborted) return { problem: `It did not answer within ${TIME_LIMIT_MS / 1000} s.` };
    const cause = messageOf(error).replace(/https?:\/\/\S+/g, url.origin);
    return { problem: error instanceof WarmstartError ? error.message : `It cannot be reached: ${cause.trim()}` };
  }
}
