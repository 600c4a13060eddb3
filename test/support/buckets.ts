import { PutObjectCommand } from "@aws-sdk/client-s3";
import { onTestFinished } from "vitest";
import { inParallel } from "../../protocol/batches.ts";
import { FaultProxy } from "./fault-proxy.ts";
import { CREDENTIALS, createBucket, s3Client } from "./servers.ts";

/** A user's bucket with these objects, behind a proxy, for one test. */
export async function usersBucket(server, objects) {
  const bucket = await createBucket(server);
  const [s3, proxy] = [s3Client(server), await FaultProxy.start(server)];
  onTestFinished(() => proxy.stop());
  const put = (Key, Body) =>
    s3.send(new PutObjectCommand({ Bucket: bucket, Key, Body, ContentLength: Buffer.byteLength(Body) }));
  await inParallel(Object.entries(objects), 8, ([key, body]) => put(key, body));
  return { bucket, s3, proxy, put, request: { kind: "external", bucket, endpointUrl: proxy.url, ...CREDENTIALS } };
}
