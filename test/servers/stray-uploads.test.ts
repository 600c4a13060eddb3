import { once } from "node:events";
import { request } from "node:http";
import { CreateMultipartUploadCommand, ListMultipartUploadsCommand } from "@aws-sdk/client-s3";
import { sql } from "drizzle-orm";
import { expect, inject, test } from "vitest";
import { sleep } from "../../protocol/waiting.ts";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { s3Client } from "../support/servers.ts";
import { ownService } from "../support/service.ts";

const isBeginning = ({ method, url }) => method === "POST" && /[?&]uploads/.test(url);
const isListing = ({ method, url }) => method === "GET" && /[?&]uploads/.test(url);

/** The one file of a model, and a look at the global store that goes around the service. */
async function publishing() {
  const service = await ownService({ regions: [] });
  const bytes = seeded("stray", MIB);
  const source = folderWith({ weights: bytes });
  const [s3, Bucket] = [s3Client(inject("shared").minio), new URL(service.tables.stores.global.url).host];
  const key = async () => `some/prefix/blobs/${(await service.rows(sql`select id from copies`))[0].id}`;
  return {
    service,
    bytes,
    proxy: service.proxies.global,
    publish: () => service.client.publish(source, "model"),
    beginAnother: async () => s3.send(new CreateMultipartUploadCommand({ Bucket, Key: await key() })),
    openUploads: async () =>
      (await s3.send(new ListMultipartUploadsCommand({ Bucket, Prefix: await key() }))).Uploads ?? [],
  };
}

test("an upload that a stalled request begins after its copy is ready is not left open", async () => {
  const { proxy, publish, openUploads } = await publishing();
  let goOn;
  const stall = () => new Promise((resolve) => (goOn = resolve));
  proxy.rule = (seen) => (!goOn && isBeginning(seen) ? { before: stall } : undefined);
  const stalled = publish();
  await until("the first publish has stalled", () => goOn);
  await publish();
  goOn();
  await stalled;
  expect(await openUploads()).toEqual([]);
});

test("an upload whose id was never recorded is ended, even if the store fails just after the completion", async () => {
  const { proxy, publish, beginAnother, openUploads } = await publishing();
  // More than the SDK's own tries.
  let failures = 4;
  proxy.rule = (seen) => {
    if (isBeginning(seen)) return { before: beginAnother };
    return isListing(seen) && failures-- > 0 ? { status: 503 } : undefined;
  };
  await publish();
  expect(await openUploads()).toEqual([]);
});

test("a part that a frozen publisher finishes after the completion changes nothing, and revives no upload", async () => {
  const { service, bytes, proxy, publish, openUploads } = await publishing();
  let frozen;
  const freeze = async (url) => {
    const headers = { host: new URL(proxy.url).host, "content-length": bytes.length };
    frozen = request(inject("shared").minio + url, { method: "PUT", headers });
    frozen.write(bytes.subarray(0, MIB / 2));
    await sleep(300);
  };
  proxy.onUploads(({ url }, count) => (count === 0 ? { before: () => freeze(url) } : undefined));
  await publish();
  await once(frozen.end(Buffer.alloc(MIB / 2)), "response");
  // MinIO takes the part, and lists its folder as an upload until its own purge. No call can use or abort that.
  const store = service.ctx.stores.get("global");
  const [{ id }] = await service.rows(sql`select id from copies`);
  for (const { UploadId: uploadId } of await openUploads())
    await expect(store.listParts({ key: `blobs/${id}`, uploadId })).rejects.toMatchObject({ code: "not_found" });
  expect(await service.client.check({ deep: true })).toMatchObject({ ok: true, bytesRead: MIB });
});
