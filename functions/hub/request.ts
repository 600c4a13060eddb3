import { abridged, WarmstartError } from "../../protocol/errors.ts";
import { DEFAULT_TAG, shortVersion } from "../../protocol/names.ts";
import { withoutOuterSlashes } from "../../protocol/paths.ts";
import type { Caller } from "../../server/core/caller.ts";
import type { Context } from "../../server/core/context.ts";
import { type OpenVersion, openVersion } from "../../server/core/plans/version-files.ts";
import type { Exchange } from "../http.ts";

/** The clients choose their exception by this code, in a header. */
export class HubMiss extends WarmstartError {
  constructor(
    readonly hubCode: "RepoNotFound" | "RevisionNotFound" | "EntryNotFound",
    message: string,
    /** With this, a client remembers that the version has no such file. */
    readonly commit?: string,
  ) {
    // It quotes the address, and goes into a header too.
    super("not_found", abridged(message));
  }
}

export interface HubRequest {
  c: Exchange;
  ctx: Context;
  caller: Caller;
  /** From the base URL. */
  region?: string;
  /** The base URL that the client has. */
  base: string;
  model: string;
  /** The segments after the action's name: a revision, and then a path. */
  rest: string[];
}

export async function versionIn({ ctx, caller, model, rest: [revision = "HEAD"] }: HubRequest): Promise<OpenVersion> {
  const version = await openVersion(ctx, caller, model, revision === "HEAD" ? DEFAULT_TAG : revision);
  if (version) return version;
  const message = `The model "${model}" has no tag or version ${JSON.stringify(revision)} for this key.`;
  throw new HubMiss("RevisionNotFound", message);
}

export function pathIn({ rest }: HubRequest): string {
  return withoutOuterSlashes(rest.slice(1).join("/"));
}

export function noSuchEntry({ model }: HubRequest, { target }: OpenVersion, path: string): HubMiss {
  const message = `${model}@${shortVersion(target.release)} has no ${JSON.stringify(path)}.`;
  return new HubMiss("EntryNotFound", message, target.release);
}
