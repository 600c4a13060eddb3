import { expect, test } from "vitest";
import { folderWith, MIB, seeded } from "../support/files.ts";
import { useService } from "../support/service.ts";

const service = useService({
  direct: true,
  regions: ["eu-1", "eu-2"],
  near: { "eu-2": ["eu-1"] },
  rates: { currency: "EUR", global: { planned_gb: 1000 }, standard: { planned_gb: 100 } },
});

/** Each volume's bytes read and their cost, since the last call. */
function meter() {
  let before = {};
  return async () => {
    const { days } = await service.client.usage();
    const grown = days.flatMap(({ volume, plannedBytes, cost }) => {
      const [bytes, price] = [plannedBytes - (before[volume]?.plannedBytes ?? 0), cost - (before[volume]?.cost ?? 0)];
      return bytes > 0 ? [[volume, bytes, Math.round((price / bytes) * 1e9)]] : [];
    });
    before = Object.fromEntries(days.map((day) => [day.volume, day]));
    return grown;
  };
}

test("what a fill or a copy reads is counted and priced on the volume that it reads", async () => {
  const { client } = service;
  const read = meter();
  const weights = seeded("weights", 9 * MIB);
  const { name } = await service.deployed({ weights }, { regions: ["eu-1"] });
  expect(await read()).toEqual([["global", 9 * MIB, 1000]]);

  const { release } = await client.deploy(name, { regions: ["eu-1", "eu-2"] });
  await client.wait({ endpoint: name, release });
  expect(await read()).toEqual([["eu-1-standard", 9 * MIB, 100]]);

  // The first part is copied inside the region's store.
  await client.deploy(name, { regions: ["eu-1"] });
  const { rollouts } = await client.publish(folderWith({ weights: weights.fill(0, 8 * MIB) }), name);
  await client.wait(rollouts[0]);
  expect(await read()).toEqual([["global", MIB, 1000]]);

  await client.copy(folderWith({ output: seeded("output", 5000) }), "vol://eu-2-standard", { recursive: true });
  await client.copy("vol://eu-2-standard/output", "vol://global/output");
  expect(await read()).toEqual([["eu-2-standard", 5000, 100]]);
});
