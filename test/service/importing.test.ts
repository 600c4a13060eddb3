import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { sum } from "../../protocol/quantities.ts";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { until } from "../support/processes.ts";
import { ownService } from "../support/service.ts";
import { eventsOf } from "../support/webhooks.ts";

const FILES = {
  "w.bin": seeded("hub", 20 * MIB),
  "config.json": "{}",
  "sub/a b#é.txt": "odd",
  empty: "",
  "twin.json": "{}",
  "other.onnx": seeded("onnx", MIB),
};

async function setUp(options) {
  const hub = await startHub({ ...FILES }, options);
  const service = await ownService({ policy: { hub_url: hub.url, allow_private_buckets: true } });
  return { hub, service, fromCdn: () => sum(hub.cdn.requests, ({ down }) => down) };
}

test("an import pins the commit, honours globs, and moves no bytes when it is repeated", async () => {
  const { hub, service, fromCdn } = await setUp();
  const args = ["publish", "hf://acme/repo", "imported", "--exclude", "*.onnx"];
  const first = await service.cli.json(args);
  expect([first.files, first.bytesImported, fromCdn()]).toEqual([5, 20 * MIB + 5, 20 * MIB]);
  expect((await service.client.showVersion("imported")).labels).toEqual({
    "hf.repo": "acme/repo",
    "hf.commit": hub.commit,
  });
  expect(await service.client.publish(folderWith(FILES), "local", { exclude: ["*.onnx"] })).toMatchObject({
    version: first.version,
    bytesUploaded: 0,
  });
  hub.requests.length = 0;
  expect(await service.cli.json(args)).toMatchObject({ version: first.version, bytesImported: 0 });
  expect(hub.requests.filter(({ url }) => !url.startsWith("/api/"))).toEqual([]);
  const told = (await eventsOf(service.client)).filter(({ data }) => data.model === "imported");
  expect(told.map(({ type }) => type)).toEqual(["version.published", "tag.moved"]);
  expect((await service.client.publish("hf://acme/repo@main", "imported")).bytesImported).toBe(MIB);
  for (const [source, flags, text] of [
    ["hf://acme/nope", [], "not there"],
    ["hf://acme/repo@v9", [], 'no revision "v9"'],
    ["hf://acme/repo", ["--include", "*.gguf"], "no file that matches"],
    ["hf://a/b/c", [], "hf://ORG/REPO"],
  ]) {
    expect(await service.cli.fails(["publish", source, "failed", ...flags])).toContain(text);
  }
});

test("a gated repo takes a token, which goes only to the Hub and is not kept", async () => {
  const token = "hf_secret_token";
  const { hub, service } = await setUp({ token });
  expect(await service.cli.fails(["publish", "hf://acme/repo", "gated"])).toMatch(/gated.*HF_TOKEN/s);
  await service.cli.json(["publish", "hf://acme/repo", "gated"], { env: { HF_TOKEN: token } });
  await service.cli.fails(["publish", "hf://acme/repo@v9", "gated"], { env: { HF_TOKEN: token } });
  expect(hub.cdn.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
  expect(await service.rows(sql`select from uploads where hub is not null`)).toEqual([]);
  expect(JSON.stringify([service.logs, await service.rows(sql`select * from jobs`)])).not.toContain(token);
});

test("a file that does not have the Hub's hash makes no version", async () => {
  const { hub, service } = await setUp();
  hub.cdn.rule = ({ url }) => url.includes("onnx") && { flipAt: 7 };
  await expect(service.client.publish("hf://acme/repo", "bad")).rejects.toThrow(
    /"other.onnx".*SHA-256 that the Hub gives/,
  );
  expect(await service.client.listModels()).toEqual([]);
});

test("damaged weights on the Hub are refused, and a Warmstart key in HF_TOKEN does not go there", async () => {
  const { hub, service } = await setUp();
  hub.files = { "model.safetensors": "cut" };
  const env = { HF_TOKEN: (await service.client.createKey({ name: "k", role: "read" })).key };
  expect(await service.cli.fails(["publish", "hf://acme/repo", "cut"], { env })).toContain(
    "model.safetensors is damaged",
  );
  await service.cli.json(["publish", "hf://acme/repo", "cut", "--force"]);
  expect(hub.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
});

test("an import resumes after the Hub fails, and finishes although the publisher has left", async () => {
  const { hub, service, fromCdn } = await setUp();
  const leaving = new AbortController();
  hub.cdn.rule = ({ first }) => first === 16 * MIB && { status: 503 };
  const publishing = service.client
    .publish("hf://acme/repo", "resumed", { signal: leaving.signal })
    .catch((error) => error);
  await until(
    "a step has failed",
    async () => (await service.rows(sql`select from jobs where kind = 'download' and failures > 0`)).length,
  );
  leaving.abort();
  await publishing;
  hub.cdn.rule = () => undefined;
  await until("the version is there", () => service.client.showVersion("resumed"));
  expect(fromCdn()).toBe(21 * MIB);
});

test("a Hub at a private address needs the operator's leave", async () => {
  const hub = await startHub(FILES);
  const service = await ownService({ policy: { hub_url: hub.url } });
  expect(await service.cli.fails(["publish", "hf://acme/repo", "m"])).toContain("allow_private_buckets");
  expect(hub.requests).toEqual([]);
});
