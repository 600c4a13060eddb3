import { expect, test } from "vitest";
import { backUp } from "../support/backups.ts";
import { folderWith } from "../support/files.ts";
import { afterLoss, original } from "../support/losses.ts";

test.each(["a backup", "nothing"])("a rename, and a new model under the old name, come back from %s", async (start) => {
  const service = await original();
  const { name, version } = await service.deployed({ w: "first" });
  const { live } = await service.client.status(name);
  const backup = start === "a backup" ? await backUp(service.environment.DATABASE_URL) : undefined;
  await service.client.renameModel(name, "renamed");
  const heir = await service.client.publish(folderWith({ w: "heir" }), name);

  const lost = await afterLoss(service, backup);
  await lost.recover();
  const { client } = await lost.start();
  const models = await client.listModels();
  expect(Object.fromEntries(models.map((model) => [model.name, [model.versions, model.tags.main]]))).toEqual({
    renamed: [1, version],
    [name]: [1, heir.version],
  });
  expect((await client.status(name)).live).toMatchObject({
    id: live.id,
    models: [{ model: "renamed", knownAs: name }],
  });
});
