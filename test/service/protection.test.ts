import { expect, test } from "vitest";
import { skipTheWait } from "../support/copies.ts";
import { folderWith, fresh } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService();

async function twoVersions(account) {
  const { key } = await service.client.createKey({ name: fresh("ci"), role: "write", account });
  const [writer, name] = [service.clientWith(key), fresh("model")];
  const versions = [];
  for (const a of ["one", "two"]) versions.push((await writer.publish(folderWith({ a }), name)).version);
  return { key, writer, name, versions };
}

test("a write key can protect a model, and then neither delete it nor lift that", async () => {
  const { key, writer, name, versions } = await twoVersions();
  await service.cli.json(["model", "protect", name, "--key", key]);
  expect((await service.cli.run(["model", "list"])).stdout).toMatch(new RegExp(`${name} .* protected`));
  for (const ref of [name, `${name}@${versions[0]}`])
    expect(await service.cli.fails(["model", "delete", ref, "--key", key])).toContain("is protected");
  await expect(writer.retain(name, { keep: 1 })).rejects.toMatchObject({ code: "forbidden" });
  await expect(writer.unprotect(name)).rejects.toMatchObject({ code: "forbidden" });
  await writer.tag(name, "prod");
  await writer.deleteModel(`${name}:prod`);
  expect(await writer.listVersions(name)).toHaveLength(2);
});

test("a rule that was set before deletes nothing while the model is protected", async () => {
  const { writer, name } = await twoVersions();
  await writer.retain(name, { keep: 2 });
  await writer.protect(name);
  await writer.publish(folderWith({ a: "three" }), name);
  await skipTheWait(service);
  await service.client.collect();
  expect(await writer.listVersions(name)).toHaveLength(3);
  await service.client.unprotect(name);
  await service.client.collect();
  expect(await writer.listVersions(name)).toHaveLength(2);
});

test("the operator lifts the protection in any account", async () => {
  await service.client.createAccount("team");
  const { writer, name, versions } = await twoVersions("team");
  await writer.protect(name);
  await service.cli.json(["model", "unprotect", name, "--account", "team"]);
  expect((await writer.deleteModel(name)).versions.sort()).toEqual(versions.sort());
});
