// A ticket names a fill to POST /fills. It proves that a resolve has let its holder read the blob, so following needs
// no look at releases. It works only with a valid key of the same account and, for workers, the same endpoint.

import { createHmac, timingSafeEqual } from "node:crypto";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { Signing } from "../../stores/store.ts";
import { secretsOf } from "../accounts/sealing.ts";
import type { Caller } from "../caller.ts";
import type { Context } from "../context.ts";

export interface Ticket {
  volumeId: string;
  store: string;
  blobId: string;
  size: number;
  expiresAt: number;
}

type Holder = Pick<Caller, "accountId" | "endpointId">;

function signatureOf(secret: string, { accountId, endpointId }: Holder, body: string): Buffer {
  const message = JSON.stringify(["fill-ticket", accountId, endpointId ?? null, body]);
  return Buffer.from(createHmac("sha256", secret).update(message).digest("base64url"));
}

export function ticketFor(
  { secret }: Context,
  holder: Holder,
  volume: { id: string; store: string },
  { blobId, size }: Pick<Ticket, "blobId" | "size">,
  { signedAt, lifetimeMs }: Signing,
): string {
  const ticket: Ticket = { volumeId: volume.id, store: volume.store, blobId, size, expiresAt: signedAt + lifetimeMs };
  const body = Buffer.from(JSON.stringify(ticket)).toString("base64url");
  return `${body}.${signatureOf(secret, holder, body)}`;
}

/** The caller looks at its expiry. */
export function readTicket(ctx: Context, holder: Holder, text: string): Ticket {
  const [body = "", signature = ""] = text.split(".");
  const given = Buffer.from(signature);
  const isGiven = (expected: Buffer): boolean => given.length === expected.length && timingSafeEqual(given, expected);
  if (!secretsOf(ctx).some((secret) => isGiven(signatureOf(secret, holder, body))))
    throw new WarmstartError("not_found", "There is no such fill for this key.", "Take `fill` from a plan's file.");
  return JSON.parse(Buffer.from(body, "base64url").toString());
}
