import { chmodSync } from "node:fs";
import { CreateMultipartUploadCommand, PutObjectCommand } from "@aws-sdk/client-s3";
import { expect, test } from "vitest";
import { CrashRun } from "../soak/crashes.ts";
import { DRILLS } from "../soak/drills.ts";
import { VICTIMS } from "../soak/kills.ts";
import { Register } from "../soak/ledger.ts";
import { summaryOf } from "../soak/report.ts";
import { scratch } from "../support/files.ts";
import { query, s3Client } from "../support/servers.ts";

function soak(settings) {
  const folder = scratch();
  // Postgres may run as another user.
  chmodSync(folder, 0o755);
  return new CrashRun({ seed: 1, waitS: 6, folder, ...settings }).run();
}

test("with every process killed once and every drill run under mixed traffic, nothing acknowledged is lost, wrong or leaked", {
  timeout: 900_000,
}, async () => {
  const run = await soak({ operations: 800, kills: VICTIMS.length, drills: DRILLS.length, actors: 6 });
  expect(run.violations, summaryOf(run)).toEqual([]);
  expect(run.killed.toSorted()).toEqual(VICTIMS.toSorted());
  expect(run.drilled.toSorted()).toEqual(DRILLS.toSorted());
  for (const [what, count] of Object.entries(run.seen)) expect(count, what).toBeGreaterThan(0);
  expect(run.seen.piecesServed, "the pulls read pieces too").toBeGreaterThan(run.seen.piecesByUrl);
  expect(run.traffic.acknowledged).toBeGreaterThanOrEqual(800);
  for (const [what, count] of Object.entries(run.listener.counts)) expect(count, what).toBeGreaterThan(0);
  expect(run.deltaPulls).toBeGreaterThan(0);
  expect(run.evicted.size).toBeGreaterThan(0);
  expect(Math.min(...Object.values(run.compactReads))).toBeGreaterThan(0);
});

test("the soak notices a lost write, a wrong byte, a leaked object and an open upload", {
  timeout: 300_000,
}, async () => {
  async function meddle({ databaseUrl, buckets: [{ url, name: Bucket }] }) {
    const s3 = s3Client(url);
    await query(databaseUrl, "delete from volume_files");
    await query(databaseUrl, "delete from tags where name = 'main'");
    const [{ id, size }] = await query(
      databaseUrl,
      "select c.id, c.size::int from version_files join copies c using (blob_id) where role = 'home' and path = 'weights.bin' limit 1",
    );
    await s3.send(new PutObjectCommand({ Bucket, Key: `blobs/${id}`, Body: Buffer.alloc(size) }));
    await s3.send(new PutObjectCommand({ Bucket, Key: "blobs/stray", Body: "stray" }));
    await s3.send(new PutObjectCommand({ Bucket, Key: "standby/outdated", Body: "stray" }));
    await s3.send(new CreateMultipartUploadCommand({ Bucket, Key: "blobs/unfinished" }));
  }
  const { violations } = await soak({ operations: 60, kills: 0, drills: 0, actors: 2, meddle });
  for (const wanted of [
    /vol:\/\/\S+ gave nothing, and not/,
    /:main gave nothing, and not [0-9a-f]{40}/,
    /gave wrong bytes/,
    /has a leaked object, blobs\/stray/,
    /has a leaked object, standby\/outdated/,
    /multipart upload is still open/,
    /^check --deep: /,
  ])
    expect(violations).toContainEqual(expect.stringMatching(wanted));
});

test("the ledger allows a write in doubt either way, until a read has seen it or another has replaced it", () => {
  const path = new Register("the path", "a");
  path.write("b").acknowledge();
  path.write("c");
  expect(() => path.readValue()("a")).toThrow("the path gave a, and not b or c.");
  path.readValue()("b");
  const slow = path.readValue();
  path.readValue()("c");
  slow("b");
  expect(() => path.readValue()("b")).toThrow();
  path.write("d");
  path.write("e").acknowledge();
  path.write("f").refuse();
  expect(path.possible()).toEqual(["e"]);
});

test("the ledger lets a degraded answer lack a switch that was only seen, and never a rollback", () => {
  const live = new Register("the release", "good");
  live.write("bad");
  live.readValue()("bad");
  live.readValue()("good", true);
  expect(() => live.readValue()("good")).toThrow();
  live.write("good").acknowledge();
  expect(() => live.readValue()("bad", true)).toThrow("the release gave bad, and not good.");
});
