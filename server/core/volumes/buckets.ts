import { ignoring, inField, temporaryCredentials, WarmstartError } from "../../../protocol/errors.ts";
import { PAGE_FILES } from "../../../protocol/limits.ts";
import { asFolder, checkPath, withoutOuterSlashes } from "../../../protocol/paths.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { BucketAddress, VolumeRequest } from "../../../protocol/wire/volumes.ts";
import type { VolumeRow } from "../../../schema/volumes.ts";
import { Bucket, type BucketObject } from "../../stores/bucket.ts";
import { bucketUrl, whyNotVirtual } from "../../stores/s3-location.ts";
import { checkAddress } from "../accounts/addresses.ts";
import { LOST_CREDENTIAL, unseal } from "../accounts/sealing.ts";
import type { Context } from "../context.ts";

/** What it takes to reach an external volume. */
export type Registered = Pick<VolumeRow, "id" | "bucket" | "sealedSecret">;

const KEEP_OPEN_MS = 10 * 60_000;
/** The objects that are tried in a new bucket before it counts as unreadable. */
const OBJECTS_TRIED = 3;

function open(ctx: Context, address: BucketAddress, secretAccessKey: string): Bucket {
  const { bucket, prefix, endpointUrl, s3Region, addressing, accessKeyId } = address;
  const credentials = { accessKeyId, secretAccessKey };
  const location = { bucket, prefix: asFolder(prefix), endpointUrl, region: s3Region, addressing, credentials };
  const notVirtual = whyNotVirtual(location);
  if (notVirtual)
    throw invalid(`Virtual-host style cannot be used: ${notVirtual}.`, "Use --addressing path.").about("addressing");
  if (endpointUrl) {
    // In virtual-host style the bucket's name is part of the host that is dialled.
    const dialled = bucketUrl(location);
    inField("endpointUrl", () => checkAddress(ctx.configuration.policy, dialled));
    const reason = ctx.bucketTransport.whyUnreachable?.(dialled);
    if (reason)
      throw invalid(`The address ${dialled.origin} cannot be used: ${reason}.`, "Use the provider's name.").about(
        "endpointUrl",
      );
  }
  return new Bucket(location, ctx.bucketTransport);
}

export function bucketOf(ctx: Context, { id, bucket, sealedSecret }: Registered): Bucket {
  if (!bucket || !sealedSecret) throw new WarmstartError("not_found", "The external volume has been deleted.");
  const { buckets } = ctx.memory;
  const remembered = buckets.get(sealedSecret, ctx.now());
  if (remembered) return remembered;
  const secret = unseal(ctx, id, sealedSecret);
  if (secret === LOST_CREDENTIAL) {
    const message = `The key to the bucket "${bucket.bucket}" did not survive a recovery.`;
    throw new WarmstartError("bucket_refused", message, `Give it again: warmstart volume rotate ${id}`);
  }
  return buckets.set(sealedSecret, open(ctx, bucket, secret), ctx.now() + KEEP_OPEN_MS);
}

function invalid(message: string, hint?: string): WarmstartError {
  return new WarmstartError("invalid", message, hint);
}

/** A bucket's address as it is kept, from what was typed. */
export function readAddress(typed: Extract<VolumeRequest, { kind: "external" }>): BucketAddress {
  const withoutScheme = typed.bucket.trim().replace(/^s3:\/\//, "");
  const [bucket = "", ...inside] = withoutScheme.split("/");
  if (!/^\w[\w.-]{1,253}\w$/.test(bucket))
    throw invalid(`${JSON.stringify(typed.bucket)} is not a bucket's name.`).about("bucket");
  const s3Region = typed.s3Region?.trim().toLowerCase() || "us-east-1";
  // It becomes part of a host's name.
  if (!/^[a-z0-9-]{1,40}$/.test(s3Region))
    throw invalid(`The region ${JSON.stringify(s3Region)} is not one of S3's.`, "Write it like eu-west-1.").about(
      "s3Region",
    );
  const prefix = [inside.join("/"), typed.prefix ?? ""].map(withoutOuterSlashes).filter(Boolean).join("/");
  if (prefix !== "") inField("prefix", () => checkPath(prefix));
  const endpoint = typed.endpointUrl?.trim();
  const endpointUrl = endpoint ? readEndpoint(endpoint) : undefined;
  return { bucket, prefix, endpointUrl, s3Region, addressing: typed.addressing, accessKeyId: typed.accessKeyId };
}

function readEndpoint(typed: string): string {
  const url = URL.canParse(typed) ? new URL(typed) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !(url.username || url.password || url.search)) {
    return url.origin + url.pathname.replace(/\/+$/, "");
  }
  throw invalid(
    "The endpoint URL is not a plain http or https address.",
    "Write it like https://s3.example.com.",
  ).about("endpointUrl");
}

/** Lists the bucket and reads from it, and says what is wrong if that fails. */
export async function tryBucket(ctx: Context, address: BucketAddress, secretAccessKey: string): Promise<BucketAddress> {
  // STS gives its keys this prefix.
  if (address.accessKeyId.startsWith("ASIA")) throw temporaryCredentials().about("accessKeyId");
  if (!/^[!-~]+$/.test(address.accessKeyId))
    throw invalid("The access key id has a space or another odd character in it.").about("accessKeyId");
  const bucket = open(ctx, address, secretAccessKey);
  try {
    const { items } = await bucket.list({ prefix: "", limit: PAGE_FILES });
    const objects = items.filter((entry) => typeof entry !== "string");
    if (objects.length === 0 && address.prefix !== "")
      await checkPrefix(open(ctx, { ...address, prefix: "" }, secretAccessKey), address);
    await readAny(bucket, objects.filter(({ size }) => size > 0).slice(0, OBJECTS_TRIED));
  } catch (error) {
    if (!(error instanceof WarmstartError)) throw error;
    throw bucketInUrl(address, error) ?? invalid(error.message, error.hint ?? "Nothing was saved.").about(error.field);
  }
  return address;
}

/** Providers show a bucket's address with its name in it, and each fails in its own way when it gets the name twice. */
function bucketInUrl({ bucket, endpointUrl }: BucketAddress, failure: WarmstartError): WarmstartError | undefined {
  if (!endpointUrl) return undefined;
  const { protocol, host, pathname } = new URL(endpointUrl);
  const segments = pathname.split("/");
  const isInHost = host.startsWith(`${bucket}.`) && ["endpointUrl", "bucket"].includes(failure.field ?? "");
  if (!segments.includes(bucket) && !isInHost) return undefined;
  const without = isInHost
    ? host.slice(bucket.length + 1)
    : host + segments.slice(0, segments.indexOf(bucket)).join("/");
  const hint = `Leave it out: ${protocol}//${without}`;
  return invalid(`The endpoint URL has the bucket's name, "${bucket}", in it.`, hint).about("endpointUrl");
}

/** Reads a byte of the first object that allows it, or throws the last one's error. */
async function readAny(bucket: Bucket, [object, ...others]: BucketObject[]): Promise<void> {
  try {
    if (object) for await (const _ of bucket.read(object.path, { offset: 0, length: 1 }));
  } catch (error) {
    if (others.length === 0) throw error;
    await readAny(bucket, others);
  }
}

/** A prefix with nothing below it is taken for a typo, unless an empty object marks it as a folder. */
async function checkPrefix(whole: Bucket, { bucket, prefix }: BucketAddress): Promise<void> {
  if (await whole.head(`${prefix}/`).catch(ignoring("not_found", "bucket_refused"))) return;
  const parent = prefix.slice(0, prefix.lastIndexOf("/") + 1);
  const page = await whole
    .list({ prefix: parent, delimiter: "/", limit: PAGE_FILES })
    .catch(ignoring("bucket_refused"));
  const folders = (page?.items ?? []).flatMap((entry) => (typeof entry === "string" ? [entry.slice(0, -1)] : []));
  const hint = `${suggest(prefix, folders, "prefixes")} For a new one, put an object below it first.`;
  throw invalid(`The bucket "${bucket}" has nothing under the prefix "${prefix}".`, hint).about("prefix");
}
