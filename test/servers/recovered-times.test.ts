import { expect, test } from "vitest";
import { backUp } from "../support/backups.ts";
import { folderWith } from "../support/files.ts";
import { afterLoss, original } from "../support/losses.ts";
import { s3Access } from "../support/s3.ts";

test("after a recovery, a sync replaces what it got from a version that the backup never saw", async () => {
  const service = await original();
  const { name, version } = await service.deployed({ w: "good" });
  const keys = [await s3Access(service), await s3Access(service, { role: "worker", endpoint: name })];
  const backup = await backUp(service.environment.DATABASE_URL);
  await service.client.wait((await service.client.publish(folderWith({ w: "evil" }), name)).rollouts[0]);
  const lastBadSync = Date.now();
  await service.client.rollback(name);
  await service.client.tag(`${name}@${version}`, "main");

  const lost = await afterLoss(service, backup);
  await lost.recover();
  await lost.start();
  for (const { s3 } of keys) {
    const { LastModified, Body } = await s3.getObject({ Bucket: "models", Key: `${name}/main/w` });
    expect([await Body.transformToString(), +LastModified > lastBadSync]).toEqual(["good", true]);
  }
});
