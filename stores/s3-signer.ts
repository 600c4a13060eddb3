import { createHash, createHmac, type Hash, type Hmac } from "node:crypto";
import { S3RequestPresigner } from "@aws-sdk/s3-request-presigner";
import type { Signing } from "./store.ts";

export interface S3Location {
  bucket: string;
  /** Empty, or ends in a slash. */
  prefix: string;
  /** Left out for AWS. */
  endpointUrl?: string;
  /** The address that clients' URLs are signed for, where it is not the service's own. */
  publicUrl?: string;
  region: string;
  credentials: { accessKeyId: string; secretAccessKey: string };
}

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

function bucketUrl({ bucket, region, endpointUrl, publicUrl }: S3Location): URL {
  const base = publicUrl ?? endpointUrl;
  if (base) return new URL(`${base}/${bucket}/`);
  const host = `s3.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`;
  // AWS's wildcard certificate does not cover a bucket with dots in its name.
  return new URL(bucket.includes(".") ? `https://${host}/${bucket}/` : `https://${bucket}.${host}/`);
}

/** Signs with the presigner directly, which is several times cheaper than running a command through the client. */
export function s3Signer(location: S3Location): S3Signer {
  const presigner = new S3RequestPresigner({
    region: location.region,
    credentials: location.credentials,
    sha256: Sha256,
  });
  const { protocol, host, hostname, pathname } = bucketUrl(location);
  return async (method, key, query, { signedAt, lifetimeMs }, headers = {}) => {
    const path = pathname + escapeKey(location.prefix + key);
    const signed = await presigner.presign(
      { method, protocol, hostname, path, query, headers: { ...headers, host } },
      {
        signingDate: new Date(signedAt),
        expiresIn: Math.floor(lifetimeMs / 1000),
        unhoistableHeaders: new Set(Object.keys(headers)),
      },
    );
    const pairs = Object.entries(signed.query ?? {}).map(
      ([name, value]) => `${name}=${escapeComponent(String(value))}`,
    );
    return `${protocol}//${host}${path}?${pairs.join("&")}`;
  };
}
