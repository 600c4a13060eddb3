// The jobs and uploads that an earlier release left behind have this release's kinds after the upgrade.

import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { expect, inject, test } from "vitest";
import { newJob } from "../../server/core/jobs/queue.ts";
import { createDatabase, query } from "../support/servers.ts";

const MIGRATIONS = readdirSync("migrations")
  .filter((name) => name.endsWith(".sql"))
  .sort()
  .map((name) => readFileSync(`migrations/${name}`, "utf8"));

const [accountId, blobId, volumeId, copyId, checkId, endpointId] = Array.from({ length: 6 }, () => randomUUID());

/** Each job's former key, its subject, its priority, and its task now. */
const QUEUED = [
  [`fill:${blobId}:${volumeId}`, { blobId, volumeId, onlyIfPinned: true }, 2, "fill"],
  [`bring:${blobId}:${volumeId}`, { blobId, volumeId }, 2, "transfer"],
  [`restore:${blobId}:${volumeId}`, { blobId, volumeId }, 2, "restore"],
  [`verify:${copyId}`, { copyId }, 1, "verify"],
  [`recheck:3:${copyId}`, { copyId, chunk: 3 }, 1, "recheck"],
  [`sum:${blobId}`, { blobId }, 2, "sum"],
  ["scrub:eu-1", { store: "eu-1" }, 4, "scrub"],
  [`stocktake:${checkId}:eu-1`, { checkId, store: "eu-1" }, 3, "reconcile"],
  [`rollout:${endpointId}`, { endpointId }, 0, "rollout"],
];

/** A database that has had so many migrations, then the jobs and `before`, and then the other migrations. */
async function upgradedFrom(applied, before = "") {
  const url = await createDatabase(inject("shared").postgres);
  const values = QUEUED.map(
    ([key, subject, priority]) =>
      `('${key}', '${key.split(":")[0]}', '${JSON.stringify(subject)}', '${accountId}', ${priority})`,
  );
  const queued = `
    insert into accounts (id, name) values ('${accountId}', 'default');
    insert into jobs (key, kind, subject, account_id, priority) values ${values.join(", ")}; ${before}`;
  for (const statements of [...MIGRATIONS.slice(0, applied), queued, ...MIGRATIONS.slice(applied)])
    await query(url, statements);
  return url;
}

test("each job of release 0.1 becomes the job that this release would queue", async () => {
  const url = await upgradedFrom(2);
  const found = await query(url, "select key, kind, task, subject, priority from jobs where kind <> 'record'");
  expect(found).toHaveLength(QUEUED.length);
  for (const [, about, , task] of QUEUED) {
    const { key, kind, subject, priority } = newJob(task, about, { accountId });
    expect(found).toContainEqual({ key, kind, task, subject, priority });
  }
});

test("an endpoint from before the compact form has it on, and gets the job that asks for its forms", async () => {
  const id = randomUUID();
  const url = await upgradedFrom(
    2,
    `insert into endpoints (id, account_id, name, mounts, lazy, pin, allow) values ('${id}', '${accountId}', 'e', '[]', false, '[]', '[]')`,
  );
  const { key, kind, subject, priority } = newJob("rollout", { endpointId: id }, { accountId });
  expect(await query(url, `select compact, kind, subject, priority from endpoints, jobs where key = '${key}'`)).toEqual(
    [{ compact: true, kind, subject, priority }],
  );
});

test("a job goes on waiting for one that is renamed", async () => {
  const url = await upgradedFrom(4, `update jobs set waits_for = '${QUEUED[0][0]}' where kind = 'rollout'`);
  expect(await query(url, "select task, waits_for from jobs where waits_for is not null")).toEqual([
    { task: "rollout", waits_for: newJob("fill", { blobId, volumeId }, { accountId }).key },
  ]);
});

test("each upload of release 0.1 gets the kind that its columns show", async () => {
  const [target, source] = [`'{"model": "m", "tag": "latest", "labels": {}}'`, `'${volumeId}'`];
  /** The kind that each is to get, and the columns that it has beside those of every upload. */
  const begun = [
    ["publish", { target }],
    ["snapshot", { target, source_id: source }],
    ["import", { target, hub: `'{"repo": "a/b", "revision": "main", "isInspected": false}'` }],
    // An import that has ended.
    ["publish", { target, result: `'{"state": "published", "bytesImported": 1}'` }],
    ["write", { terms: `'[{"path": "a"}]'` }],
    ["write", { result: `'{"state": "written", "unchanged": []}'` }],
    ["copy", { terms: `'[{"path": "a"}]'`, source_id: source }],
    ["stream", { streamed: `'{"path": "a", "contentType": "text/plain"}'` }],
  ].map(([kind, columns]) => ({ id: randomUUID(), kind, columns }));
  const inserts = begun.map(
    ({ id, columns }) => `insert into publishes (id, account_id, home_id, ${Object.keys(columns)})
      values ('${id}', '${accountId}', '${volumeId}', ${Object.values(columns)});`,
  );
  const volume = `insert into volumes (id, account_id, name, kind)
    values ('${volumeId}', '${accountId}', 'global', 'global');`;
  const found = await query(await upgradedFrom(2, volume + inserts.join("")), "select id, kind from uploads");
  expect(found).toHaveLength(begun.length);
  for (const { id, kind } of begun) expect(found).toContainEqual({ id, kind });
});
