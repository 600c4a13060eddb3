import { dirname } from "node:path";
import { expect, test } from "vitest";
import { groupBy, range } from "../../protocol/batches.ts";
import { skipTheWait } from "../support/copies.ts";
import { contentsOf, folderWith, scratch, seeded } from "../support/files.ts";
import { ownService } from "../support/service.ts";

test("concurrent writers, renames and a full volume lose no acknowledged file", async () => {
  const service = await ownService({ direct: true, policy: { url_lifetime: "5s", delete_after: "6s" } });
  const { client } = service;
  const FILE_BYTES = 1000;
  await client.createVolume({ kind: "network", name: "tight", region: "eu-1", size: 40 * FILE_BYTES });
  const acknowledged = new Map();
  let refusals = 0;

  async function writer(number) {
    for (const turn of range(0, 6)) {
      // A third of the contents are also another writer's, so that blobs are shared, kept and let go at once.
      const content = (name) => seeded(turn % 3 === 0 ? `${turn}${name}` : `${number}-${turn}${name}`, FILE_BYTES);
      const [draft, done] = [`drafts/${number}`, `done/${number}-${turn}`];
      try {
        await client.copy(folderWith({ a: content("a"), b: content("b") }), `vol://tight/${draft}`, {
          recursive: true,
        });
      } catch (error) {
        expect(error.code).toBe("volume_full");
        refusals++;
        continue;
      }
      await client.move(`vol://tight/${draft}`, `vol://tight/${done}`);
      if (turn === 0) await client.remove(`vol://tight/${done}`, { recursive: true });
      else for (const name of ["a", "b"]) acknowledged.set(`${done}/${name}`, content(name));
    }
  }

  let isRunning = true;
  async function watcher() {
    for (; isRunning; await client.collect()) {
      const folders = groupBy(await client.list("vol://tight", { recursive: true }), ({ path }) => dirname(path));
      for (const files of folders.values()) expect(files).toHaveLength(2);
      expect((await client.showVolume("tight")).usedBytes).toBeLessThanOrEqual(40 * FILE_BYTES);
    }
  }

  const writing = Promise.all(range(0, 8).map(writer)).finally(() => {
    isRunning = false;
  });
  await Promise.all([writing, watcher()]);
  await skipTheWait(service);
  await client.collect();
  const dir = scratch();
  await client.copy("vol://tight", dir, { recursive: true });
  expect(await contentsOf(dir)).toEqual(await contentsOf(folderWith(Object.fromEntries(acknowledged))));
  expect([refusals > 0, acknowledged.size >= 38]).toEqual([true, true]);
});
