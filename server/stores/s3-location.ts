import type { Addressing } from "../../protocol/names.ts";

export interface S3Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
  expiration?: Date;
}

/** Gives credentials that have not expired. It is asked for each signature, so it keeps them itself. */
export type CredentialSource = () => Promise<S3Credentials>;

export interface S3Address {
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
