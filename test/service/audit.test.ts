// test/servers/access checks that every route records its change, once, and that a refusal records nothing.
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { folderWith, fresh } from "../support/files.ts";
import { s3Access } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService({ policy: { audit_retention: "30d" } });
const other = () => folderWith({ weights: fresh("other") });

async function entries(filter) {
  const found = [];
  for await (const entry of service.client.audit(filter)) found.push(entry);
  return found.reverse();
}

test("the log tells who shipped a version, and what the service then did", async () => {
  const { name, version: first } = await service.deployed({ weights: "first" }, { regions: ["eu-1"] });
  await service.client.retain(name, { keep: 1 });
  const { key, id } = await service.client.createKey({ name: "shipper", role: "write" });
  const shipper = service.clientWith(key);
  const { version, rollouts } = await shipper.publish(other(), name);
  await shipper.wait(rollouts[0]);
  const draft = await shipper.publish(other(), `${name}:draft`);
  await shipper.publish(other(), `${name}:draft`);

  const [operator, by] = [
    { id: "operator", name: "operator" },
    { id, name: "shipper" },
  ];
  const log = await entries({ subject: name });
  expect(log.map((entry) => [entry.key, entry.action])).toEqual([
    ...["version.publish", "tag.move", "endpoint.deploy", "retention.set"].map((action) => [operator, action]),
    ...["version.publish", "tag.move"].map((action) => [by, action]),
    [undefined, "endpoint.switch"],
    ...["version.publish", "tag.move", "version.publish", "tag.move"].map((action) => [by, action]),
    [undefined, "retention.apply"],
  ]);
  const { release } = rollouts[0];
  expect(log[5]).toMatchObject({
    subject: `${name}:main`,
    details: { version, previous: first, rollouts: [`${name}/${release}`] },
  });
  expect(log[6].details).toMatchObject({ release, models: [`${name}@${version}`] });
  expect(log[11].details.versions).toEqual([draft.version]);

  expect(await service.cli.json(["audit", `${name}:main`, "--by", id, "--action", "tag", "--since", "1h"])).toEqual([
    log[5],
  ]);
  const { stdout, stderr } = await service.cli.run(["audit", name, "--limit", "2"]);
  expect(stdout).toMatch(/^TIME.*\n.* \(service\) +retention.apply .*\n.* shipper +tag.move .*\n$/);
  expect(stderr).toMatch(/There are older changes/);
});

test("what changes nothing is not recorded", async () => {
  const { name } = await service.deployed({ a: "1" });
  const before = await entries();
  await service.client.deploy(name, { models: [name] });
  await service.client.deploy(name, { lazy: true, dryRun: true });
  await service.client.tag(name, "main");
  await expect(service.client.deleteModel(name)).rejects.toMatchObject({ code: "in_use" });
  expect(await entries()).toEqual(before);
});

test("a change whose entry cannot be written does not happen", async () => {
  const { model } = await service.client.publish(other(), fresh("model"));
  await service.rows(sql`alter table audit_log add constraint refuses check (subject not like '%:unlogged')`);
  onTestFinished(() => service.rows(sql`alter table audit_log drop constraint refuses`));
  expect((await service.call("POST", `/models/${model}/tags`, { tag: "unlogged" })).status).toBe(500);
  expect((await service.client.showVersion(model)).tags).toEqual(["main"]);
});

test("writes are summed by key, volume and minute, and deletions and long links are named", async () => {
  const { s3, key, accessKeyId: by } = await s3Access(service);
  const writer = service.clientWith(key);
  const put = (n) => s3.putObject({ Bucket: "global", Key: `out/${n}`, Body: `${n}` });
  await put(0);
  await Promise.all(range(1, 5).map(put));
  const many = folderWith(Object.fromEntries(range(0, 30).map((n) => [`f${n}`, "same"])));
  for (const _ of range(0, 2)) await writer.copy(many, "vol://global/many", { recursive: true });
  const writes = await entries({ by });
  expect(writes.length).toBeLessThanOrEqual(2);
  expect(writes[0]).toMatchObject({ action: "files.write", subject: "vol://global/", details: { first: "out/0" } });
  expect(writes.reduce((files, { details }) => files + details.files, 0)).toBe(35);

  await writer.link("vol://global/out/1");
  const { expiresAt } = await writer.link("vol://global/out/2", { expiresInMs: 86_400_000 });
  await s3.deleteObject({ Bucket: "global", Key: "out/3" });
  await writer.remove("vol://global/many", { recursive: true });
  expect(await entries({ by, subject: "vol://global/out" })).toMatchObject([
    { action: "files.link", subject: "vol://global/out/2", details: { expiresAt } },
    { action: "files.delete", subject: "vol://global/out/3" },
  ]);
  const { details } = (await entries({ by })).at(-1);
  expect([details.files, details.paths.length, details.paths.at(-1)]).toEqual([30, 21, "and 10 more"]);
});

test("the log is read in pages, and collection forgets what is past its retention", async () => {
  await service.client.createAccount("aged");
  for (const name of ["old", "young", "new"]) await service.client.createKey({ name, role: "read", account: "aged" });
  const page = async (cursor) =>
    (await service.call("GET", `/audit?account=aged&limit=3${cursor ? `&cursor=${cursor}` : ""}`)).body;
  const first = await page();
  expect(first.items.map(({ subject }) => subject)).toEqual(["new", "young", "old"]);
  expect(await page(first.cursor)).toEqual({ items: [expect.objectContaining({ action: "account.create" })] });
  expect((await page("x")).code).toBe("invalid");

  for (const [subject, days] of [
    ["old", 31],
    ["young", 29],
  ])
    await service.rows(sql`update audit_log set at = at - ${days}::int * interval '1 day' where subject = ${subject}`);
  await service.client.collect();
  const subjects = async (more) =>
    (await entries({ account: "aged", action: "key", ...more })).map(({ subject }) => subject);
  expect(await subjects()).toEqual(["young", "new"]);
  expect(await subjects({ withinMs: 86_400_000 })).toEqual(["new"]);
});
