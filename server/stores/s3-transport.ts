import type { S3ClientConfig } from "@aws-sdk/client-s3";
import type { ByteRange } from "../../protocol/checksums.ts";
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
  /** Reads a range of a signed URL. If the reply is not that range it gives nothing, and the SDK is asked why. */
  read(request: RangeRequest): ByteStream;
  put(request: PutRequest): Promise<PutReply>;
  /** For a runtime that cannot reach every address. */
  whyUnreachable?(url: URL): string | undefined;
}

export interface PutRequest extends Pick<RangeRequest, "url" | "headers" | "signal"> {
  body: ByteStream;
  length: number;
}

interface PutReply {
  status: number;
  etag: string | undefined;
  text: string;
}
