import { expect, test } from "vitest";
import { flushTally } from "../../server/core/reporting/flush.ts";
import { useService } from "../support/service.ts";
import { statementsDuring } from "../support/statements.ts";

const DAY_MS = 86_400_000;
const service = useService({ jobs: false, direct: true, directories: true, regions: [] });

test("key create says when a key ends, and that it ends with its maker", async () => {
  const maker = await service.client.createKey({ name: "ci", role: "write", expiresInMs: 30 * DAY_MS });
  const create = ["key", "create", "fleet", "--role", "read"];
  const { stdout, stderr } = await service.cli.run([...create, "--key", maker.key]);
  expect(stdout).toMatch(/^hf_ws\w+\n$/);
  expect(stderr).toMatch(new RegExp(`It expires ${maker.expiresAt.slice(0, 10)} .*when the key that made it does`));
  expect((await service.cli.json([...create, "--key", maker.key])).expiresAt).toBe(maker.expiresAt);
  expect((await service.cli.run(create)).stderr).toContain("It never expires.");
});

test("doctor and the list of what is stuck name the keys in use that end within a week, and no others", async () => {
  const { client } = service;
  await client.createAccount("team");
  const used = async (name, request) => {
    const key = await client.createKey({ name, role: "read", ...request });
    await service.clientWith(key.key).whoami();
    return key;
  };
  const soon = await used("soon", { expiresInMs: 6 * DAY_MS });
  const foreign = await used("foreign", { expiresInMs: 3 * DAY_MS, account: "team" });
  const shortened = await client.expireKey((await used("shortened")).id, DAY_MS);
  await used("later", { expiresInMs: 8 * DAY_MS });
  await client.revokeKey((await used("revoked", { expiresInMs: DAY_MS })).id);
  await client.createKey({ name: "unused", role: "read", expiresInMs: DAY_MS });

  const naming = ({ id, expiresAt }) => expect.stringMatching(new RegExp(`${id}.*${expiresAt}`));
  const stuckFor = async (asker) => (await asker.stuck()).items.map(({ message }) => message);
  expect(await stuckFor(client)).toEqual([shortened, soon].map(naming));
  expect(await stuckFor(service.clientWith(foreign.key))).toEqual([naming(foreign)]);
  expect((await service.cli.run(["status"])).stdout).toContain(`"soon" (${soon.id}) is in use`);
  const { ok, checks } = await client.doctor();
  const warnings = checks.filter(({ check }) => check === "keys").map(({ detail }) => detail);
  expect([ok, warnings]).toEqual([true, [shortened, foreign, soon].map(naming)]);

  await flushTally(service.ctx);
  const statements = await statementsDuring(service.ctx, () => service.clientWith(soon.key).whoami());
  expect(statements.filter((text) => !text.includes('from "keys"'))).toEqual([]);
  expect(service.ctx.memory.tally.isEmpty).toBe(true);
});
