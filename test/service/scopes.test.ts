// The ways round a scope. test/servers/access crosses each route with a key that has its target in scope, and one that has not.

import { expect, test } from "vitest";
import { sha256Hex } from "../../protocol/checksums.ts";
import { folderWith, fresh } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService();
const other = () => folderWith({ weights: fresh("other") });

/** A model whose `prod` an endpoint follows, and a staging pipeline's key for it. */
async function pipeline(scope = {}, more = {}) {
  const model = fresh("llama");
  const source = other();
  const { version } = await service.client.publish(source, `${model}:prod`, { labels: { approved: "yes" } });
  await service.client.deploy(model, { models: [`${model}:prod`] });
  const { key } = await service.client.createKey({
    name: "staging",
    role: "write",
    scope: { models: [model], tags: ["staging", "pr-*"], endpoints: ["staging-*"], ...scope },
    ...more,
  });
  return { model, source, version, key, staging: service.clientWith(key) };
}

async function refused(call, reason) {
  await expect(call).rejects.toMatchObject({ code: "forbidden", message: expect.stringMatching(reason) });
}

test("a staging pipeline publishes, deploys and rolls back, and cannot move prod", async () => {
  const { model, version } = await pipeline();
  const { cli } = service;
  const flags = ["--role", "write", "--tags", "staging,pr-{1,2}", "--endpoints", "staging-*"];
  const { key, scope } = await cli.json(["key", "create", "ci", ...flags]);
  expect(scope).toEqual({ models: ["*"], tags: ["staging", "pr-{1,2}"], endpoints: ["staging-*"] });
  const asPipeline = { env: { WARMSTART_KEY: key } };
  const [staging, endpoint] = [service.clientWith(key), fresh("staging")];
  await cli.json(["publish", other(), `${model}:staging`], asPipeline);
  await cli.json(["deploy", endpoint, "--model", `${model}:staging`, "--regions", "eu-1", "--wait"], asPipeline);
  for (const rollout of (await staging.publish(other(), `${model}:staging`)).rollouts) await staging.wait(rollout);
  await staging.rollback(endpoint);
  await staging.tag(`${model}:prod`, "pr-1");
  await staging.deleteModel(`${model}:pr-1`);

  expect(await cli.fails(["model", "tag", `${model}:staging`, "prod"], asPipeline)).toMatch(
    /may not change llama-\d+:prod.*Its scope is models \*; tags staging/s,
  );
  for (const source of [other(), "hf://acme/repo"]) await refused(staging.publish(source, `${model}:prod`), /:prod/);
  await refused(staging.publish(other(), model), /:main/);
  await refused(staging.deleteModel(`${model}:prod`), /:prod/);
  await refused(staging.deploy(model, { models: [`${model}:staging`] }), /endpoint/);
  await refused(staging.deploy(endpoint, { volumeSize: 99e9 }), /size of a volume/);
  expect((await service.client.showVersion(`${model}:prod`)).version).toBe(version);
});

test.each([
  [{ models: ["a/*"] }, { models: ["a/*"], tags: ["*"], endpoints: [] }],
  [{ endpoints: ["e"] }, { models: [], tags: [], endpoints: ["e"] }],
  [{ tags: [] }, { models: ["*"], tags: [], endpoints: [] }],
  [{}, { models: [], tags: [], endpoints: [] }],
])("the scope %j allows no endpoint or model that it does not imply", async (scope, whole) => {
  const made = await service.client.createKey({ name: "k", role: "write", scope });
  expect(made.scope).toEqual(whole);
  await refused(service.clientWith(made.key).publish(other(), "b:x"), /b:x/);
});

test("a tag stays put while an endpoint outside the scope follows it, even from the middle of a publish", async () => {
  const { model, key, staging, version } = await pipeline();
  await service.client.tag(`${model}:prod`, "staging");
  await staging.publish(folderWith({ weights: "held" }), `${model}:pr-1`);
  const [{ path, size, digest }] = await staging.listFiles(`${model}:pr-1`);
  const { id } = (await service.call("POST", "/publishes", { model, tag: "staging" }, key)).body;
  const files = [{ path, size, digest, chunks: Buffer.from(sha256Hex("held"), "hex").toString("base64") }];
  expect((await service.call("POST", `/publishes/${id}/files`, { files }, key)).body).toEqual({ missing: [] });
  await service.client.deploy("canary", { models: [`${model}:staging`] });

  const reason = /because the endpoint "canary" follows it/;
  expect((await service.call("POST", `/publishes/${id}/commit`, {}, key)).body.detail).toMatch(reason);
  await refused(staging.tag(`${model}:pr-1`, "staging"), reason);
  await refused(staging.publish(other(), `${model}:staging`), reason);
  expect((await service.client.status("canary")).live.models).toMatchObject([{ version }]);
});

test("a key with only some tags deletes and restores no version, and sets no retention rule", async () => {
  const { model, staging } = await pipeline();
  const source = other();
  const { version } = await service.client.publish(source, `${model}:v1`);
  for (const ref of [model, `${model}@${version}`]) await refused(staging.deleteModel(ref), /all of that model's tags/);
  for (const rule of [{ keep: 1, tags: ["*"] }, null]) await refused(staging.retain(model, rule), /retention rule/);
  await service.client.deleteModel(`${model}@${version}`);
  for (const ref of [model, `${model}:v1`]) await refused(staging.restoreModel(ref), /restore versions/);
  await refused(staging.publish(source, `${model}:staging`), /would restore the deleted version of .*:v1/);
  expect((await service.client.restoreModel(model)).tags).toEqual(["v1"]);
});

test("a key's own tags cannot push another's out of a retention rule", async () => {
  const { model, staging } = await pipeline();
  await service.client.publish(other(), `${model}:v1`);
  await service.client.retain(model, { keep: 2, tags: ["v*", "pr-*"] });
  await staging.publish(other(), `${model}:pr-1`);
  await refused(staging.publish(other(), `${model}:pr-2`), /would then delete .*:v1/);
  await refused(staging.tag(`${model}:pr-1`, "pr-2"), /would then delete .*:v1/);
  expect((await service.client.showVersion(`${model}:v1`)).tags).toEqual(["v1"]);
});

test("publishing prod's own files does not relabel its version", async () => {
  const { model, staging, source } = await pipeline();
  await staging.publish(source, `${model}:staging`, { labels: { approved: "no" } });
  expect(await staging.showVersion(`${model}:prod`)).toMatchObject({
    tags: ["prod", "staging"],
    labels: { approved: "yes" },
  });
  const own = other();
  for (const run of ["1", "2"]) await staging.publish(own, `${model}:pr-1`, { labels: { run } });
  expect((await staging.showVersion(`${model}:pr-1`)).labels).toEqual({ run: "2" });
});

test("a scoped key hands a worker only the endpoints and places that it has itself", async () => {
  const { model, staging } = await pipeline({}, { write: ["vol://global/staging"] });
  const endpoint = fresh("staging");
  await staging.deploy(endpoint, { models: [`${model}:prod`] });
  const worker = (more) => staging.createKey({ name: "gpu", role: "worker", endpoint, ...more });
  await worker({ read: ["vol://global"], write: ["vol://global/staging/out"] });
  await refused(worker({ endpoint: model }), /endpoint/);
  for (const place of ["vol://global", "vol://global/staging-2"])
    await refused(worker({ write: [place] }), /not granted/);
  await refused(staging.createKey({ name: "wider", role: "write", scope: { tags: ["staging"] } }), /operator/);
});
