// What the Hub's many clients need of a HEAD, and of a key's form.

import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { hubTokenFor } from "../../client/library/publish/publish.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { withoutKeys } from "../../protocol/keys.ts";
import { folderWith } from "../support/files.ts";
import { useService } from "../support/service.ts";

describe.each([
  ["S3", false],
  ["directory", true],
])("on %s stores", (_, directories) => {
  const service = useService({ direct: true, directories, regions: [] });

  test("a HEAD describes the file, whether or not its redirect is followed", async () => {
    const files = { "a b#.bin": "weights", empty: "" };
    const { version } = await service.client.publish(folderWith(files), "acme/m");
    const { key } = await service.client.createKey({ name: "reader", role: "read" });
    const headers = { authorization: `Bearer ${key}` };
    for (const { path, size, digest } of await service.client.listFiles("acme/m")) {
      const at = (revision) => `${service.url}/hub/acme/m/resolve/${revision}/${encodeURIComponent(path)}`;
      const described = { "x-repo-commit": version, etag: `"${digest}"`, "x-linked-size": String(size) };
      for (const revision of ["main", version]) {
        const first = await fetch(at(revision), { method: "HEAD", headers, redirect: "manual" });
        expect(Object.fromEntries(first.headers)).toMatchObject(described);
        const last = await fetch(at(revision), { method: "HEAD", headers });
        expect([last.status, last.url]).toEqual([200, at(version)]);
        expect(Object.fromEntries(last.headers)).toMatchObject({ ...described, "content-length": String(size) });
        expect(await (await fetch(last.url, { headers })).text()).toBe(files[path]);
      }
    }
  });

  if (directories)
    test("new keys and old ones work with or without hf_, and are kept from logs and from the Hub", async () => {
      const { key } = await service.client.createKey({ name: "new", role: "read" });
      // llama.cpp's rule.
      expect(key).toMatch(/^hf_[A-Za-z0-9]{34,253}$/);
      const old = `ws_${"0a".repeat(24)}`;
      await service.client.createKey({ name: "old", role: "read" });
      await service.rows(sql`update keys set hash = ${sha256Hex(old)} where name = 'old'`);
      for (const [name, spellings] of [
        ["new", [key, key.slice(3), `hf_${key}`]],
        ["old", [old, `hf_${old}`]],
      ]) {
        for (const spelling of spellings) {
          expect(await service.clientWith(spelling).whoami()).toMatchObject({ name });
          expect(withoutKeys(`/v1/keys/${spelling}/expiry`)).toMatch(/^\/v1\/keys\/(hf_)?\[key\]\/expiry$/);
          expect(hubTokenFor({ key: "another" }, spelling)).toBeUndefined();
        }
      }
      const ofTheHub = `hf_ws${"Ab".repeat(16)}`;
      expect(hubTokenFor({ key }, ofTheHub)).toBe(ofTheHub);
    });
});
