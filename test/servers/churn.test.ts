import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sleep } from "../../protocol/waiting.ts";
import { objectsIn } from "../support/copies.ts";
import { folderWith, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { ownService } from "../support/service.ts";

const REGIONS = ["eu-1", "us-1", "ap-1"];
const VERSIONS = range(0, 11).map((number) => ({
  "a.bin": seeded(`a${number}`, 2 * MIB),
  "b.bin": seeded(`b${number}`, MIB),
  [`only-${number}`]: Buffer.from(String(number % 10)),
}));
/** Six workers still keep a pull under way most of the time, and leave the rollouts a share of the process. */
const BETWEEN_PULLS_MS = 200;
const RELEASE_BYTES = 3 * MIB + 1;

test("through ten rollouts and ten rollbacks, with eviction and collection, no pull fails, mixes or leaves its region", {
  timeout: 480_000,
}, async () => {
  const service = await ownService({ regions: REGIONS, policy: { url_lifetime: "5s", delete_after: "6s" } });
  const { name, version } = await service.deployed(VERSIONS[0], { regions: REGIONS, volumeSize: 3 * RELEASE_BYTES });
  await service.client.retain(name, { keep: 2 });
  const numbers = new Map([[version, 0]]);
  const seen = new Set();
  let isRunning = true;

  async function worker(region, keepsItsFolder) {
    for (const dir = scratch(); isRunning; await sleep(BETWEEN_PULLS_MS)) {
      if (!keepsItsFolder) rmSync(dir, { recursive: true, force: true });
      const { models, sources } = await service.client.pull(dir, { endpoint: name, region });
      const expected = VERSIONS[numbers.get(models[0].version)];
      expect([pathsIn(dir), sources.global]).toEqual([Object.keys(expected), 0]);
      for (const [path, bytes] of Object.entries(expected))
        expect(readFileSync(join(dir, path)).equals(bytes)).toBe(true);
      seen.add(models[0].version);
    }
  }

  async function pipeline() {
    for (const number of range(1, 11)) {
      const { version } = await service.client.publish(folderWith(VERSIONS[number]), `${name}:next`);
      numbers.set(version, number);
      await service.client.wait((await service.client.tag(`${name}:next`, "main")).rollouts[0]);
      await sleep(400);
      const { from } = await service.client.rollback(name);
      await service.client.collect();
      await sleep(400);
      // Half of the time it goes forward again, so both the old and the new get their turn as the rollback target.
      if (number % 2 === 0) await service.client.rollback(name, { to: from });
    }
  }

  const workers = REGIONS.flatMap((region) => [worker(region, true), worker(region, false)]);
  const stop = () => {
    isRunning = false;
  };
  await Promise.all([pipeline().finally(stop), ...workers]).finally(stop);

  expect(seen.size).toBeGreaterThan(5);
  expect(service.proxies.global.requests.filter(({ method, isSigned }) => method === "GET" && isSigned)).toEqual([]);
  expect((await objectsIn(service.ctx.stores.get("eu-1"))).length).toBeLessThan(11 * 3);
  expect((await service.rows(sql`select 1 from versions`)).length).toBeLessThan(11);
});
