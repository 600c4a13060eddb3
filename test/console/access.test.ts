import { expect, onTestFinished, test } from "vitest";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";
import { button, link, panel, shows, signIn, useBrowser } from "./browser.ts";

const service = useService({ direct: true });
const open = useBrowser();

test("a new account is told what to type, and the key lasts through a reload but not through signing out", async () => {
  await service.client.createAccount("newcomer");
  const { key } = await service.client.createKey({ name: "first", role: "write", account: "newcomer" });
  const page = await open(service.url, { key });
  await shows(panel(page, "Endpoints"), /No endpoints yet.*warmstart publish.*warmstart deploy/);
  await shows(panel(page, "Cold starts"), /No cold starts in the last 24h.*warmstart pull/);
  await link(page, "Models").click();
  await page.reload();
  await shows(page.getByRole("main"), /No models yet.*warmstart publish/);
  await shows(page.getByRole("banner"), "newcomer · first (write)");
  expect(page.url()).toBe(`${service.url}/console#/models`);

  await button(page, "Sign out").click();
  await page.reload();
  await button(page, "Sign in").waitFor();
  const { cookies, origins } = await page.context().storageState();
  expect([cookies, origins, await page.evaluate(() => sessionStorage.length)]).toEqual([[], [], 0]);
});

test("a key that is wrong, expired, revoked or a worker's is refused in words that say which", async () => {
  const { client } = service;
  const { name } = await service.deployed({ weights: "one" });
  const expired = await client.createKey({ name: "old", role: "read", expiresInMs: 1 });
  const revoked = await client.createKey({ name: "leaked", role: "read" });
  const worker = await client.createKey({ name: "gpu", role: "worker", endpoint: name });
  await client.revokeKey(revoked.id);
  await until(
    "the key expires",
    async () => (await service.call("GET", "/whoami", undefined, expired.key)).status === 401,
  );

  const page = await open(service.url, { mayFail: true, at: `#/endpoints/${name}` });
  for (const [key, words] of [
    ["ws_nonsense", "does not know this key"],
    ["ws_“pasted”", "That is not a key"],
    [expired.key, /"old".* expired at/],
    [revoked.key, /"leaked".* was revoked at/],
    [worker.key, '"gpu" is a worker key'],
  ]) {
    await signIn(page, key);
    await shows(page.getByRole("alert"), words);
  }
  await signIn(page, ` ${OPERATOR_KEY} `);
  await shows(page.getByRole("heading", { level: 1 }), name);
});

test("a key that is revoked while it is in use signs the tab out, and says why", async () => {
  const { key, id } = await service.client.createKey({ name: "shift", role: "read" });
  const page = await open(service.url, { key, mayFail: true });
  await service.client.revokeKey(id);
  await button(page, "Sign in").waitFor();
  await shows(page.getByRole("alert"), /"shift".* was revoked/);
});

test("each key sees only the actions that it may take", async () => {
  const { client } = service;
  const { name } = await service.deployed({ weights: "two" }, { regions: ["eu-1"] });
  await client.wait((await client.publish(folderWith({ weights: "three" }), name)).rollouts[0]);
  const actionsOf = async (request) => {
    const { key } = await client.createKey({ name: "who", ...request });
    const page = await open(service.url, { key, at: `#/endpoints/${name}` });
    const actions = page.getByRole("button", { name: /^(Change|Warm|Roll back|Register|Tag|Deploy|Upload)/ });
    await shows(panel(page, "Releases"), "previous");
    const onEndpoint = await actions.allInnerTexts();
    await link(page, "Volumes").click();
    await shows(panel(page, "Network volumes"), "eu-1");
    const onVolumes = await actions.allInnerTexts();
    await page.goto(`${service.url}/console#/models/${name}`);
    await shows(panel(page, "Files"), "weights");
    const elsewhere = [...(await actions.allInnerTexts()), ...(await link(page, "Keys").allInnerTexts())];
    await page.close();
    return [...new Set([...onEndpoint, ...onVolumes, ...elsewhere])];
  };
  const onEndpoint = ["Change", "Warm", "Roll back", "Roll back to"];
  expect(await actionsOf({ role: "read" })).toEqual([]);
  expect(await actionsOf({ role: "write", scope: { endpoints: ["other"] } })).toEqual(["Deploy", "Keys"]);
  expect(await actionsOf({ role: "write", scope: { endpoints: ["model-*"] } })).toEqual([
    ...onEndpoint,
    "Deploy",
    "Keys",
  ]);
  expect(await actionsOf({ role: "write" })).toEqual([...onEndpoint, "Register a bucket", "Deploy", "Tag", "Keys"]);
});

test("while the service is away a page keeps its figures and says that they are old, then recovers by itself", async () => {
  const { name } = await service.deployed({ weights: "four" }, { regions: ["eu-1"] });
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const page = await open(proxy.url, { key: OPERATOR_KEY, mayFail: true, at: `#/endpoints/${name}` });
  await shows(panel(page, "Regions"), "eu-1 Warm");

  proxy.rule = () => ({ reset: true });
  await shows(page.getByRole("alert"), /cannot be reached\. This page shows what it said at \d\d:\d\d/);
  await shows(panel(page, "Regions"), "eu-1 Warm");

  proxy.rule = () => ({ status: 502 });
  await link(page, "Models").click();
  await shows(page.getByRole("main").getByRole("alert"), "cannot be reached: its address answers 502");
  proxy.reset();
  await link(page.getByRole("main"), name).waitFor();
  expect(await page.getByRole("alert").count()).toBe(0);
});

test("the page cannot be framed, runs no script but its own, and is sent again only when it has changed", async () => {
  const response = await fetch(`${service.url}/console/`);
  expect(response.headers.get("content-security-policy")).toMatch(/^default-src 'none'.*frame-ancestors 'none'/);
  const again = await fetch(`${service.url}/console`, { headers: { "if-none-match": response.headers.get("etag") } });
  expect([response.status, again.status]).toEqual([200, 304]);
  // One wire schema that is imported as a value, and not as a type, would bring in all of zod.
  expect((await response.text()).length).toBeLessThan(150_000);

  const page = await open(service.url);
  const attempt = page.evaluate(() => {
    document.body.innerHTML = "<b>markup</b>";
  });
  // The refusal is logged as an error, which is what is wanted here.
  page.removeAllListeners("console");
  await expect(attempt).rejects.toThrow("TrustedHTML");
});
