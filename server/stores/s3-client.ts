import { S3Client } from "@aws-sdk/client-s3";
import type { S3Location } from "./s3-location.ts";
import type { S3Transport } from "./s3-transport.ts";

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
    // Without the mark, the SDK would keep a source's answers in a cache of its own.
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
