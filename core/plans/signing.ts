import type { Signing } from "../../stores/store.ts";
import { objectKey } from "../blobs/copies.ts";
import type { Context } from "../context.ts";
import { storeNamed } from "../volumes/stores.ts";

/** URLs are signed as of the start of a window, so that one can serve the whole window. It costs this much of its life. */
const WINDOW_SHARE = 1 / 12;

function windowMs(lifetimeMs: number): number {
  return Math.max(1, Math.floor((lifetimeMs * WINDOW_SHARE) / 1000)) * 1000;
}

export function signingAt(ctx: Context, origin: string): Signing {
  const lifetimeMs = ctx.configuration.policy.urlLifetimeMs;
  const now = ctx.now();
  return { origin, lifetimeMs, signedAt: now - (now % windowMs(lifetimeMs)) };
}

export async function signCopy(ctx: Context, copy: { id: string; store: string }, signing: Signing): Promise<string> {
  const { signedUrls } = ctx.memory;
  const key = `${copy.id} ${signing.origin}`;
  return (
    signedUrls.get(key, signing.signedAt) ??
    signedUrls.set(
      key,
      await storeNamed(ctx, copy.store).signRead(objectKey(copy.id), signing),
      signing.signedAt + windowMs(signing.lifetimeMs),
    )
  );
}
