import type { Source } from "../../../protocol/wire/plans.ts";
import { demandsOf } from "../../stores/objects.ts";
import { expiryOf } from "../../stores/s3-location.ts";
import type { Signing } from "../../stores/store.ts";
import { regionOfStore } from "../configuration/configuration.ts";
import type { Context } from "../context.ts";
import { storeNamed } from "../stores.ts";
import { bucketOf } from "../volumes/buckets.ts";
import { objectKey } from "./copies.ts";
import type { Located } from "./objects.ts";
import { pieceKey } from "./pieces.ts";

/** URLs are signed as of the start of a window, so that one can serve the whole window. It costs this much of its life. */
const WINDOW_SHARE = 1 / 12;

function windowMs(lifetimeMs: number): number {
  return Math.max(1, Math.floor((lifetimeMs * WINDOW_SHARE) / 1000)) * 1000;
}

export function signingAt(ctx: Context, origin: string, lifetimeMs = ctx.configuration.policy.urlLifetimeMs): Signing {
  const now = ctx.now();
  return { origin, lifetimeMs, signedAt: now - (now % windowMs(lifetimeMs)) };
}

/** When the first of these sources stops working, which may be before the end of `url_lifetime`. */
export function firstExpiry(sources: Source[], signing: Signing): number {
  return sources.reduce(
    (first, { url }) => Math.min(first, expiryOf(url, signing)),
    signing.signedAt + signing.lifetimeMs,
  );
}

/** A URL is handed out until its window ends. One that its credentials cut short is likewise kept for only a share of its life. */
export function keptUntil(ctx: Context, expiresAt: number, signing: Signing): number {
  const now = ctx.now();
  return Math.min(now + (expiresAt - now) * WINDOW_SHARE, signing.signedAt + windowMs(signing.lifetimeMs));
}

function remember(ctx: Context, key: string, url: string, signing: Signing): string {
  return ctx.memory.signedUrls.set(key, url, keptUntil(ctx, expiryOf(url, signing), signing));
}

export async function pieceUrl(ctx: Context, store: string, pieceId: string, signing: Signing): Promise<string> {
  const key = `${pieceId} ${signing.origin}`;
  const kept = ctx.memory.signedUrls.get(key, ctx.now());
  return kept ?? remember(ctx, key, await storeNamed(ctx, store).signRead(pieceKey(pieceId), signing), signing);
}

/** Where a client reads a copy. */
export async function sourceOf(
  ctx: Context,
  { copy: { id, object }, volume }: Located,
  signing: Signing,
): Promise<Source> {
  const bucket = object && bucketOf(ctx, volume);
  const sign = (): Promise<string> =>
    bucket
      ? bucket.signRead(object.path, signing, object)
      : storeNamed(ctx, volume.store).signRead(objectKey(id), signing);
  const key = object ? `${id} ${object.path} ${volume.sealedSecret}` : `${id} ${signing.origin}`;
  const url = ctx.memory.signedUrls.get(key, ctx.now()) ?? remember(ctx, key, await sign(), signing);
  if (!bucket) {
    const region = regionOfStore(ctx.configuration, volume.store);
    return { kind: region ? "network" : "global", region, url, copy: id };
  }
  const headers = object.versionId ? undefined : demandsOf(object).headers;
  return { kind: "external", url, headers, object: bucket.addressOf(object.path), copy: id || undefined };
}
