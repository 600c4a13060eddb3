import { createHash } from "node:crypto";
import * as sdk from "@aws-sdk/client-s3";
import type { ByteRange } from "../../protocol/checksums.ts";
import { ignoring, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { sum } from "../../protocol/quantities.ts";
import { unquoted } from "./objects.ts";
import { ASSEMBLY_MS, S3Access } from "./s3-access.ts";
import { escapeKey, type S3Location } from "./s3-location.ts";
import type { S3Transport } from "./s3-transport.ts";
import type { DeletedObjects } from "./store.ts";
import { absent, rangeHeader, type Store, type StoredPart, type UploadRef, unavailable } from "./store.ts";

const PROBE_MS = 3000;

/** A bucket has no lifecycle rules at all. */
class NoRules extends WarmstartError {}

/** One of the operator's stores, in a bucket. */
export class S3Store extends S3Access implements Store {
  constructor(
    readonly name: string,
    location: S3Location,
    transport: S3Transport,
  ) {
    super(location, transport);
  }

  async probe(): Promise<void> {
    const { bucket, prefix } = this.location;
    const command = new sdk.ListObjectsV2Command({ Bucket: bucket, Prefix: `${prefix}probe/`, MaxKeys: 1 });
    await this.call(command, undefined, PROBE_MS);
  }

  async putBytes(key: string, bytes: Buffer): Promise<void> {
    // MD5 is the one checksum that every provider takes.
    const md5 = createHash("md5").update(bytes).digest();
    const etag = await this.putSmall(key, bytes, { "content-md5": md5.toString("base64") });
    if (unquoted(etag) === md5.toString("hex")) return;
    // Any other ETag, such as an encrypted bucket's, does not show that the store looked at the header.
    const pieces: Uint8Array[] = [];
    for await (const piece of this.read(key, { offset: 0, length: bytes.length })) pieces.push(piece);
    if (!bytes.equals(Buffer.concat(pieces))) throw unavailable(this.name, "it does not hold the bytes that were sent");
  }

  async copyPart(upload: UploadRef, part: number, fromKey: string, range: ByteRange): Promise<void> {
    const { Bucket, Key } = this.object(fromKey);
    const source = { CopySource: `${Bucket}/${escapeKey(Key)}`, CopySourceRange: rangeHeader(range) };
    const command = new sdk.UploadPartCopyCommand({ ...this.upload(upload), PartNumber: part, ...source });
    const { CopyPartResult } = await this.call(command, undefined, ASSEMBLY_MS);
    // A store that does not know the call may take it for the upload of an empty part.
    if (!CopyPartResult?.ETag) throw unavailable(this.name, "it does not copy parts");
  }

  async completeUpload(upload: UploadRef, parts: StoredPart[]): Promise<void> {
    await this.assemble(upload, parts).catch(async (error: unknown) => {
      // The retry of a completion whose answer was lost finds no upload. The object tells the truth.
      if ((await this.sizeOf(upload.key)) !== sum(parts, ({ size }) => size)) throw error;
    });
    // A process that died just after starting an upload to this key has not told the database of it.
    await this.abortUploads(upload.key);
  }

  async abortUploads(key: string): Promise<void> {
    const { Bucket, Key } = this.object(key);
    const { Uploads = [] } = await this.call(new sdk.ListMultipartUploadsCommand({ Bucket, Prefix: Key }));
    for (const { UploadId: uploadId = "" } of Uploads.filter((upload) => upload.Key === Key))
      await this.abortUpload({ key, uploadId });
  }

  async sizeOf(key: string): Promise<number | undefined> {
    const head = await this.describe(key).catch(ignoring("not_found"));
    // The answer to a HEAD has no body to tell a missing object from a missing bucket.
    if (!head) await this.probe();
    return head?.size;
  }

  async *list(after?: string, folder = ""): AsyncIterable<string> {
    for await (const { Contents = [] } of this.listPages(folder, { after }))
      for (const { Key = "" } of Contents) yield Key.slice(this.location.prefix.length);
  }

  async deletedObjects(folder: string, sampleKey: string): Promise<DeletedObjects | undefined> {
    const { bucket: Bucket, prefix } = this.location;
    const keepsVersions = await this.call(new sdk.GetBucketVersioningCommand({ Bucket })).then(
      ({ Status }) => Status !== undefined,
      // A key that may not ask still sees whether its own object has a version.
      async () => ((await this.describe(sampleKey)).VersionId ?? "null") !== "null",
    );
    if (!keepsVersions) return undefined;
    try {
      const { Rules = [] } = await this.call(new sdk.GetBucketLifecycleConfigurationCommand({ Bucket }));
      return fateOfDeleted(Rules, prefix + folder);
    } catch (error) {
      if (error instanceof NoRules) return { kept: "forever" };
      return { kept: "unknown", reason: messageOf(error).replace(/^.*?unreachable: /, "") };
    }
  }

  protected unreachable(reason: string): WarmstartError {
    return unavailable(this.name, reason);
  }

  protected refusal(status: number, code: string): WarmstartError {
    if (code === "NoSuchLifecycleConfiguration") return new NoRules("not_found", "The bucket has no lifecycle rules.");
    if (code === "NoSuchUpload") return absent(this.name, "such upload");
    if (code === "NoSuchKey" || code === "NotFound") return absent(this.name, "such object");
    return unavailable(this.name, `it answered ${status} ${code}`);
  }
}

/** What a bucket's lifecycle rules do to the deleted objects below a prefix. */
export function fateOfDeleted(rules: sdk.LifecycleRule[], prefix: string): DeletedObjects {
  // GCS has rules of its own kind, with conditions and no status.
  if (rules.some(({ Status }) => Status === undefined)) return { kept: "unknown", reason: "they are not in S3's form" };
  const days = rules.flatMap(({ Status, Prefix, Filter, NoncurrentVersionExpiration: expiration }) => {
    const filter = { ...Filter, ...Filter?.And };
    const takesAll =
      prefix.startsWith(filter.Prefix ?? Prefix ?? "") &&
      !(filter.Tag?.Key || filter.Tags?.length || filter.ObjectSizeGreaterThan || filter.ObjectSizeLessThan);
    // A key is written once, so a rule that spares the newest old version spares the only one.
    if (Status !== "Enabled" || !takesAll || expiration?.NewerNoncurrentVersions) return [];
    return expiration?.NoncurrentDays ?? [];
  });
  return days.length > 0 ? { kept: "days", days: Math.min(...days) } : { kept: "forever" };
}
