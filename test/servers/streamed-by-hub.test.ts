import { expect, inject, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ direct: true, policy: { allow_private_buckets: true } });

test("a file that the Hub's routes stream through a tag comes from its version's address", async () => {
  const { request } = await usersBucket(inject("shared").minio, { "m/a b#.bin": "weights" });
  await service.client.createVolume({ ...request, name: "theirs" });
  const { version } = await service.client.publish("vol://theirs/m", "acme/m");
  const { key, env } = await s3Access(service);
  const headers = { authorization: `Bearer ${key}`, range: "bytes=1-3" };
  const response = await fetch(`${env.HF_ENDPOINT}/acme/m/resolve/main/a%20b%23.bin`, { headers });
  expect(response.url).toBe(`${env.HF_ENDPOINT}/acme/m/resolve/${version}/a%20b%23.bin`);
  expect(await response.text()).toBe("eig");
});
