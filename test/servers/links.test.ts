import { createHmac } from "node:crypto";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { describe, expect, inject, test } from "vitest";
import { usersBucket } from "../support/buckets.ts";
import { folderWith, fresh } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { allow_private_buckets: true } });
const put = (place, content) => service.client.copy(join(folderWith({ f: content }), "f"), place);
const statusOf = async ({ url }) => (await fetch(url)).status;
const REQUESTS = {
  global: async () => ({ kind: "global" }),
  network: async () => ({ kind: "network", region: "eu-1", size: 10 ** 6 }),
  external: async () => (await usersBucket(inject("shared").minio, { seed: "seed" })).request,
};

describe.each(Object.keys(REQUESTS))("on a volume that is %s, a link", (kind) => {
  const volume = async () =>
    `vol://${(await service.client.createVolume({ ...(await REQUESTS[kind]()), name: fresh("linked") })).name}`;

  test("gives its file with its type, in ranges, and as a page that cannot act as the console", async () => {
    const vol = await volume();
    await put(`${vol}/a/b é?#%.html`, "<p>page");
    await put(`${vol}/none.json`, "");
    const { url } = await service.client.link(`${vol}/a/b é?#%.html`, { expiresInMs: 86_400_000 });
    const whole = await fetch(url);
    expect(await whole.text()).toBe("<p>page");
    expect(Object.fromEntries(whole.headers)).toMatchObject({
      "content-type": "text/html",
      "content-security-policy": "sandbox",
      "cache-control": "private, no-store",
    });
    const part = await fetch(url, { headers: { range: "bytes=3-4" } });
    expect([part.status, await part.text()]).toEqual([206, "pa"]);
    expect((await fetch(url, { headers: { range: "bytes=3-4", "if-range": '"other"' } })).status).toBe(200);
    expect((await fetch(url, { method: "HEAD" })).headers.get("content-length")).toBe("7");
    const empty = await fetch((await service.client.link(`${vol}/none.json`)).url);
    expect([empty.status, empty.headers.get("content-type")]).toEqual([200, "application/json"]);

    for (const changed of [url.slice(0, -1), `${url}A`, url.replace(".html", ".exe"), url.replace("?", "%3F")])
      expect((await fetch(changed)).status).toBe(403);
    expect(JSON.stringify(service.logs)).not.toContain(url.slice(-30, -10));
  });

  test("ends when its file is deleted, renamed or overwritten, or its volume is deleted", async () => {
    const vol = await volume();
    const links = {};
    for (const name of ["deleted", "renamed", "overwritten", "kept"]) {
      await put(`${vol}/${name}`, "same");
      links[name] = await service.client.link(`${vol}/${name}`);
    }
    await service.client.remove(`${vol}/deleted`);
    await service.client.move(`${vol}/renamed`, `${vol}/elsewhere`);
    await put(`${vol}/overwritten`, "else");
    await put(`${vol}/kept`, "same");
    // A bucket's times are in whole seconds.
    if (kind !== "external") await put(`${vol}/deleted`, "same");
    expect(await Promise.all(Object.values(links).map(statusOf))).toEqual([404, 404, 404, 200]);
    await service.client.deleteVolume(vol.slice("vol://".length));
    expect(await statusOf(links.kept)).toBe(404);
  });

  test("ends with its key, and does not name it", async () => {
    const place = `${await volume()}/file`;
    await put(place, "content");
    for (const end of [(id) => service.client.revokeKey(id), (id) => service.client.expireKey(id, 0)]) {
      const { key, id } = await service.client.createKey({ name: fresh("maker"), role: "read" });
      const link = await service.clientWith(key).link(place, { expiresInMs: 86_400_000 });
      expect(await statusOf(link)).toBe(200);
      await end(id);
      const refusal = await fetch(link.url);
      expect([refusal.status, await refusal.text()]).toEqual([403, expect.not.stringMatching(/maker/)]);
    }
  });
});

test("a link expires", async () => {
  await put("vol://global/short", "short");
  const link = await service.client.link("vol://global/short", { expiresInMs: 1000 });
  await until("the link has expired", async () => (await statusOf(link)) === 403);
});

test("a link that release 0.1 made still opens, and keeps its object until it expires", async () => {
  const [type, expires] = ["image/png", Math.ceil(Date.now() / 1000) + 60];
  const message = JSON.stringify(["directory-url", "-", "empty", null, null, type, expires]);
  const signature = createHmac("sha256", service.ctx.secret).update(message).digest("base64url");
  const old = await fetch(`${service.url}/_store/-/empty?${new URLSearchParams({ type, expires, signature })}`);
  expect([old.status, old.headers.get("content-type")]).toEqual([200, type]);

  await put("vol://global/old", fresh("old"));
  const [{ id }] = await service.rows(sql`
    update copies set keep_until = now() + interval '49 hours'
    where blob_id = (select blob_id from volume_files where path = 'old') returning id`);
  await service.client.remove("vol://global/old");
  await service.client.collect();
  const left = sql`select extract(day from delete_at - now())::int as days from copies where id = ${id}`;
  expect(await service.rows(left)).toEqual([{ days: 2 }]);
});
