// Where a bucket is, and the signed URLs of its objects.

import { type BinaryLike, createHash, createHmac, type Hash, type Hmac } from "node:crypto";
import { S3RequestPresigner } from "@aws-sdk/s3-request-presigner";
import type { Addressing } from "../../protocol/names.ts";
import type { Signing } from "./store.ts";

export interface S3Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
  expiration?: Date;
}

/** Gives credentials that have not expired. It is asked for each signature, so it keeps them itself. */
export type CredentialSource = () => Promise<S3Credentials>;

interface S3Address {
  bucket: string;
  /** Empty, or ends in a slash. */
  prefix: string;
  /** Left out for AWS. */
  endpointUrl?: string;
  /** The address that clients' URLs are signed for, where it is not the service's own. */
  publicUrl?: string;
  region: string;
  /** Left out, it is virtual-host style for AWS and path style for others. */
  addressing?: Addressing;
}

export interface S3Location<Credentials = S3Credentials | CredentialSource> extends S3Address {
  credentials: Credentials;
}

/** What CoreWeave and Alibaba answer to a request in path style. */
export const NEEDS_VIRTUAL_HOST = /PathStyleRequestNotAllowed|SecondLevelDomainForbidden/;

/** The SDK's rule for a label of a bucket's host. Any other bucket it would put in the path, without saying so. */
const HOST_LABEL = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;

function providerUrl({ region, endpointUrl, publicUrl }: S3Address): URL {
  return new URL(
    publicUrl ?? endpointUrl ?? `https://s3.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`,
  );
}

/** A parsed URL has an IPv4 address as four numbers, however it was written. */
export function isIpAddress({ hostname }: URL): boolean {
  return /^\[|^[\d.]+$/.test(hostname);
}

/** The address that an object's key is added to. */
export function bucketUrl(address: S3Address): URL {
  const { bucket, endpointUrl, publicUrl, addressing } = address;
  const { protocol, host, pathname } = providerUrl(address);
  const folder = pathname.replace(/\/?$/, "/");
  // AWS's wildcard certificate does not cover a bucket with dots in its name.
  const isVirtual = addressing ? addressing === "virtual" : !(publicUrl ?? endpointUrl) && !bucket.includes(".");
  return new URL(isVirtual ? `${protocol}//${bucket}.${host}${folder}` : `${protocol}//${host}${folder}${bucket}/`);
}

/** Why virtual-host style cannot be used, if it is asked for and cannot. */
export function whyNotVirtual(address: S3Address): string | undefined {
  const { bucket, addressing } = address;
  if (addressing !== "virtual") return undefined;
  for (const url of [providerUrl({ ...address, publicUrl: undefined }), providerUrl(address)]) {
    if (isIpAddress(url)) return `a bucket's name cannot be put before the IP address ${url.hostname}`;
    const isHostName =
      /^(?![\d.]+$).{3,63}$/.test(bucket) &&
      bucket.split(".").every((label) => HOST_LABEL.test(label)) &&
      URL.canParse(`http://${bucket}.${url.host}`);
    if (!isHostName) return `"${bucket}" cannot be part of a host's name`;
    if (url.protocol === "https:" && bucket.includes("."))
      return `a wildcard certificate does not cover "${bucket}", which has a dot`;
  }
  return undefined;
}

export type S3Signer = (
  method: "GET" | "PUT",
  key: string,
  query: Record<string, string>,
  signing: Signing,
  headers?: Record<string, string>,
) => Promise<string>;

/** Both runtimes' native hash, in the form that the presigner wants. That passes it only strings and Uint8Arrays. */
class Sha256 {
  readonly #hash: Hash | Hmac;

  constructor(secret?: unknown) {
    this.#hash = secret ? createHmac("sha256", secret as BinaryLike) : createHash("sha256");
  }

  update(data: unknown): void {
    this.#hash.update(data as BinaryLike);
  }

  async digest(): Promise<Uint8Array> {
    return this.#hash.digest();
  }
}

/** Percent-encodes as Signature Version 4 does. */
export function escapeComponent(text: string): string {
  return encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);
}

export function escapeKey(key: string): string {
  return key.split("/").map(escapeComponent).join("/");
}

/**
 * Signs with the presigner directly, which is several times cheaper than running a command through the client.
 * A URL dies with the credentials that signed it, so it claims no longer a life than theirs.
 */
export function s3Signer(location: S3Location): S3Signer {
  const { region, credentials: given } = location;
  let current: { credentials: S3Credentials; presigner: S3RequestPresigner } | undefined;
  const { protocol, host, hostname, pathname } = bucketUrl(location);
  return async (method, key, query, { signedAt, lifetimeMs }, headers = {}) => {
    const credentials = typeof given === "function" ? await given() : given;
    if (current?.credentials !== credentials)
      current = { credentials, presigner: new S3RequestPresigner({ region, credentials, sha256: Sha256 }) };
    const leftMs = credentials.expiration ? credentials.expiration.getTime() - signedAt : lifetimeMs;
    const path = pathname + escapeKey(location.prefix + key);
    const signed = await current.presigner.presign(
      { method, protocol, hostname, path, query, headers: { ...headers, host } },
      {
        signingDate: new Date(signedAt),
        expiresIn: Math.floor(Math.min(lifetimeMs, leftMs) / 1000),
        unhoistableHeaders: new Set(Object.keys(headers)),
      },
    );
    const pairs = Object.entries(signed.query ?? {}).map(([name, value]) => `${name}=${escapeComponent(`${value}`)}`);
    return `${protocol}//${host}${path}?${pairs.join("&")}`;
  };
}

/** When a URL stops working. That is sooner than was asked for if its credentials expire first. */
export function expiryOf(url: string, { signedAt, lifetimeMs }: Signing): number {
  const [, seconds] = /[?&]X-Amz-Expires=(\d+)/.exec(url) ?? [];
  if (seconds === undefined || Number(seconds) >= Math.floor(lifetimeMs / 1000)) return signedAt + lifetimeMs;
  const [, date = ""] = /[?&]X-Amz-Date=(\w+)/.exec(url) ?? [];
  return Date.parse(date.replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:")) + Number(seconds) * 1000;
}
