import { createHash } from "node:crypto";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { digestOf, versionIdOf } from "../../protocol/checksums.ts";
import { cliWith } from "../support/cli.ts";
import { DAMAGE, damage } from "../support/copies.ts";
import { contentsOf, folderWith, fresh, IN_PARTS, MIB, scratch, seeded } from "../support/files.ts";
import { until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();
const publish = (model, content, options) => service.client.publish(folderWith({ a: content }), model, options);

/** Opens a publish of one small file through the API, and gets as far as its upload URL. */
async function begin(content) {
  const chunk = createHash("sha256").update(content).digest();
  const file = {
    path: "a",
    kind: "file",
    size: content.length,
    digest: digestOf(content.length, chunk),
    chunks: chunk.toString("base64"),
  };
  const model = fresh("model");
  const route = `/publishes/${(await service.call("POST", "/publishes", { model })).body.id}`;
  await service.call("POST", `${route}/files`, { files: [file] });
  const advance = async () => (await service.call("POST", `${route}/uploads`, { digests: [file.digest] })).body;
  const commit = async () => (await service.call("POST", `${route}/commit`, { version: versionIdOf([file]) })).body;
  const { url } = (await advance()).uploads[0].parts[0];
  return { model, file, advance, commit, put: (body) => fetch(url, { method: "PUT", body }) };
}

test("a version stays invisible until the service has itself found its bytes right", async () => {
  const { model, file, advance, commit, put } = await begin("honest bytes");
  expect(await commit()).toMatchObject({ state: "pending", missing: [file.digest] });
  await put("forged bytes");
  expect(await advance()).toEqual({ uploads: [] });
  await until("the check has thrown the copy out", async () => (await commit()).missing.length > 0);
  await expect(service.client.showVersion(model)).rejects.toMatchObject({ code: "not_found" });
});

test("an upload URL that is replayed cannot change a ready copy, and a repeated commit gives the same answer", async () => {
  const { model, advance, commit, put } = await begin("first bytes");
  await put("first bytes");
  await advance();
  const published = await until("it is published", async () =>
    [await commit()].find(({ state }) => state === "published"),
  );
  expect((await put("later bytes")).ok).toBe(false);
  expect(await commit()).toEqual(published);
  const { files } = await service.client.resolve({ model });
  expect(await (await fetch(files[0].sources[0].url)).text()).toBe("first bytes");
});

test.each(["TypeScript", "Python"])(
  "a publish in %s whose tag has moved meanwhile fails, and names the version that it keeps",
  async (language) => {
    const model = fresh("model");
    await publish(model, "base");
    let winner;
    const overtake = async () => {
      winner = await publish(model, "winner");
    };
    service.proxies.global.onUploads((_, count) => (count === 0 ? { before: overtake } : undefined));
    const loser = folderWith({ a: model.padEnd(IN_PARTS) });
    const { code, stdout } = await cliWith(service.cli.env, language, ["publish"]).run([
      "publish",
      loser,
      model,
      "--json",
    ]);
    const { error } = JSON.parse(stdout);
    expect([code, error]).toMatchObject([
      1,
      { code: "tag_moved", hint: expect.stringContaining("warmstart model tag") },
    ]);
    expect(error.done).toEqual({ model, version: (await service.client.publish(loser, fresh("same"))).version });
    expect(await service.client.showVersion(`${model}@${error.done.version}`)).toMatchObject({ tags: [] });
    expect((await service.client.showVersion(model)).version).toBe(winner.version);
    expect(await service.client.listVersions(model)).toHaveLength(3);
  },
);

test("of several tag moves from the same version, one wins", async () => {
  const model = fresh("model");
  const base = await publish(model, "base");
  for (const tag of ["a", "b", "c", "d"]) await publish(`${model}:${tag}`, `candidate ${tag}`);
  const moves = await Promise.allSettled(
    ["a", "b", "c", "d"].map((tag) => service.client.tag(`${model}:${tag}`, "main", { ifVersion: base.version })),
  );
  expect(moves.filter(({ status }) => status === "fulfilled")).toHaveLength(1);
});

test("a publish expires after a day in which nothing happened", async () => {
  const { commit } = await begin("abandoned");
  await service.rows(sql`update uploads set touched_at = now() - interval '25 hours'`);
  expect(await commit()).toMatchObject({ status: 404, hint: expect.stringContaining("expired") });
});

test("names never parse two ways", async () => {
  await publish("solo", "1");
  await publish("org/model", "1");
  for (const name of ["solo/child", "org"]) await expect(publish(name, "1")).rejects.toThrow("cannot exist beside");
  for (const body of [
    { model: "api/x" },
    { model: "r" },
    { model: "ok", tag: "a/b" },
    { model: "ok", tag: "a".repeat(40) },
  ]) {
    expect((await service.call("POST", "/publishes", body)).status).toBe(400);
  }
});

test("the same files again make the same version, which gains the new labels", async () => {
  const model = fresh("model");
  await publish(model, "same", { labels: { run: "1", team: "a" } });
  await publish(`${model}:again`, "same", { labels: { run: "2" } });
  expect(await service.client.listVersions(model)).toMatchObject([
    { tags: ["again", "main"], labels: { run: "2", team: "a" } },
  ]);
});

test("lists come in pages", async () => {
  const model = fresh("model");
  const newestFirst = [];
  for (const content of ["1", "2", "3"]) newestFirst.unshift((await publish(model, content)).version);
  const first = (await service.call("GET", `/models/${model}/versions?limit=2`)).body;
  const second = (await service.call("GET", `/models/${model}/versions?limit=2&cursor=${first.cursor}`)).body;
  expect([...first.items, ...second.items].map(({ version }) => version)).toEqual(newestFirst);
  expect(second.cursor).toBeUndefined();
});

test("a fine-tune sends only the parts that changed", async () => {
  const weights = seeded("base", 33 * MIB);
  await service.client.publish(folderWith({ weights }), "tuned");
  const [source, dir] = [folderWith({ weights: weights.fill(7, 9 * MIB, 10 * MIB) }), scratch()];
  expect((await service.client.publish(source, "tuned")).bytesUploaded).toBe(8 * MIB);
  await service.client.pull(dir, { model: "tuned" });
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
});

test("a publish sends everything if the copy that it took parts from turns out damaged", async () => {
  const weights = seeded("donor", 17 * MIB);
  await service.client.publish(folderWith({ weights }), "donor");
  const undo = await damage(service, "donor", "global", DAMAGE.corrupted);
  expect((await service.client.publish(folderWith({ weights: weights.fill(7, 0, 1) }), "heir")).bytesUploaded).toBe(
    25 * MIB,
  );
  await undo();
});
