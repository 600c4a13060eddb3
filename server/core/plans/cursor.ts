import { WarmstartError } from "../../../protocol/errors.ts";
import type { ResolveRequest } from "../../../protocol/wire/plans.ts";

/** Where a plan goes on. It names the release, so that a switch between two pages cannot mix them (invariant 1). */
export function writeCursor(release: string, lastPath: string): string {
  return `${release}.${Buffer.from(lastPath).toString("base64url")}`;
}

/** The release that a request is bound to, if any, and the path after which its page starts. */
export function readCursor({ cursor, release }: ResolveRequest): { release?: string; after: string } {
  if (cursor === undefined) return { release, after: "" };
  const [, bound, encoded = ""] = /^([\w-]+)\.([\w-]+)$/.exec(cursor) ?? [];
  const after = Buffer.from(encoded, "base64url").toString();
  if (bound === undefined || after.includes("\0") || (release ?? bound) !== bound) {
    throw new WarmstartError("invalid", "The cursor is not one that a plan of this release gave.");
  }
  return { release: bound, after };
}
