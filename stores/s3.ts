import {
  AbortMultipartUploadCommand,
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  HeadObjectCommand,
  ListMultipartUploadsCommand,
  ListObjectsV2Command,
  ListPartsCommand,
  S3Client,
  type S3ClientConfig,
  S3ServiceException,
  UploadPartCopyCommand,
} from "@aws-sdk/client-s3";
import type { ByteRange } from "../protocol/checksums.ts";
import { ignoring, messageOf, WarmstartError } from "../protocol/errors.ts";
import { sum } from "../protocol/quantities.ts";
import { escapeKey, type S3Location, type S3Signer, s3Signer } from "./s3-signer.ts";
import {
  absent,
  type ByteStream,
  exactly,
  rangeHeader,
  type Signing,
  type Store,
  type StoredPart,
  type UploadRef,
  unavailable,
} from "./store.ts";
import { Watchdog } from "./watchdog.ts";

/** What differs between the runtimes: how the SDK sends its requests, and how bytes are streamed. */
export interface S3Transport {
  requestHandler: S3ClientConfig["requestHandler"];
  fromBody(body: unknown): ByteStream;
  /** Reads a range of a signed URL. If the reply is not that range it gives nothing, and the SDK is asked why. */
  read(url: string, range: ByteRange, signal: AbortSignal, isBorrowed: boolean): ByteStream;
  put(url: string, body: ByteStream, length: number, signal: AbortSignal): Promise<{ status: number; text: string }>;
}

/** The SDK has no timeout of its own. */
const SILENCE_MS = 20_000;
const PROBE_MS = 3000;
/** A URL that is used at once has to outlast only the difference between two clocks. */
const OWN_URL_MS = 15 * 60_000;
/** A store may assemble or copy gigabytes before it answers. */
const ASSEMBLY_MS = 5 * 60_000;

export class S3Store implements Store {
  readonly #client: S3Client;
  readonly #sign: S3Signer;
  readonly #signOwn: S3Signer;

  constructor(
    readonly name: string,
    private readonly location: S3Location,
    private readonly transport: S3Transport,
  ) {
    this.#sign = s3Signer(location);
    this.#signOwn = s3Signer({ ...location, publicUrl: undefined });
    this.#client = new S3Client({
      region: location.region,
      endpoint: location.endpointUrl,
      forcePathStyle: location.endpointUrl !== undefined,
      ignoreConfiguredEndpointUrls: true,
      credentials: { ...location.credentials },
      requestHandler: transport.requestHandler,
      // Other providers reject the checksum headers that the SDK would add.
      requestChecksumCalculation: "WHEN_REQUIRED",
      responseChecksumValidation: "WHEN_REQUIRED",
      expectContinueHeader: false,
      // Failures reach the caller. With no logger, the SDK also prints some to the console.
      logger: { debug() {}, info() {}, warn() {}, error() {} },
    });
  }

  async probe(): Promise<void> {
    const { bucket, prefix } = this.location;
    const command = new ListObjectsV2Command({ Bucket: bucket, Prefix: `${prefix}probe/`, MaxKeys: 1 });
    await this.#call((options) => this.#client.send(command, options), PROBE_MS);
  }

  async createUpload(key: string): Promise<string> {
    const command = new CreateMultipartUploadCommand({ ...this.#object(key), ContentType: "application/octet-stream" });
    const { UploadId } = await this.#call((options) => this.#client.send(command, options));
    if (!UploadId) throw unavailable(this.name, "it gave no upload id");
    return UploadId;
  }

  async putPart(upload: UploadRef, part: number, body: ByteStream, length: number): Promise<void> {
    const watchdog = new Watchdog(SILENCE_MS);
    const url = await this.#ownUrl("PUT", upload.key, { uploadId: upload.uploadId, partNumber: String(part) });
    const bytes = watchdog.watch(exactly(length, body));
    const { status, text } = await this.#guard(watchdog, ({ abortSignal }) =>
      this.transport.put(url, bytes, length, abortSignal),
    );
    if (status !== 200) throw this.#refusal(status, /<Code>(\w+)</.exec(text)?.[1] ?? "");
  }

  async copyPart(upload: UploadRef, part: number, fromKey: string, range: ByteRange): Promise<void> {
    const { Bucket, Key } = this.#object(fromKey);
    const source = { CopySource: `${Bucket}/${escapeKey(Key)}`, CopySourceRange: rangeHeader(range) };
    const command = new UploadPartCopyCommand({ ...this.#upload(upload), PartNumber: part, ...source });
    await this.#call((options) => this.#client.send(command, options), ASSEMBLY_MS);
  }

  async listParts(upload: UploadRef): Promise<StoredPart[]> {
    // By number, since SeaweedFS lists a part once for each time that it was sent.
    const parts = new Map<number, StoredPart>();
    for (let marker: string | undefined; ; ) {
      const command = new ListPartsCommand({ ...this.#upload(upload), PartNumberMarker: marker });
      const page = await this.#call((options) => this.#client.send(command, options));
      for (const { PartNumber: part = 0, Size: size = 0, ETag: etag = "" } of page.Parts ?? []) {
        parts.set(part, { part, size, etag });
      }
      if (!page.IsTruncated) return [...parts.values()].sort((a, b) => a.part - b.part);
      marker = this.#advance(marker, page.NextPartNumberMarker);
    }
  }

  async completeUpload(upload: UploadRef, parts: StoredPart[]): Promise<void> {
    const Parts = parts.map(({ part, etag }) => ({ PartNumber: part, ETag: etag }));
    const command = new CompleteMultipartUploadCommand({ ...this.#upload(upload), MultipartUpload: { Parts } });
    try {
      await this.#call((options) => this.#client.send(command, options), ASSEMBLY_MS);
    } catch (error) {
      // The retry of a completion whose answer was lost finds no upload. The object tells the truth.
      if ((await this.sizeOf(upload.key)) !== sum(parts, ({ size }) => size)) throw error;
    }
    // A process that died just after starting an upload to this key has left it unrecorded.
    await this.abortUploads(upload.key).catch(ignoring("unavailable"));
  }

  async abortUploads(key: string): Promise<void> {
    const { Bucket, Key } = this.#object(key);
    const list = new ListMultipartUploadsCommand({ Bucket, Prefix: Key });
    const { Uploads = [] } = await this.#call((options) => this.#client.send(list, options));
    for (const { UploadId } of Uploads.filter((upload) => upload.Key === Key)) {
      const abort = new AbortMultipartUploadCommand({ Bucket, Key, UploadId });
      await this.#call((options) => this.#client.send(abort, options)).catch(ignoring("not_found"));
    }
  }

  async sizeOf(key: string): Promise<number | undefined> {
    const command = new HeadObjectCommand(this.#object(key));
    const head = await this.#call((options) => this.#client.send(command, options)).catch(ignoring("not_found"));
    // The answer to a HEAD has no body to tell a missing object from a missing bucket.
    if (!head) await this.probe();
    return head?.ContentLength;
  }

  async *read(key: string, range: ByteRange, pieces?: "borrowed"): ByteStream {
    const watchdog = new Watchdog(SILENCE_MS);
    try {
      yield* watchdog.watch(exactly(range.length, this.#get(key, range, watchdog, pieces === "borrowed")));
    } catch (error) {
      throw this.#explain(watchdog.signal.reason ?? error);
    } finally {
      watchdog.stop();
    }
  }

  async *#get(key: string, range: ByteRange, { signal }: Watchdog, isBorrowed: boolean): ByteStream {
    let isRead = false;
    for await (const piece of this.transport.read(await this.#ownUrl("GET", key, {}), range, signal, isBorrowed)) {
      isRead = true;
      yield piece;
    }
    if (isRead) return;
    const command = new GetObjectCommand({ ...this.#object(key), Range: rangeHeader(range) });
    const { Body, ContentRange = "bytes 0-" } = await this.#client.send(command, { abortSignal: signal });
    if (!ContentRange.startsWith(`bytes ${range.offset}-`))
      throw new Error("it answered with another range than was asked for");
    yield* this.transport.fromBody(Body);
  }

  #ownUrl(method: "GET" | "PUT", key: string, query: Record<string, string>): Promise<string> {
    return this.#signOwn(method, key, query, { origin: "", signedAt: Date.now(), lifetimeMs: OWN_URL_MS });
  }

  async delete(key: string): Promise<void> {
    const command = new DeleteObjectCommand(this.#object(key));
    await this.#call((options) => this.#client.send(command, options)).catch(ignoring("not_found"));
  }

  async *list(after?: string): AsyncIterable<string> {
    const { bucket, prefix } = this.location;
    const query = { Bucket: bucket, Prefix: prefix, StartAfter: after ? prefix + after : undefined };
    for (let token: string | undefined; ; ) {
      const command = new ListObjectsV2Command({ ...query, ContinuationToken: token });
      const page = await this.#call((options) => this.#client.send(command, options));
      for (const { Key = "" } of page.Contents ?? []) yield Key.slice(prefix.length);
      if (!page.IsTruncated) return;
      token = this.#advance(token, page.NextContinuationToken);
    }
  }

  signRead(key: string, signing: Signing): Promise<string> {
    return this.#sign("GET", key, {}, signing);
  }

  signPart({ key, uploadId }: UploadRef, part: number, signing: Signing): Promise<string> {
    return this.#sign("PUT", key, { uploadId, partNumber: String(part) }, signing);
  }

  #object(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.location.bucket, Key: this.location.prefix + key };
  }

  #upload({ key, uploadId }: UploadRef): { Bucket: string; Key: string; UploadId: string } {
    return { ...this.#object(key), UploadId: uploadId };
  }

  #advance(marker: string | undefined, next: string | undefined): string {
    if (!next || next === marker) throw unavailable(this.name, "its listing repeats a page");
    return next;
  }

  #call<T>(send: (options: { abortSignal: AbortSignal }) => Promise<T>, timeoutMs = SILENCE_MS): Promise<T> {
    return this.#guard(new Watchdog(timeoutMs), send);
  }

  async #guard<T>(watchdog: Watchdog, send: (options: { abortSignal: AbortSignal }) => Promise<T>): Promise<T> {
    try {
      return await send({ abortSignal: watchdog.signal });
    } catch (error) {
      throw this.#explain(watchdog.signal.reason ?? error);
    } finally {
      watchdog.stop();
    }
  }

  #explain(error: unknown): WarmstartError {
    if (error instanceof WarmstartError) return error;
    if (!(error instanceof S3ServiceException)) return unavailable(this.name, messageOf(error));
    return this.#refusal(error.$metadata.httpStatusCode, error.name);
  }

  #refusal(status: number | undefined, code: string): WarmstartError {
    if (code === "NoSuchUpload") return absent(this.name, "such upload");
    if (code === "NoSuchKey" || code === "NotFound") return absent(this.name, "such object");
    return unavailable(this.name, `it answered ${status} ${code}`);
  }
}
