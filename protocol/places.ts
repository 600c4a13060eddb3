import { DEFAULT_TAG, refuseAs } from "./names.ts";
import { checkPath, withoutOuterSlashes } from "./paths.ts";

/** A path on a volume. It is empty for the top. */
export interface Place {
  volume: string;
  path: string;
}

const SCHEME = /^\s*vol:\/\//i;
/** These are the service's own first segments, and the bucket of published models. */
const RESERVED = ["models", "hub", "console", "metrics", "healthz"];

export function isPlace(text: string): boolean {
  return SCHEME.test(text);
}

/** Reads `vol://VOLUME/PATH`. Slashes around the path mean nothing, and all else in it is as typed. */
export function parsePlace(text: string): Place {
  const [volume = "", ...rest] = text.replace(SCHEME, "").split("/");
  if (!isPlace(text) || volume.trim() === "")
    refuseAs(text, "place on a volume", "Write it like vol://global/some/path.");
  const path = withoutOuterSlashes(rest.join("/"));
  if (path !== "") checkPath(path);
  return { volume: volume.trim(), path };
}

export function formatPlace({ volume, path }: Place): string {
  return `vol://${volume}/${path}`;
}

/** A volume is also a bucket of the S3 API, and can be named by its id. */
export function isVolumeName(name: string): boolean {
  const isBucketName = /^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$/.test(name) && !/\.\.|\.-|-\.|^(\d+\.){3}\d+$/.test(name);
  return isBucketName && !RESERVED.includes(name) && !isUuid(name);
}

export function checkVolumeName(name: string): string {
  if (isVolumeName(name)) return name;
  const hint = RESERVED.includes(name)
    ? `These are taken: ${RESERVED.join(", ")}.`
    : "Use 3 to 63 lower-case letters, digits, dots and dashes, as for a bucket, and nothing that reads as an id or an address.";
  return refuseAs(name, "valid volume name", hint);
}

export function isUuid(text: string): boolean {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(text);
}

export const HUB_REPO = /^\w[\w.-]{0,95}(\/\w[\w.-]{0,95})?$/;
const HUB_SCHEME = /^\s*hf:\/\//i;

export function isHubAddress(text: string): boolean {
  return HUB_SCHEME.test(text);
}

/** Reads `hf://ORG/REPO` or `hf://ORG/REPO@REVISION`. */
export function parseHubAddress(text: string): { repo: string; revision: string } {
  const [, repo = "", revision = DEFAULT_TAG] =
    /^([^@]*?)\/*(?:@(.+))?$/.exec(text.replace(HUB_SCHEME, "").trim()) ?? [];
  if (HUB_REPO.test(repo)) return { repo, revision };
  return refuseAs(text, "model on the Hub", "Write it like hf://ORG/REPO or hf://ORG/REPO@REVISION.");
}
