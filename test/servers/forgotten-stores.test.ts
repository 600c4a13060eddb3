import { writeFileSync } from "node:fs";
import { stringify } from "smol-toml";
import { expect, test } from "vitest";
import { backUp } from "../support/backups.ts";
import { DAMAGE, damage, skipTheWait } from "../support/copies.ts";
import { contentsOf, folderWith, scratch } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { afterLoss, original, running } from "../support/losses.ts";

const HINT = "warmstart store forget us-1";

async function restartedWithout(service, store) {
  await service.stop();
  const { [store]: _, ...stores } = service.tables.stores;
  writeFileSync(service.config, stringify({ ...service.tables, stores }));
  return running({ installation: service.installation });
}

/** Everything that an operator looks at or does is as if the store had never been. */
async function expectQuiet(service, name) {
  const { client } = service;
  const source = folderWith({ a: service.environment.DATABASE_URL });
  await client.wait((await client.publish(source, name)).rollouts[0]);
  await client.deploy(name, {});
  expect((await client.status(name)).regions).toMatchObject([{ region: "eu-1", live: { warm: true } }]);
  const dir = scratch();
  await client.pull(dir, { endpoint: name, region: "eu-1" });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  await skipTheWait(service);
  await client.collect();
  expect((await client.check()).findings).toEqual([]);
  expect((await client.stuck()).items).toEqual([]);
  expect(JSON.stringify([await client.doctor({ stores: ["eu-1"] }), await client.listVolumes()])).not.toContain("us-1");
  const metrics = await fetch(`${service.url}/metrics`, { headers: { authorization: `Bearer ${OPERATOR_KEY}` } });
  expect(await metrics.text()).not.toMatch(/us-1|jobs_stuck\S+ [1-9]/);
  expect(await service.rows("select key from jobs where store = 'us-1'")).toEqual([]);
}

test("a store that has left the configuration is named until it is forgotten, and stays forgotten after a recovery", async () => {
  const first = await original();
  const { name } = await first.deployed({ a: "bytes" }, { regions: ["eu-1", "us-1"] });
  await first.client.createVolume({ name: "scratch", kind: "network", region: "us-1", size: 1e9 });
  await first.client.copy(folderWith({ b: "to be deleted" }), "vol://scratch", { recursive: true });
  await first.client.deleteVolume("scratch");
  const backup = await backUp(first.environment.DATABASE_URL);

  const service = await restartedWithout(first, "us-1");
  const { client, cli } = service;
  await skipTheWait(service);
  const [rollout] = (await client.publish(folderWith({ a: "held up" }), name)).rollouts;
  expect((await cli.run(["status"])).stdout).toContain(HINT);
  await expect(client.collect()).rejects.toThrow(HINT);
  await expect(client.wait(rollout)).rejects.toThrow(HINT);
  for (const report of [client.check(), client.doctor({ stores: ["eu-1"] })])
    expect(JSON.stringify(await report)).toContain(HINT);

  expect(await cli.json(["store", "forget", "us-1"])).toEqual({
    store: "us-1",
    volumes: [{ account: "default", name: "us-1-standard", endpoints: [name] }],
    copies: 2,
    bytes: 18,
  });
  expect(await client.forgetStore("us-1")).toMatchObject({ volumes: [], copies: 0 });
  await client.wait(rollout);
  await expectQuiet(service, name);

  for (const dump of [backup, undefined]) {
    const lost = await afterLoss(service, dump);
    expect((await lost.recover("--delete-strays")).findings).toEqual([]);
    const recovered = await lost.start();
    await expectQuiet(recovered, name);
    await recovered.stop();
  }
});

test("a store is not forgotten while it is configured, or holds a last copy", async () => {
  const first = await original();
  await first.client.createVolume({ name: "near", kind: "network", region: "us-1", size: 1e9 });
  await first.client.copy(folderWith({ "run 1": "output" }), "vol://near", { recursive: true });
  await first.client.publish(folderWith({ a: "homed" }), "homed", { volume: "near" });
  const { name, source } = await first.deployed({ a: "replicated" }, { regions: ["us-1"] });
  await expect(first.client.forgetStore("us-1")).rejects.toThrow("still in the configuration");
  await expect(first.client.forgetStore("mars")).rejects.toMatchObject({ code: "not_found" });

  const service = await restartedWithout(first, "us-1");
  const { client } = service;
  await damage(service, name, "global", DAMAGE.deleted);
  await client.check();
  const refusal = await service.cli.fails(["store", "forget", "us-1"]);
  for (const what of ["homed@", `${name}@`, "vol://near/run 1"]) expect(refusal).toContain(what);
  expect((await client.showVolume("near")).endpoints).toEqual([name]);

  await client.deleteModel("homed");
  await client.remove("vol://near/run 1");
  await client.publish(source, name);
  await client.forgetStore("us-1");
  await service.settle();
});
