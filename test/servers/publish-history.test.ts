import { expect, inject, onTestFinished, test } from "vitest";
import { backUp, restore } from "../support/backups.ts";
import { cliWith } from "../support/cli.ts";
import { folderWith } from "../support/files.ts";
import { createDatabase } from "../support/servers.ts";
import { startService } from "../support/service.ts";

const { postgres } = inject("shared");

async function running(options) {
  const service = await startService(options);
  onTestFinished(service.stop);
  return service;
}

test("each publish of the same files keeps its labels, with who and when, also after a recovery", async () => {
  const service = await running({ direct: true });
  const { client, cli } = service;
  const source = folderWith({ a: "the same" });
  const ci = await client.createKey({ name: "ci", role: "write" });
  await client.publish(source, "m", { labels: { commit: "first", team: "a" } });
  const backup = await backUp(service.environment.DATABASE_URL);
  await service.clientWith(ci.key).publish(source, "m:again", { labels: { commit: "second" } });

  const shown = await cli.json(["model", "show", "m"]);
  const at = expect.stringMatching(/^\d{4}-.*Z$/);
  expect(shown.labels).toEqual({ commit: "second", team: "a" });
  expect(shown.publishes).toEqual([
    { at, key: { id: "operator", name: "operator" }, tag: "main", labels: { commit: "first", team: "a" } },
    { at, key: { id: ci.accessKeyId, name: "ci" }, tag: "again", labels: { commit: "second" } },
  ]);
  expect((await cli.run(["model", "show", "m"])).stdout).toMatch(
    /operator +main .*commit=first.*\n.* ci +again +commit=second/,
  );

  await service.stop();
  for (const DATABASE_URL of [await createDatabase(postgres), await restore(backup, postgres)]) {
    const installation = { ...service.installation, environment: { ...service.environment, DATABASE_URL } };
    await cliWith(installation.environment).json(["recover", "--config", service.config]);
    const after = await running({ installation });
    expect((await after.client.showVersion("m")).publishes).toEqual(shown.publishes);
    await after.stop();
  }
});
