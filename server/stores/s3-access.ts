import * as sdk from "@aws-sdk/client-s3";
import type { ByteRange } from "../../protocol/checksums.ts";
import { ignoring, messageOf, WarmstartError } from "../../protocol/errors.ts";
import { type Attributes, type Binding, demandsOf, type Listing, toSdkFields, unquoted } from "./objects.ts";
import { type S3Location, type S3Signer, s3Signer } from "./s3-location.ts";
import { type PutReply, type RangeRequest, type S3Transport, s3Client, Watchdog } from "./s3-transport.ts";
import type { ByteStream, Pieces, Signing, StoredPart, UploadRef } from "./store.ts";
import { exactly, rangeHeader } from "./store.ts";

/** The SDK has no timeout of its own. */
const SILENCE_MS = 20_000;
/** A URL that is used at once has to outlast only the difference between two clocks. */
const OWN_URL_MS = 15 * 60_000;
/** A store may assemble or copy gigabytes before it answers. */
export const ASSEMBLY_MS = 5 * 60_000;

export type Conditions = Pick<sdk.CompleteMultipartUploadRequest, "IfMatch" | "IfNoneMatch">;
type UrlExtras = Partial<Record<"query" | "headers", Record<string, string>>>;
type Described = sdk.HeadObjectOutput & { size: number };

export function conditionFailed(key: string): WarmstartError {
  const message = `The object ${JSON.stringify(key)} is not as the condition demands.`;
  return new WarmstartError("precondition_failed", message);
}

/** The calls to S3 that are the same for our own stores and for users' buckets. Each words its own failures. */
export abstract class S3Access<Location extends S3Location = S3Location> {
  /** How long a page of a listing, or a HEAD, may take. */
  protected readonly lookUpMs: number = SILENCE_MS;
  readonly #client: sdk.S3Client;
  readonly #sign: S3Signer;
  readonly #signOwn: S3Signer;

  constructor(
    protected readonly location: Location,
    private readonly transport: S3Transport,
  ) {
    const given = location.credentials;
    const credentials =
      typeof given === "function"
        ? () => given().catch((error: unknown) => Promise.reject(this.unreachable(messageOf(error))))
        : given;
    this.#sign = s3Signer({ ...location, credentials });
    this.#signOwn = s3Signer({ ...location, credentials, publicUrl: undefined });
    this.#client = s3Client({ ...location, credentials }, transport);
  }

  protected abstract unreachable(reason: string): WarmstartError;
  protected abstract refusal(status: number, code: string, key?: string): WarmstartError;

  putPart({ key, uploadId }: UploadRef, part: number, body: ByteStream, length: number): Promise<string> {
    return this.putObject(key, body, length, { query: { uploadId, partNumber: String(part) } });
  }

  /** Gives the etag. */
  async putObject(key: string, body: Pieces, length: number, extras: UrlExtras = {}): Promise<string> {
    const { headers = {} } = extras;
    const url = await this.#ownUrl("PUT", key, extras);
    const watchdog = new Watchdog(SILENCE_MS);
    const request = { url, headers, length, body: watchdog.watch(exactly(length, body)), signal: watchdog.signal };
    return this.#etagIn(await this.#guard(watchdog, () => this.transport.put(request)), key);
  }

  /** The same for a small object whose PUT may be repeated. */
  protected async putSmall(key: string, bytes: Buffer, headers: Record<string, string>): Promise<string> {
    const url = await this.#ownUrl("PUT", key, { headers });
    const put = (signal: AbortSignal): Promise<PutReply> => this.transport.putBytes({ url, headers, signal }, bytes);
    return this.#etagIn(await this.#guard(new Watchdog(SILENCE_MS), put), key);
  }

  #etagIn({ status, etag, text }: PutReply, key: string): string {
    if (status === 412) throw conditionFailed(key);
    if (status !== 200) throw this.refusal(status, /<Code>(\w+)</.exec(text)?.[1] ?? "", key);
    return etag?.replace(/^W\//, "") ?? "";
  }

  async listParts(upload: UploadRef): Promise<StoredPart[]> {
    // By number, since SeaweedFS lists a part once for each time that it was sent.
    const parts = new Map<number, StoredPart>();
    const checked = this.#tokenCheck();
    for (let marker: string | undefined; ; ) {
      const page = await this.call(new sdk.ListPartsCommand({ ...this.upload(upload), PartNumberMarker: marker }));
      for (const { PartNumber: part = 0, Size: size = 0, ETag: etag = "" } of page.Parts ?? [])
        parts.set(part, { part, size, etag });
      if (!page.IsTruncated) return [...parts.values()].sort((a, b) => a.part - b.part);
      marker = checked(page.NextPartNumberMarker);
    }
  }

  async createUpload(key: string, attributes?: Attributes): Promise<string> {
    const fields = attributes ? toSdkFields(attributes) : { ContentType: "application/octet-stream" };
    const { UploadId } = await this.call(new sdk.CreateMultipartUploadCommand({ ...this.object(key), ...fields }), key);
    if (!UploadId) throw this.unreachable("it gave no upload id");
    return UploadId;
  }

  /** Completes an upload, and gives the object's ETag. */
  protected async assemble(upload: UploadRef, parts: StoredPart[], conditions: Conditions = {}): Promise<string> {
    const MultipartUpload = { Parts: parts.map(({ part, etag }) => ({ PartNumber: part, ETag: etag })) };
    const command = new sdk.CompleteMultipartUploadCommand({ ...this.upload(upload), MultipartUpload, ...conditions });
    const complete = (abortSignal: AbortSignal): Promise<{ ETag?: string }> =>
      this.#client.send(command, { abortSignal }).catch((error: Error) => {
        // To a write, 412 means that its condition failed, and not that an object is gone.
        throw error.name === "PreconditionFailed" ? conditionFailed(upload.key) : error;
      });
    return unquoted((await this.#guard(new Watchdog(ASSEMBLY_MS), complete, upload.key)).ETag);
  }

  /** The pages of a listing. Each but the last has a token that no earlier one had. */
  protected async *listPages(
    prefix: string,
    { after, cursor }: Pick<Listing, "after" | "cursor">,
    options?: Partial<sdk.ListObjectsV2Request>,
  ): AsyncIterable<sdk.ListObjectsV2Output> {
    const { Bucket, Key: Prefix } = this.object(prefix);
    const checked = this.#tokenCheck();
    let token = cursor && checked(cursor);
    do {
      const start = token ? { ContinuationToken: token } : { StartAfter: after ? this.object(after).Key : undefined };
      const page = await this.call(
        new sdk.ListObjectsV2Command({ Bucket, Prefix, ...options, ...start }),
        undefined,
        this.lookUpMs,
      );
      token = page.IsTruncated ? checked(page.NextContinuationToken) : undefined;
      yield { ...page, NextContinuationToken: token };
    } while (token);
  }

  async abortUpload(upload: UploadRef): Promise<void> {
    await this.call(new sdk.AbortMultipartUploadCommand(this.upload(upload)), upload.key).catch(ignoring("not_found"));
  }

  /** What a HEAD says of an object. `path` is for the message if that fails. */
  protected async describe(key: string, versionId?: string, path?: string): Promise<Described> {
    const object = { ...this.object(key), VersionId: versionId };
    const head = await this.call(new sdk.HeadObjectCommand(object), path, this.lookUpMs);
    if (head.ContentLength !== undefined && !head.ETag?.startsWith("W/")) return { ...head, size: head.ContentLength };
    // A CDN has answered for a compressed body, as R2's does. It leaves ranges alone, and a range names the whole size.
    return this.#guard(new Watchdog(SILENCE_MS), (signal) => this.#describeByRange(object, head, signal), path);
  }

  async #describeByRange(
    object: sdk.GetObjectRequest,
    head: sdk.HeadObjectOutput,
    abortSignal: AbortSignal,
  ): Promise<Described> {
    const command = new sdk.GetObjectCommand({ ...object, Range: "bytes=0-0" });
    const reply = await this.#client.send(command, { abortSignal }).catch((error: sdk.S3ServiceException) => {
      if (error.$metadata?.httpStatusCode !== 416) throw error;
    });
    // Only an empty object has no first byte.
    if (!reply) return { ...head, ContentEncoding: undefined, size: 0 };
    let isEmpty = true;
    for await (const _ of reply.Body ? this.transport.fromBody(reply.Body) : []) {
      isEmpty = false;
      break;
    }
    const [, size] = /\/(\d+)$/.exec(reply.ContentRange ?? "") ?? [];
    if (size === undefined && !isEmpty) throw new Error("it does not say how large an object is");
    return { ...reply, size: Number(size ?? 0) };
  }

  async *read(key: string, range: ByteRange, pieces?: "borrowed", binding: Binding = {}): ByteStream {
    const watchdog = new Watchdog(SILENCE_MS);
    try {
      const request = { range, signal: watchdog.signal, isBorrowed: pieces === "borrowed" };
      yield* watchdog.watch(exactly(range.length, this.#get(key, binding, request)), "reader");
    } catch (error) {
      throw this.#explain(watchdog.signal.reason ?? error, key);
    } finally {
      watchdog.stop();
    }
  }

  async *#get(key: string, binding: Binding, request: Omit<RangeRequest, "url" | "headers">): ByteStream {
    const { query, headers } = demandsOf(binding);
    let isRead = false;
    const direct = this.transport.read?.({ ...request, headers, url: await this.#ownUrl("GET", key, { query }) });
    for await (const piece of direct ?? []) {
      isRead = true;
      yield piece;
    }
    if (isRead) return;
    // The transport gave nothing, so the SDK is asked, which can say why.
    const { range, signal: abortSignal } = request;
    const demands = { Range: rangeHeader(range), VersionId: query.versionId, IfMatch: headers["if-match"] };
    const command = new sdk.GetObjectCommand({ ...this.object(key), ...demands });
    const { Body, ContentRange = "bytes 0-" } = await this.#client.send(command, { abortSignal });
    if (!ContentRange.startsWith(`bytes ${range.offset}-`))
      throw new Error("it answered with another range than was asked for");
    yield* this.transport.fromBody(Body);
  }

  #ownUrl(method: "GET" | "PUT", key: string, { query = {}, headers }: UrlExtras): Promise<string> {
    return this.#signOwn(method, key, query, { origin: "", signedAt: Date.now(), lifetimeMs: OWN_URL_MS }, headers);
  }

  async delete(key: string): Promise<void> {
    await this.call(new sdk.DeleteObjectCommand(this.object(key)), key).catch(ignoring("not_found"));
  }

  signRead(key: string, signing: Signing, binding: Binding = {}): Promise<string> {
    return this.#sign("GET", key, demandsOf(binding).query, signing);
  }

  signPart({ key, uploadId }: UploadRef, part: number, signing: Signing): Promise<string> {
    return this.#sign("PUT", key, { uploadId, partNumber: String(part) }, signing);
  }

  protected object(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.location.bucket, Key: this.location.prefix + key };
  }

  protected upload({ key, uploadId }: UploadRef): { Bucket: string; Key: string; UploadId: string } {
    return { ...this.object(key), UploadId: uploadId };
  }

  /** Makes a check for one listing. It passes each page's token on, and throws if one is missing or was seen before. */
  #tokenCheck(): (next: string | undefined) => string {
    const seen = new Set<string>();
    return (next) => {
      if (!next || seen.has(next)) throw this.unreachable("its listing repeats a page");
      seen.add(next);
      return next;
    };
  }

  /** Makes one of the SDK's calls. `key` is for the message if it fails. */
  protected call<In extends sdk.ServiceInputTypes, Out extends sdk.ServiceOutputTypes>(
    command: sdk.$Command<In, Out, sdk.S3ClientResolvedConfig, sdk.ServiceInputTypes, sdk.ServiceOutputTypes>,
    key?: string,
    timeoutMs = SILENCE_MS,
  ): Promise<Out> {
    return this.#guard(new Watchdog(timeoutMs), (abortSignal) => this.#client.send(command, { abortSignal }), key);
  }

  async #guard<T>(watchdog: Watchdog, send: (signal: AbortSignal) => Promise<T>, key?: string): Promise<T> {
    try {
      return await send(watchdog.signal);
    } catch (error) {
      throw this.#explain(watchdog.signal.reason ?? error, key);
    } finally {
      watchdog.stop();
    }
  }

  #explain(error: unknown, key?: string): WarmstartError {
    if (error instanceof WarmstartError) return error;
    // A refusal that is not in S3's XML still has its status.
    const { name = "", $metadata } = Object(error) as Partial<sdk.S3ServiceException>;
    const status = $metadata?.httpStatusCode ?? 0;
    if (name === "EntityTooSmall")
      return new WarmstartError("part_too_small", "Every part but the last must have 5 MiB or more.");
    return status >= 300 ? this.refusal(status, name, key) : this.unreachable(messageOf(error));
  }
}
