import { expect, test } from "vitest";
import { MIB, seeded } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { ownService } from "../support/service.ts";

async function setUp(files) {
  const hub = await startHub(files);
  const service = await ownService({ regions: [], policy: { hub_url: hub.url, allow_private_buckets: true } });
  return { hub, service, resolves: () => hub.requests.filter(({ url }) => url.includes("/resolve/")).length };
}

test("an import resolves a file once, through failed parts and steps, and again only when its URL has expired", async () => {
  const { hub, service, resolves } = await setUp({ "w.bin": seeded("once", 80 * MIB) });
  // Four failures of one part end a step.
  let failures = 0;
  hub.cdn.rule = ({ first }) => first === 0 && failures++ < 5 && { status: 503 };
  await service.client.publish("hf://acme/repo", "once");
  expect([resolves(), failures]).toEqual([1, 6]);

  hub.files = { "w.bin": seeded("twice", 40 * MIB) };
  hub.requests.length = 0;
  hub.cdn.rule = ({ first }) => first > 0 && resolves() === 1 && { status: 403 };
  await service.client.publish("hf://acme/repo", "twice");
  expect(resolves()).toBe(2);
});

test("an import asks nothing while the RateLimit header says that no request is left, and then goes on", async () => {
  const { hub, service } = await setUp({ a: "a", b: "a", c: "a" });
  const asked = { api: [], resolvers: [] };
  // The listing has more pages than a window has requests. The file's first resolve finds its window used up.
  hub.rule = (url) => {
    const kind = url.startsWith("/api/") ? "api" : "resolvers";
    const isRefused = asked[kind].push(Date.now()) === 1 && kind === "resolvers";
    return { status: isRefused && 429, headers: { ratelimit: `"${kind}";r=0;t=1` } };
  };
  expect((await service.client.publish("hf://acme/repo", "patient")).files).toBe(3);
  expect([asked.api.length, asked.resolvers.length]).toEqual([3, 2]);
  for (const times of Object.values(asked))
    for (const [index, time] of times.slice(1).entries()) expect(time - times[index]).toBeGreaterThanOrEqual(1000);
  expect(service.logs.filter(({ message }) => message.includes("job failed"))).toEqual([]);
});
