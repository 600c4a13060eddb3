import { CHUNK_BYTES } from "../../protocol/checksums.ts";
import { ignoring, WarmstartError } from "../../protocol/errors.ts";
import { comparePaths } from "../../protocol/paths.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Condition } from "../../protocol/wire/files.ts";
import type { Attributes, Binding } from "./objects.ts";
import { headersFor, type Listing, metadataIn, pathOfEntry, unquoted } from "./objects.ts";
import { type Conditions, conditionFailed, S3Access } from "./s3-access.ts";
import { NEEDS_VIRTUAL_HOST, type S3Credentials, type S3Location } from "./s3-location.ts";
import { type ByteStream, exactly, type StoredPart, type UploadRef } from "./store.ts";

/** One content of one object in a user's bucket. Its path is below the volume's prefix. */
export interface BucketObject extends Binding, Partial<Attributes> {
  path: string;
  etag: string;
  size: number;
  modifiedAt: Date;
}

/** A listing may have empty pages. After this many in a row it is taken to be endless. */
const MOST_EMPTY_PAGES = 100;
/** What providers say of a listing's arguments. Trying again would not help. */
const BAD_LISTING = /^(InvalidArgument|KeyTooLongError|XMinioInvalid\w+Name)$/;
const WRONG_REGION =
  /^(AuthorizationHeaderMalformed|PermanentRedirect|InvalidRegion|IllegalLocationConstraintException)$/;

/** A conditional write up to this size is held in memory, in case it has to be sent again without its condition. */
const MOST_HELD_BYTES = CHUNK_BYTES;

/** What the system, OpenSSL and the SDK say of an address, in words for whoever typed it. */
const PLAIN_REASONS: [RegExp, string][] = [
  [
    /wrong version number|packet length too long/i,
    "that server does not speak HTTPS. Write http:// in place of https://",
  ],
  [/ENOTFOUND/, "no host has that name"],
  [/ECONNREFUSED/, "nothing listens at that address and port (ECONNREFUSED)"],
  [
    /self.signed certificate|unable to verify|unable to get local issuer/i,
    "its certificate is not from an authority that the service trusts",
  ],
  [/SSL routines/, "no secure connection could be agreed with that server"],
  [/Deserialization error|^it answered 404 /, "that address does not answer as an S3 service does"],
];

type Write = "put" | "completion";

/** The provider lacks something that the request uses. */
class NotImplemented extends WarmstartError {}

/** A bucket that a user owns. Unlike a store's, its objects can change, and nothing in it is tidied up. */
export class Bucket extends S3Access<S3Location<S3Credentials>> {
  /** A person waits for a listing, and should hear of a bucket that hangs before the browser gives up on the service. */
  protected override readonly lookUpMs = 8000;
  /** GCS takes no condition on a completion, and B2 none on any write. */
  readonly #refusesConditionsOn = new Set<Write>();

  addressOf(path: string): string {
    return `s3://${this.location.bucket}/${this.location.prefix}${path}`;
  }

  /** A folder is given as its path. Not every provider lists in byte order, so pages follow its own tokens. */
  async list({ prefix, delimiter, after, cursor, limit }: Listing): Promise<Page<BucketObject | string>> {
    const options = { Delimiter: delimiter, MaxKeys: limit, EncodingType: "url" as const };
    let emptyPages = 0;
    for await (const page of this.listPages(prefix, { after, cursor }, options)) {
      const pathOf = (key = ""): string =>
        (page.EncodingType ? decodeURIComponent(key.replaceAll("+", " ")) : key).slice(this.location.prefix.length);
      const objects = (page.Contents ?? []).map(({ Key, Size = 0, ETag, LastModified = new Date(0) }) => ({
        path: pathOf(Key),
        size: Size,
        etag: unquoted(ETag),
        modifiedAt: LastModified,
      }));
      const items = [...objects, ...(page.CommonPrefixes ?? []).map(({ Prefix }) => pathOf(Prefix))]
        .filter((entry) => pathOfEntry(entry) !== after)
        .sort((a, b) => comparePaths(pathOfEntry(a), pathOfEntry(b)));
      if (items.length > 0 || !page.NextContinuationToken) return { items, cursor: page.NextContinuationToken };
      if (++emptyPages === MOST_EMPTY_PAGES) break;
    }
    throw this.unreachable("its listing never ends");
  }

  /** Throws `not_found` if there is no such object, or it no longer has the content that it is bound to. */
  async head(path: string, { etag, versionId }: Binding = {}): Promise<BucketObject> {
    const head = await this.describe(path, versionId, path);
    if (etag && !versionId && unquoted(head.ETag) !== etag) throw this.refusal(412, "", path);
    return {
      path,
      size: head.size,
      etag: unquoted(head.ETag),
      versionId: head.VersionId === "null" ? undefined : head.VersionId,
      modifiedAt: head.LastModified ?? new Date(0),
      contentType: head.ContentType,
      metadata: metadataIn(head),
    };
  }

  /** Writes an object in one request, an empty one if there is no body, and gives its ETag. */
  async put(
    path: string,
    body: { bytes: ByteStream; length: number } | undefined,
    attributes: Attributes,
    condition: Condition,
  ): Promise<string> {
    const { bytes = [], length = 0 } = body ?? {};
    const isHeld = hasCondition(condition) && length <= MOST_HELD_BYTES;
    const held: Uint8Array[] = [];
    if (isHeld) for await (const piece of exactly(length, bytes)) held.push(Buffer.from(piece));
    let isSent = false;
    return this.#writeIf("put", path, condition, async ({ IfNoneMatch, IfMatch }) => {
      if (isSent && !isHeld) {
        const message = `The bucket "${this.location.bucket}" takes no conditional write, so this one was not made.`;
        throw new WarmstartError("unavailable", message, "Send it again, and the service checks the condition itself.");
      }
      isSent = true;
      const headers = {
        ...headersFor(attributes),
        ...(IfNoneMatch && { "if-none-match": IfNoneMatch }),
        ...(IfMatch && { "if-match": IfMatch }),
      };
      return unquoted(await this.putObject(path, isHeld ? held : bytes, length, { headers }));
    });
  }

  /** Gives the new object's ETag. */
  completeUpload(upload: UploadRef, parts: StoredPart[], condition: Condition): Promise<string> {
    return this.#writeIf("completion", upload.key, condition, (conditions) => this.assemble(upload, parts, conditions));
  }

  /** Leaves the condition to the provider. Where that has none, the object is looked at just before the write. */
  async #writeIf(
    kind: Write,
    path: string,
    condition: Condition,
    write: (conditions: Conditions) => Promise<string>,
  ): Promise<string> {
    const { ifAbsent, ifEtag } = condition;
    if (!hasCondition(condition)) return write({});
    if (!this.#refusesConditionsOn.has(kind)) {
      try {
        return await write({ IfNoneMatch: ifAbsent ? "*" : undefined, IfMatch: ifEtag && `"${ifEtag}"` });
      } catch (error) {
        if (!(error instanceof NotImplemented)) throw error;
        this.#refusesConditionsOn.add(kind);
      }
    }
    const current = await this.head(path).catch(ignoring("not_found"));
    if ((ifAbsent && current) || (ifEtag && current?.etag !== ifEtag)) throw conditionFailed(path);
    return write({});
  }

  protected unreachable(reason: string): WarmstartError {
    const { bucket, endpointUrl = "AWS" } = this.location;
    const plain = PLAIN_REASONS.find(([pattern]) => pattern.test(reason))?.[1];
    return new WarmstartError(
      "bucket_failed",
      `The bucket "${bucket}" at ${endpointUrl} cannot be used: ${plain ?? reason}.`,
    ).about("endpointUrl");
  }

  protected refusal(status: number, code: string, path?: string): WarmstartError {
    const { bucket, region, credentials } = this.location;
    const refused = (field: string, message: string): WarmstartError =>
      new WarmstartError("bucket_refused", message).about(field);
    const named = `The bucket "${bucket}"`;
    const object = `The object ${this.addressOf(path ?? "")}`;
    const key = `the access key ${credentials.accessKeyId}`;
    if (code === "NoSuchBucket") return refused("bucket", `There is no bucket "${bucket}".`);
    if (code === "InvalidAccessKeyId") return refused("accessKeyId", `The provider does not know ${key}.`);
    if (code === "SignatureDoesNotMatch") return refused("secretAccessKey", `The secret is not the one for ${key}.`);
    if (WRONG_REGION.test(code))
      return refused("s3Region", `The region "${region}" is not the one that "${bucket}" is in.`);
    if (NEEDS_VIRTUAL_HOST.test(code))
      return refused(
        "addressing",
        `The provider takes only virtual-host style: register "${bucket}" with --addressing virtual.`,
      );
    if (status === 501 || code === "NotImplemented")
      return new NotImplemented("bucket_failed", this.unreachable(`it answered ${status} ${code}`).message);
    if (code === "NoSuchUpload") return new WarmstartError("not_found", `${named} has no such upload.`);
    if (status === 412) return new WarmstartError("not_found", `${object} has been overwritten.`);
    if (status === 404 && path !== undefined) return new WarmstartError("not_found", `${object} is not there.`);
    if (status === 403) {
      const what = path === undefined ? `list ${this.addressOf("")}` : `do this to ${this.addressOf(path)}`;
      return refused("accessKeyId", `Access was denied: ${key} may not ${what}.`);
    }
    if (status >= 300 && status < 400)
      return refused("endpointUrl", `The address of "${bucket}" redirects, and no redirect is followed.`);
    if (status === 400 && path === undefined && BAD_LISTING.test(code))
      return new WarmstartError("invalid", `${named} does not take this prefix or cursor: it answered ${code}.`);
    return this.unreachable(`it answered ${status} ${code}`);
  }
}

function hasCondition({ ifAbsent, ifEtag }: Condition): boolean {
  return Boolean(ifAbsent || ifEtag);
}
