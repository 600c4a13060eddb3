import { chmodSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { folderWith } from "../support/files.ts";
import { afterLoss, original } from "../support/losses.ts";

test("a recovery brings back executables, empty folders, and models whose names differ only in case", async () => {
  const before = await original();
  const source = folderWith({ stub: "program", "config.pbtxt": "name" });
  chmodSync(join(source, "stub"), 0o755);
  mkdirSync(join(source, "1"));
  await before.client.publish(source, "Twin");
  await before.rows(sql`insert into models (account_id, name, home_id) select account_id, 'twin', home_id from models`);
  await before.client.publish(folderWith({ a: "another" }), "twin");
  const filesIn = ({ client }) => Promise.all(["Twin", "twin"].map((name) => client.listFiles(name)));
  const expected = await filesIn(before);
  expect(expected[0].map(({ kind }) => kind)).toEqual(["folder", "file", "executable"]);

  const loss = await afterLoss(before);
  expect(await loss.recover()).toMatchObject({ ok: true, versions: 2, findings: [] });
  expect(await filesIn(await loss.start())).toEqual(expected);
});
