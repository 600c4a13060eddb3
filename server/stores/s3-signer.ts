import { createHash, createHmac, type Hash, type Hmac } from "node:crypto";
import { S3RequestPresigner } from "@aws-sdk/s3-request-presigner";
import { bucketUrl, type S3Credentials, type S3Location } from "./s3-location.ts";
import type { Signing } from "./store.ts";

export type S3Signer = (
  method: "GET" | "PUT",
  key: string,
  query: Record<string, string>,
  signing: Signing,
  headers?: Record<string, string>,
) => Promise<string>;

type Data = string | ArrayBuffer | ArrayBufferView;

function toBytes(data: Data): string | Uint8Array {
  if (typeof data === "string") return data;
  return ArrayBuffer.isView(data)
    ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
    : new Uint8Array(data);
}

/** The hash in the form that the presigner wants. Both runtimes have this one natively. */
class Sha256 {
  readonly #hash: Hash | Hmac;

  constructor(secret?: Data) {
    this.#hash = secret ? createHmac("sha256", toBytes(secret)) : createHash("sha256");
  }

  update(data: Data): void {
    this.#hash.update(toBytes(data));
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
    const pairs = Object.entries(signed.query ?? {}).map(
      ([name, value]) => `${name}=${escapeComponent(String(value))}`,
    );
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
