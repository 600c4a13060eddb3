import {
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  GetBucketLifecycleConfigurationCommand,
  GetBucketVersioningCommand,
  ListMultipartUploadsCommand,
  ListObjectsV2Command,
  UploadPartCopyCommand,
} from "@aws-sdk/client-s3";
import type { ByteRange } from "../../protocol/checksums.ts";
import { ignoring, messageOf, type WarmstartError } from "../../protocol/errors.ts";
import { sum } from "../../protocol/quantities.ts";
import { ASSEMBLY_MS, S3Access } from "./s3-access.ts";
import type { S3Location } from "./s3-location.ts";
import { escapeKey } from "./s3-signer.ts";
import type { S3Transport } from "./s3-transport.ts";
import { type DeletedObjects, fateOfDeleted } from "./s3-versions.ts";
import { absent, rangeHeader, type Store, type StoredPart, type UploadRef, unavailable } from "./store.ts";

const PROBE_MS = 3000;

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
    const command = new ListObjectsV2Command({ Bucket: bucket, Prefix: `${prefix}probe/`, MaxKeys: 1 });
    await this.call((options) => this.client.send(command, options), undefined, PROBE_MS);
  }

  async createUpload(key: string): Promise<string> {
    const command = new CreateMultipartUploadCommand({ ...this.object(key), ContentType: "application/octet-stream" });
    const { UploadId } = await this.call((options) => this.client.send(command, options));
    if (!UploadId) throw unavailable(this.name, "it gave no upload id");
    return UploadId;
  }

  async copyPart(upload: UploadRef, part: number, fromKey: string, range: ByteRange): Promise<void> {
    const { Bucket, Key } = this.object(fromKey);
    const source = { CopySource: `${Bucket}/${escapeKey(Key)}`, CopySourceRange: rangeHeader(range) };
    const command = new UploadPartCopyCommand({ ...this.upload(upload), PartNumber: part, ...source });
    const { CopyPartResult } = await this.call((options) => this.client.send(command, options), undefined, ASSEMBLY_MS);
    // A store that does not know the call may take it for the upload of an empty part.
    if (!CopyPartResult?.ETag) throw unavailable(this.name, "it does not copy parts");
  }

  async completeUpload(upload: UploadRef, parts: StoredPart[]): Promise<void> {
    const Parts = parts.map(({ part, etag }) => ({ PartNumber: part, ETag: etag }));
    const command = new CompleteMultipartUploadCommand({ ...this.upload(upload), MultipartUpload: { Parts } });
    try {
      await this.call((options) => this.client.send(command, options), undefined, ASSEMBLY_MS);
    } catch (error) {
      // The retry of a completion whose answer was lost finds no upload. The object tells the truth.
      if ((await this.sizeOf(upload.key)) !== sum(parts, ({ size }) => size)) throw error;
    }
    // A process that died just after starting an upload to this key has left it unrecorded.
    await this.abortUploads(upload.key);
  }

  async abortUploads(key: string): Promise<void> {
    const { Bucket, Key } = this.object(key);
    const list = new ListMultipartUploadsCommand({ Bucket, Prefix: Key });
    const { Uploads = [] } = await this.call((options) => this.client.send(list, options));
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
    const { bucket, prefix } = this.location;
    const query = { Bucket: bucket, Prefix: prefix + folder, StartAfter: after ? prefix + after : undefined };
    const advance = this.pageTurner();
    for (let token: string | undefined; ; ) {
      const command = new ListObjectsV2Command({ ...query, ContinuationToken: token });
      const page = await this.call((options) => this.client.send(command, options));
      for (const { Key = "" } of page.Contents ?? []) yield Key.slice(prefix.length);
      if (!page.IsTruncated) return;
      token = advance(page.NextContinuationToken);
    }
  }

  async deletedObjects(folder: string, sampleKey: string): Promise<DeletedObjects | undefined> {
    const { bucket: Bucket, prefix } = this.location;
    const versioning = new GetBucketVersioningCommand({ Bucket });
    const keepsVersions = await this.call((options) => this.client.send(versioning, options)).then(
      ({ Status }) => Status !== undefined,
      // A key that may not ask still sees whether its own object has a version.
      async () => ((await this.describe(sampleKey)).VersionId ?? "null") !== "null",
    );
    if (!keepsVersions) return undefined;
    const lifecycle = new GetBucketLifecycleConfigurationCommand({ Bucket });
    return this.call((options) =>
      this.client.send(lifecycle, options).catch((error: Error) => {
        if (error.name !== "NoSuchLifecycleConfiguration") throw error;
      }),
    ).then(
      (reply) => fateOfDeleted(reply?.Rules ?? [], prefix + folder),
      (error: unknown) => ({ kept: "unknown", reason: messageOf(error).replace(/^.*?unreachable: /, "") }),
    );
  }

  protected unreachable(reason: string): WarmstartError {
    return unavailable(this.name, reason);
  }

  protected refusal(status: number | undefined, code: string): WarmstartError {
    if (code === "NoSuchUpload") return absent(this.name, "such upload");
    if (code === "NoSuchKey" || code === "NotFound") return absent(this.name, "such object");
    return unavailable(this.name, `it answered ${status} ${code}`);
  }
}
