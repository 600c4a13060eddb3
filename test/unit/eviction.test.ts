import fc from "fast-check";
import { expect, test } from "vitest";
import { sum } from "../../protocol/quantities.ts";
import { chooseVictims } from "../../server/core/volumes/eviction.ts";
import { addHeat, HALF_LIFE_MS, heatOf } from "../../server/core/volumes/heat.ts";
import { holds } from "../support/properties.ts";

const bytesOf = (residents) => sum(residents, ({ size }) => size);
const sized = { size: fc.integer({ min: 1, max: 40 }), heat: fc.integer({ min: 0, max: 9 }) };
const situation = fc
  .record({
    residents: fc.array(fc.record({ ...sized, group: fc.constantFrom("idle", "idle", "idle", "filling", "rollback") })),
    incoming: fc.record({ ...sized, isPinned: fc.boolean() }),
    pinned: fc.nat(100),
    free: fc.nat(50),
  })
  .map(({ residents, incoming, pinned, free }) => {
    const volume = {
      used: pinned + bytesOf(residents),
      size: pinned + bytesOf(residents) + free,
      spare: bytesOf(residents.filter(({ group }) => group !== "rollback")),
    };
    return { residents, incoming, pinned, volume, victims: chooseVictims(volume, residents, incoming) };
  });

test("what is admitted fits, and a pinned blob is admitted whenever it can be", () => {
  holds(situation, ({ volume, victims, incoming, pinned }) =>
    victims
      ? new Set(victims).size === victims.length && volume.used - bytesOf(victims) + incoming.size <= volume.size
      : !incoming.isPinned || pinned + incoming.size > volume.size,
  );
});

test("no replica goes while a colder idle one stays, and the rollback target goes last of all", () => {
  holds(situation, ({ residents, victims = [] }) => {
    const stayers = residents.filter((resident) => resident.group === "idle" && !victims.includes(resident));
    return victims.every(({ heat, group }) => stayers.every((stayer) => group === "idle" && stayer.heat >= heat));
  });
});

test("a replica that is hotter than the new one goes only if the new one would not fit otherwise", () => {
  holds(situation, ({ volume, incoming, victims = [] }) =>
    victims.every(
      ({ heat }, at) =>
        heat <= incoming.heat || volume.used - bytesOf(victims.slice(0, at)) + incoming.size > volume.size,
    ),
  );
});

test("heat adds up like counts, and two reads a half-life ago weigh as one now", () => {
  const now = Date.UTC(2027, 0);
  expect(addHeat(heatOf(3, now), heatOf(5, now))).toBeCloseTo(heatOf(8, now), 9);
  expect(heatOf(2, now - HALF_LIFE_MS)).toBeCloseTo(heatOf(1, now), 9);
});
