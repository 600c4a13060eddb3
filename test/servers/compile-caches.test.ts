import { expect, test } from "vitest";
import { backUp } from "../support/backups.ts";
import { cachingEndpoint } from "../support/compile-caches.ts";
import { seeded } from "../support/files.ts";
import { afterLoss, brokenIn, original } from "../support/losses.ts";

test("a recovery keeps the setting, and brings back no cache that was thrown out after the backup", async () => {
  const before = await original();
  const [kept, cleared, deleted] = [
    await cachingEndpoint(before),
    await cachingEndpoint(before),
    await cachingEndpoint(before),
  ];
  for (const worker of [kept, cleared, deleted]) await worker.save(seeded(worker.name, 100));
  const backup = await backUp(before.environment.DATABASE_URL);
  for (const compileCache of [false, true]) await before.client.deploy(cleared.name, { compileCache });
  await before.client.deleteEndpoint(deleted.name);
  const later = await cachingEndpoint(before);
  await later.save(seeded(later.name, 100));

  const lost = await afterLoss(before, backup);
  await lost.recover();
  const after = await lost.start();
  const counts = (await after.client.listEndpoints()).map(({ name, compileCaches }) => [name, compileCaches.count]);
  expect(Object.fromEntries(counts)).toEqual({ [kept.name]: 1, [cleared.name]: 0, [later.name]: 0 });
  expect(await brokenIn(after)).toEqual([]);
});
