import { S3Client, type S3ClientConfig } from "@aws-sdk/client-s3";
import type { ByteRange } from "../../protocol/checksums.ts";
import type { S3Location } from "./s3-location.ts";
import type { ByteStream } from "./store.ts";

export interface RangeRequest {
  url: string;
  headers: Record<string, string>;
  range: ByteRange;
  signal: AbortSignal;
  isBorrowed: boolean;
}

/** What differs between the runtimes: how the SDK sends its requests, and how bytes are streamed. */
export interface S3Transport {
  requestHandler: S3ClientConfig["requestHandler"];
  fromBody(body: unknown): ByteStream;
  /** Faster than the SDK, for a range of a signed URL. If the reply is not that range it gives nothing, and the SDK is asked why. */
  read?(request: RangeRequest): ByteStream;
  put(request: PutRequest): Promise<PutReply>;
  /** Faster than `put`, for a small body that may be sent twice. */
  putBytes(request: PutTarget, bytes: Buffer): Promise<PutReply>;
  /** For a runtime that cannot reach every address. */
  whyUnreachable?(url: URL): string | undefined;
}

export type PutTarget = Pick<RangeRequest, "url" | "headers" | "signal">;

interface PutRequest extends PutTarget {
  body: ByteStream;
  length: number;
}

export interface PutReply {
  status: number;
  etag: string | undefined;
  text: string;
}

interface SdkRequest {
  headers: Record<string, string>;
  query: Record<string, unknown>;
}

/** The SDK's client, set up to ask only what every provider understands. */
export function s3Client(
  { region, endpointUrl, addressing, credentials }: S3Location,
  { requestHandler }: S3Transport,
): S3Client {
  const client = new S3Client({
    region,
    endpoint: endpointUrl,
    forcePathStyle: addressing ? addressing === "path" : endpointUrl !== undefined,
    ignoreConfiguredEndpointUrls: true,
    // `memoized` stops the SDK from caching the credentials, which their source does already.
    credentials:
      typeof credentials === "function" ? Object.assign(() => credentials(), { memoized: true }) : { ...credentials },
    requestHandler,
    // Other providers reject the checksum headers that the SDK would add.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    expectContinueHeader: false,
    // Failures reach the caller. With no logger, the SDK also prints some to the console.
    logger: { debug() {}, info() {}, warn() {}, error() {} },
  });
  client.middlewareStack.add(
    (next) => (args) => {
      // The SDK's name for the operation, which GCS may refuse as an unknown parameter.
      delete (args.request as SdkRequest).query["x-id"];
      return next(args);
    },
    { step: "build" },
  );
  client.middlewareStack.add(
    (next) => (args) => {
      // R2 compresses what it may, and the edge runtime allows it by default. This step comes after the signature,
      // since GCS and Cloudflare rewrite the header.
      (args.request as SdkRequest).headers["accept-encoding"] = "identity";
      return next(args);
    },
    { step: "deserialize" },
  );
  return client;
}

/** Aborts a request that falls silent, or whose body fails. */
export class Watchdog extends AbortController {
  #timer: ReturnType<typeof setTimeout>;
  #heardAt = Date.now();

  constructor(private readonly silenceMs: number) {
    super();
    this.#timer = setTimeout(() => this.#checkSilence(), silenceMs);
  }

  /** Passes a body on, taking each piece as a sign of life. The time that a `reader` spends on one does not count. */
  async *watch(body: ByteStream, taker?: "reader"): ByteStream {
    try {
      for await (const piece of body) {
        this.#heardAt = taker ? Number.POSITIVE_INFINITY : Date.now();
        yield piece;
        this.#heardAt = Date.now();
      }
    } catch (error) {
      this.abort(error);
      throw error;
    }
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #checkSilence(): void {
    const leftMs = this.#heardAt + this.silenceMs - Date.now();
    if (leftMs > 0) this.#timer = setTimeout(() => this.#checkSilence(), Math.min(leftMs, this.silenceMs));
    else this.abort(new Error(`no answer for ${this.silenceMs / 1000} s`));
  }
}
