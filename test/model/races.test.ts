import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { OBJECT_FOLDER } from "../../server/core/copies/copies.ts";
import { LEASE_MS } from "../../workers/runner/leases.ts";
import { flipped, freezeAt } from "./actor.ts";
import { CONTENTS, manifestOf } from "./contents.ts";
import { addTightVolume, atEachPoint, expectToRead, isTurningPoint, ownWorld, placesOf, raceOf } from "./scenes.ts";
import { HOUR, SECOND } from "./world.ts";
import { begin, Writer, write } from "./writers.ts";

const outsideTransactions = (call) => !call.inTransaction && isTurningPoint(call);

describe("a publish against collection", () => {
  test.each(["publish", "collection"])(
    '"already have it" is never taken back, wherever the %s stands',
    async (frozen) => {
      const world = await ownWorld();
      const answers = new Set();
      await atEachPoint(world, async (faultAt) => {
        await write(world, { volume: "global" }, { a: 0 });
        await world.ok("POST", "/volumes/global/deletions", { files: [{ path: "a" }] });
        const writer = new Writer(world, { a: 0 });
        await writer.open({ model: "model" });
        const actors = {
          publish: (faultAt) =>
            world.request("POST", `${writer.route}/files`, { files: manifestOf(writer.files) }, { faultAt }),
          collection: (faultAt) => world.collect(faultAt),
        };
        const { missing } = (await raceOf(world, actors, frozen, faultAt)).publish;
        answers.add(missing.length);
        await world.collect().done;
        expect(await (missing.length === 0 ? writer.commit().done : writer.finish())).toMatchObject({
          state: "published",
        });
        await expectToRead(world, "model", { a: 0 });
      });
      expect(answers).toEqual(new Set([0, 1]));
    },
  );

  test.each(["publish", "collection"])(
    "a version that is published as it is purged is whole, wherever the %s stands",
    async (frozen) => {
      const world = await ownWorld();
      await atEachPoint(world, async (faultAt) => {
        await write(world, { model: "model" }, { a: 0 });
        await world.ok("DELETE", "/models/model");
        await world.pass(3 * HOUR);
        const writer = await begin(world, { model: "model" }, { a: 0 });
        const actors = {
          publish: (faultAt) => writer.commit(faultAt),
          collection: (faultAt) => world.collect(faultAt),
        };
        expect((await raceOf(world, actors, frozen, faultAt)).publish).toMatchObject({ state: "published" });
        await world.collect().done;
        await expectToRead(world, "model", { a: 0 });
      });
    },
  );
});

test.each(["pin", "eviction"])(
  "a pin against eviction: a replica that was pinned stays, wherever the %s stands",
  async (frozen) => {
    const world = await ownWorld();
    const outcomes = new Set();
    await atEachPoint(world, async (faultAt) => {
      await addTightVolume(world);
      await write(world, { model: "model" }, { a: 0 });
      await world.ok("PUT", "/endpoints/lazy", { models: ["model"], regions: ["eu-1"], lazy: true });
      await world.ok("POST", "/endpoints/lazy/resolve", { region: "eu-1" });
      await world.work("fill", "verify");
      const files = manifestOf({ a: 1, b: 2, c: 3, d: 4 });
      const actors = {
        pin: (faultAt) =>
          world.request("PUT", "/endpoints/chat", { models: ["model"], regions: ["eu-1"] }, { faultAt }),
        eviction: (faultAt) => world.request("POST", "/volumes/tight/writes", { files }, { faultAt }),
      };
      const { pin, eviction } = await raceOf(world, actors, frozen, faultAt);
      const { warm } = pin.endpoint.regions[0].live;
      outcomes.add(warm);
      expect([eviction.code, await placesOf(world, 0)]).toEqual(
        warm ? ["volume_full", ["global home ready", "tight replica ready"]] : [undefined, ["global home ready"]],
      );
      await world.ok("DELETE", "/endpoints/chat");
    });
    expect(outcomes).toEqual(new Set([true, false]));
  },
);

describe("a runner that wakes after its lease", () => {
  /** Brings a rollout to where a job of this kind is due, and starts a runner on that which freezes. */
  async function sleeperOn(world, kind, faultAt) {
    await write(world, { model: "model" }, { a: 0 });
    await world.ok("PUT", "/endpoints/chat", { models: ["model"], regions: ["eu-1"] });
    await world.work("rollout", "fill", "verify");
    await write(world, { model: "model" }, { a: 1 });
    for (const earlier of { fill: ["rollout"], verify: ["rollout", "fill"], rollout: ["rollout", "fill", "verify"] }[
      kind
    ])
      await world.work(earlier);
    await world.pass(5 * SECOND);
    const sleeper = await world.runner([kind], faultAt);
    await world.turnOf(sleeper);
    await world.pass(LEASE_MS + SECOND);
    return sleeper;
  }

  test.each(["fill", "verify", "rollout"])("commits nothing of a %s that another has taken", async (kind) => {
    const world = await ownWorld();
    const state = async () => [await world.copies(), (await world.ok("GET", "/endpoints/chat")).live.id];
    const scene = async (faultAt) => {
      const sleeper = await sleeperOn(world, kind, faultAt);
      const successor = await world.runner([kind], freezeAt(/./));
      const before = await state();
      await sleeper.wake();
      expect(await state(), "what the sleeper changed").toEqual(before);
      if (successor) await world.turnOf(successor).then(() => successor.wake());
      await world.work("fill", "verify");
      await world.pass(5 * SECOND);
      await world.work("rollout");
      expect(await placesOf(world, 1)).toEqual(["eu-1-standard replica ready", "global home ready"]);
      expect((await world.ok("GET", "/endpoints/chat")).next).toBeUndefined();
    };
    await atEachPoint(world, scene, outsideTransactions);
  });

  test.each(["fill", "verify"])("leaves nothing behind of a %s whose copy has since been deleted", async (kind) => {
    const world = await ownWorld();
    const scene = async (faultAt) => {
      const sleeper = await sleeperOn(world, kind, faultAt);
      await world.ok("DELETE", "/endpoints/chat");
      await world.ok("DELETE", "/models/model");
      for (const hours of [3, 3]) await world.pass(hours * HOUR).then(() => world.work());
      await sleeper.wake();
      const stored = readdirSync(fileURLToPath(world.tables.stores["eu-1"].url), { recursive: true });
      expect([await world.copies(), stored.filter((path) => path.includes(OBJECT_FOLDER))]).toEqual([[], []]);
    };
    await atEachPoint(world, scene, outsideTransactions);
  });
});

test.each(["a directory", "MinIO"])(
  "an upload URL that is replayed on %s, at any point of the check, changes no ready copy",
  async (store) => {
    const world = await ownWorld({ s3: store === "MinIO" });
    const accepted = new Set();
    const scene = async (faultAt) => {
      const writer = await begin(world, { model: "model" }, { a: 0 });
      await writer.upload();
      const replay = async () => (await world.fetch(writer.parts.at(-1).url, flipped(CONTENTS[0].bytes))) !== undefined;
      const checker = await world.runner(["verify"], faultAt);
      await world.turnOf(checker);
      accepted.add(await replay());
      await checker.wake();
      await world.pass(SECOND);
      await world.work("verify");
      // If the wrong bytes came in time they were found out, and are asked for again.
      expect(await writer.finish()).toMatchObject({ state: "published" });
      const isAccepted = await replay();
      await expectToRead(world, "model", { a: 0 });
      expect(isAccepted).toBe(false);
    };
    await atEachPoint(world, scene);
    expect(accepted).toEqual(new Set([true, false]));
  },
);

test.each(["whole", "parts"])(
  "a blob that one sends whole and another in wrong parts is right, wherever the sender of the %s stands",
  async (frozen) => {
    const world = await ownWorld();
    await atEachPoint(world, async (faultAt) => {
      const [honest, forger] = [
        await begin(world, { model: "model" }, { a: 0 }),
        await begin(world, { model: "forged" }, { a: 0 }),
      ];
      const { digest, bytes } = CONTENTS[0];
      const blobs = [{ digest, content: bytes.toString("base64") }];
      const actors = {
        whole: (faultAt) => world.request("POST", `${honest.route}/blobs`, { blobs }, { faultAt }),
        parts: (faultAt) => world.request("POST", `${forger.route}/uploads`, { digests: [digest] }, { faultAt }),
      };
      const { whole, parts } = await raceOf(world, actors, frozen, faultAt);
      const url = parts.uploads[0]?.parts[0]?.url;
      // Only one of them has the copy.
      expect(whole.declined).toEqual(url ? [digest] : []);
      if (url) await world.fetch(url, flipped(bytes));
      await honest.finish();
      expect(await honest.finish()).toMatchObject({ state: "published" });
      await expectToRead(world, "model", { a: 0 });
    });
  },
);

test.each([
  ["tag", "other tag"],
  ["tag", "publish"],
  ["publish", "tag"],
])(
  "two moves of a tag from one version: one wins and its endpoint follows, wherever the %s stands against the %s",
  async (frozen, other) => {
    const world = await ownWorld();
    const winners = new Set();
    await atEachPoint(world, async (faultAt) => {
      const { version: ifVersion } = await write(world, { model: "model" }, { a: 0 });
      await world.ok("PUT", "/endpoints/chat", { models: ["model"], lazy: true });
      const actors = {};
      for (const [at, name] of [frozen, other].entries()) {
        const isPublish = name === "publish";
        const writer = await begin(
          world,
          { model: "model", tag: isPublish ? "main" : `candidate-${at}` },
          { a: at + 1 },
        );
        await writer.upload();
        await world.work("verify");
        if (!isPublish) await writer.commit().done;
        actors[name] = (faultAt) =>
          isPublish
            ? writer.commit(faultAt)
            : world.request("POST", `/models/model:candidate-${at}/tags`, { tag: "main", ifVersion }, { faultAt });
      }
      const results = await raceOf(world, actors, frozen, faultAt);
      const [winner, loser] = results[frozen].code ? [other, frozen] : [frozen, other];
      winners.add(winner);
      expect([results[winner].code, results[loser].code]).toEqual([undefined, "tag_moved"]);
      const [tagged, { live }] = [await world.ok("GET", "/models/model"), await world.ok("GET", "/endpoints/chat")];
      expect([tagged.version, live.models[0].version]).toEqual([results[winner].version, results[winner].version]);
    });
    expect(winners.size).toBe(2);
  },
);
