import { readFileSync } from "node:fs";
import { join } from "node:path";
import { extract } from "tar";
import { expect, inject, onTestFinished, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { contentsOf, scratch } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { createDatabase, query } from "../support/servers.ts";

const { postgres } = inject("shared");

test("the keys, endpoints and files that release 0.1 stored get their records after the upgrade", async () => {
  const root = scratch();
  await extract({ file: "test/fixtures/stored/1.tar.gz", cwd: root });
  const data = join(root, "postgres");
  const read = (name) => readFileSync(join(data, name), "utf8");
  const [{ keys }, files] = [JSON.parse(read("expected.json")), JSON.parse(read("../files.json"))];
  const serving = async (DATABASE_URL) => {
    const server = await serve(["--data", data], { DATABASE_URL });
    onTestFinished(() => server.stop());
    return { ...server, cli: cliWith({ WARMSTART_URL: server.url, WARMSTART_KEY: read("operator.key").trim() }) };
  };

  const old = await createDatabase(postgres);
  await query(old, read("database.sql").replace(/^(\\|SET \w+_timeout ).*$/gm, ""));
  const upgraded = await serving(old);
  const isBusy = "select from jobs where kind in ('record', 'rollout')";
  await until("the jobs have recorded it all", async () => (await query(old, isBusy)).length === 0);
  await upgraded.stop();

  const DATABASE_URL = await createDatabase(postgres);
  expect(await cliWith({ DATABASE_URL }).json(["recover", "--data", data])).toMatchObject({ ok: true, rollouts: [] });
  for (const listing of [
    "select id, name, hash, grants, revoked_at is null as works from keys order by id",
    "select id, name, size from volumes where deleted_at is null order by id",
    "select id, endpoint_id, state, models from releases order by id",
    "select volume_id, path, etag from volume_files order by 1, 2",
  ])
    expect(await query(DATABASE_URL, listing)).toEqual(await query(old, listing));
  const { cli } = await serving(DATABASE_URL);
  const dir = scratch();
  await cli.json(["pull", dir, "--key", keys.worker.key]);
  expect(await contentsOf(dir)).toEqual(files.second);
  expect(await cli.json(["check", "--deep"])).toMatchObject({ ok: true });
});
