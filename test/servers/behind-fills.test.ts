// The service's side of reading behind a fill, asked through its route as a client asks it.

import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { stringify } from "smol-toml";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { Warmstart } from "../../client/library/index.ts";
import { range } from "../../protocol/batches.ts";
import { CHUNK_BYTES as PART } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { nodeBudget } from "../../server/runtimes/node/start.ts";
import { cliWith } from "../support/cli.ts";
import { objectsIn, readyPaths, skipTheWait } from "../support/copies.ts";
import { onWorkerd } from "../support/deployments.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, MIB, scratch, seeded } from "../support/files.ts";
import { afterLoss, original } from "../support/losses.ts";
import { until } from "../support/processes.ts";
import { callApi, useService } from "../support/service.ts";

const LAZY = { regions: ["eu-1"], lazy: true, compact: false };
const isBlobRead = ({ method, path }) => method === "GET" && path.includes("blobs/");
/** Not of the two bytes of config.json. */
const isPartRead = (seen) => isBlobRead(seen) && seen.headers.range !== "bytes=0-1";
const piecesIn = (service) => objectsIn(service.ctx.stores.get("eu-1"), "pieces/");

/** A lazy endpoint with one file, which the region lacks. */
async function cold(service, size) {
  const bytes = seeded(fresh("weights"), size);
  const { name } = await service.withJobs(() => service.deployed({ weights: bytes, "config.json": "{}" }, LAZY));
  return { name, bytes };
}

/** Misses the file, and gives the ways to follow its fill. */
async function miss(service, name, key) {
  const { files } = (await service.call("POST", `/endpoints/${name}/resolve`, { region: "eu-1" }, key)).body;
  const { fill, size } = files.find(({ path }) => path === "weights");
  const reader = randomUUID();
  const send = (wanted = [{ offset: 0, length: size }], as = {}) =>
    service.call(
      "POST",
      "/fills",
      { reader: as.reader ?? reader, home: as.home, fills: [{ fill, wanted }] },
      as.key ?? key,
    );
  const ask = async (wanted, as) => {
    const { status, body } = await send(wanted, as);
    expect(status, JSON.stringify(body)).toBe(200);
    return { ...body, ...body.fills[0] };
  };
  const untilIt = (state) => until(`the fill is ${state}`, async () => (await ask()).state === state);
  return { files, fill, send, ask, untilIt };
}

/** Holds the chosen requests to a store until `open` is called. */
function gate(proxy, isHeld) {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  proxy.rule = (seen) => (isHeld(seen) ? { before: () => opened } : undefined);
  onTestFinished(open);
  return open;
}

async function collectPieces(service) {
  await service.withJobs(() =>
    until("no piece is left", async () => {
      await skipTheWait(service);
      await service.call("POST", "/gc", {});
      return (await service.rows(sql`select from pieces union all select from fill_parts`)).length === 0;
    }),
  );
  expect(await piecesIn(service)).toEqual([]);
}

describe.each([
  ["buckets", {}],
  ["directories and the embedded database", { directories: true, embedded: true }],
])("on %s", (_, options) => {
  const service = useService({ jobs: false, regions: ["eu-1"], ...options });

  test("readers get checked pieces before the replica is ready, the link is crossed once, and the pieces are collected", async () => {
    const { name, bytes } = await cold(service, 2 * PART + MIB);
    const { files, ask, untilIt } = await miss(service, name);
    expect(files.map(({ path, fill }) => [path, fill !== undefined])).toEqual([
      ["config.json", false],
      ["weights", true],
    ]);
    expect(await ask()).toMatchObject({ region: "eu-1", isAlone: true, pieces: [] });
    await service.withJobs(async () => {
      await until("all pieces are there", async () => (await ask()).pieces.length === 3);
      const { pieces, isAlone } = await ask(undefined, { reader: randomUUID() });
      expect(isAlone).toBe(false);
      for (const { offset, length, url } of pieces)
        expect(
          Buffer.from(await (await fetch(url)).arrayBuffer()).equals(bytes.subarray(offset, offset + length)),
        ).toBe(true);
      expect((await service.client.status(name)).regions[0].awaitingDeletionBytes).toBe(bytes.length);
      expect((await service.client.check()).findings).toEqual([]);
      await until("it is ready", async () => (await readyPaths(service, name, "eu-1")).length === 2);
    });
    await untilIt("done");
    if (!options.directories) {
      expect(service.proxies.global.bytesRead).toBe(bytes.length + 2);
      expect(service.proxies["eu-1"].bytesWritten).toBe(bytes.length + 2);
    }
    await collectPieces(service);
  });
});

describe("fills", () => {
  const service = useService({ jobs: false, regions: ["eu-1"] });
  const readsFrom = (proxy) => proxy.requests.filter(isPartRead);
  const untilReady = (name) =>
    until("it is ready", async () => (await readyPaths(service, name, "eu-1")).includes("weights"), 30_000);

  test("a ticket works only for its own account and endpoint, unaltered, and with a key that is still valid", async () => {
    const { name } = await cold(service, MIB);
    const other = await cold(service, 1);
    const workerOf = async (endpoint) =>
      await service.client.createKey({ name: fresh("key"), role: "worker", endpoint });
    const [own, stranger] = [await workerOf(name), await workerOf(other.name)];
    const { fill, send } = await miss(service, name, own.key);
    expect((await send()).status).toBe(200);
    expect((await send(undefined, { key: stranger.key })).status).toBe(404);
    expect((await send([{ offset: MIB, length: 1 }])).body.detail).toContain("not within the file");
    const [body, signature] = fill.split(".");
    const ticket = { ...JSON.parse(Buffer.from(body, "base64url")), blobId: randomUUID() };
    const altered = `${Buffer.from(JSON.stringify(ticket)).toString("base64url")}.${signature}`;
    const request = { reader: randomUUID(), fills: [{ fill: altered, wanted: [{ offset: 0, length: 1 }] }] };
    expect((await service.call("POST", "/fills", request, own.key)).status).toBe(404);
    await service.client.revokeKey(own.name);
    await until("the key is refused", async () => (await send()).status === 401);
  });

  test.each(["a second reader comes", "it falls silent", "the fill is too old"])(
    "a fill waits for a lone reader at home until %s",
    async (end) => {
      const { name } = await cold(service, PART + MIB);
      const { ask } = await miss(service, name);
      const askAtHome = () => ask(undefined, { home: "reading" });
      await ask(undefined, { home: "trying" });
      service.proxies.global.reset();
      await service.withJobs(async () => {
        await until("its parts are queued", async () => {
          await askAtHome();
          return (await service.rows(sql`select from fill_parts`)).length >= 2;
        });
        // Together these outlast a stall.
        for (let turn = 0; turn < 3; turn++)
          expect(await askAtHome()).toMatchObject({ state: "moving", isAlone: true, canWait: true, pieces: [] });
        expect(readsFrom(service.proxies.global).filter(({ down }) => down >= MIB)).toEqual([]);
        if (end === "a second reader comes") await ask(undefined, { reader: randomUUID() });
        if (end === "the fill is too old") {
          await service.rows(sql`update copies set created_at = now() - interval '1 minute' where state = 'writing'`);
          expect((await askAtHome()).canWait).toBe(false);
        }
        if (end !== "it falls silent") await until("it moves", async () => (await askAtHome()).pieces.length > 0);
        await untilReady(name);
      });
    },
  );

  test("a fill is stopped while it has no runner or its source stalls, and moves again after", async () => {
    const { name } = await cold(service, PART + MIB);
    const { ask, untilIt } = await miss(service, name);
    await untilIt("stopped");
    const open = gate(service.proxies.global, isBlobRead);
    await service.withJobs(async () => {
      await until("both parts are asked for", () => readsFrom(service.proxies.global).length === 2);
      await untilIt("stopped");
      service.proxies.global.rule = () => ({ bytesPerSecond: 2 * MIB });
      open();
      await until("it moves", async () => (await ask()).pieces.length > 0);
      await untilReady(name);
    });
  });

  test("a part whose connection hangs is copied again without waiting for it to time out, even at a step's end", async () => {
    const { name } = await cold(service, 2 * PART + MIB);
    const { ask } = await miss(service, name);
    await ask();
    let reads = 0;
    const open = gate(service.proxies.global, (seen) => isPartRead(seen) && seen.first === 0 && reads++ === 0);
    const budget = { ...nodeBudget(), stepBytes: 2 * PART };
    await service.withJobs(async () => {
      await until("all pieces are there", async () => (await ask()).pieces.length === 3, 15_000);
      open();
    }, budget);
    await collectPieces(service);
  });

  test("a fill is stopped while it only brings again what its store has failed to take", async () => {
    const { name } = await cold(service, MIB);
    const { ask } = await miss(service, name);
    const { global, "eu-1": region } = service.proxies;
    const hasLostReply = () => region.requests.some(({ method, up }) => method === "PUT" && up >= MIB);
    const isLarge = ({ method, headers }) => method === "PUT" && Number(headers["content-length"]) >= MIB;
    region.rule = (seen) => (isLarge(seen) ? { loseReply: true } : undefined);
    global.rule = (seen) => (isPartRead(seen) && hasLostReply() ? { trickle: true } : undefined);
    await service.withJobs(async () => {
      await until("the part is tried again", () => readsFrom(global).length === 2);
      await until("the fill is stopped", async () => (await ask()).state === "stopped", 15_000).finally(() => {
        const reads = readsFrom(global);
        for (const proxy of [global, region]) proxy.reset();
        for (const { socket } of reads) socket.destroy();
      });
      await untilReady(name);
    });
  });

  test("a fill that keeps failing is stopped, and its job says why", async () => {
    const { name } = await cold(service, PART + MIB);
    const { untilIt } = await miss(service, name);
    service.proxies["eu-1"].rule = ({ method }) => (method === "PUT" ? { status: 403 } : undefined);
    await service.withJobs(async () => {
      const failing = sql`select from jobs j join copies c on c.blob_id::text = j.subject->>'blobId' and c.size > ${PART}
        where j.task = 'fill' and j.problem like '%403%'`;
      await until("its job has failed", async () => (await service.rows(failing)).length > 0);
      await untilIt("stopped");
      service.proxies["eu-1"].reset();
      await untilReady(name);
    });
    await collectPieces(service);
  });

  test("what a reader wants crosses first, and a store that cannot copy parts still needs one crossing", async () => {
    const { name, bytes } = await cold(service, 7 * PART + MIB);
    const { ask } = await miss(service, name);
    const last = [{ offset: 7 * PART, length: MIB }];
    await ask(last);
    const open = gate(service.proxies.global, (seen) => isBlobRead(seen) && seen.first < 7 * PART);
    service.proxies["eu-1"].rule = ({ headers }) => (headers["x-amz-copy-source"] ? { status: 501 } : undefined);
    await service.withJobs(async () => {
      // The held parts are as many as a runner starts with.
      await until("the last piece is there", async () => (await ask(last)).pieces.length === 1);
      open();
      await untilReady(name);
    });
    expect(sum(readsFrom(service.proxies.global), ({ down }) => down)).toBe(bytes.length);
  });

  test("a rollout's fill writes no pieces, and those of a fill that is dropped are collected", async () => {
    await collectPieces(service);
    await service.withJobs(async () => {
      const { name } = await service.deployed({ weights: "first" }, { regions: ["eu-1"] });
      const { rollouts } = await service.client.publish(folderWith({ weights: seeded(name, PART + MIB) }), name);
      await service.client.wait(rollouts[0]);
    });
    expect(await piecesIn(service)).toEqual([]);

    const { name } = await cold(service, PART + MIB);
    const { ask } = await miss(service, name);
    const open = gate(service.proxies.global, (seen) => isBlobRead(seen) && seen.first === PART);
    await service.withJobs(async () => {
      await until("there is a piece", async () => (await ask()).pieces.length === 1);
      await service.client.deleteEndpoint(name);
      await service.rows(sql`update copies set state = 'deleting', delete_at = now() + '1h' where state = 'writing'`);
      expect((await ask()).pieces).toEqual([]);
      open();
    });
    await collectPieces(service);
  });

  test("two runners share a fill, and one takes over from the other, which may wake and go on writing", async () => {
    const { name, bytes } = await cold(service, 8 * PART);
    // Each has a link of its own to the global store.
    const startRunner = async () => {
      const link = await FaultProxy.start(inject("shared").minio);
      const { stores } = service.tables;
      const config = join(scratch(), "warmstart.toml");
      const global = { ...stores.global, endpoint_url: link.url };
      writeFileSync(config, stringify({ ...service.tables, stores: { ...stores, global } }));
      const open = gate(link, isPartRead);
      const runner = cliWith(service.environment).start(["work", "--config", config]);
      onTestFinished(() => runner.stop("SIGKILL").then(() => link.stop()));
      return { runner, open, parts: () => readsFrom(link).map(({ first }) => first / PART) };
    };
    const runners = [await startRunner(), await startRunner()];
    const { ask } = await miss(service, name);
    const allParts = () => runners.flatMap(({ parts }) => parts()).sort();
    await until("all parts are taken", () => allParts().length === 8);
    expect(allParts()).toEqual(range(0, 8));
    const [frozen, other] = runners.toSorted((a, b) => a.parts().length - b.parts().length);
    expect(frozen.parts().length).toBeGreaterThan(0);

    frozen.runner.child.kill("SIGSTOP");
    for (const { open } of runners) open();
    await until("the other has made every piece", async () => (await ask()).pieces.length === 8);
    expect(other.parts().sort()).toEqual(range(0, 8));
    await untilReady(name);
    await collectPieces(service);
    frozen.runner.child.kill("SIGCONT");
    await until(
      "it has written its parts after all",
      async () => (await piecesIn(service)).length === frozen.parts().length,
    );
    await frozen.runner.stop();
    await collectPieces(service);
    const dir = scratch();
    expect((await service.client.pull(dir, { endpoint: name, region: "eu-1" })).sources.network).toBe(bytes.length + 2);
  });
});

test("a recovery has the pieces that it finds deleted, with no word from the operator", async () => {
  const first = await original({ regions: ["eu-1"] });
  const { name } = await first.deployed({ weights: seeded("recovered", PART + MIB) }, LAZY);
  await miss(first, name);
  await until("it is ready", async () => (await readyPaths(first, name, "eu-1")).length === 1);
  expect(await piecesIn(first)).toHaveLength(2);
  const lost = await afterLoss(first);
  await lost.recover();
  const service = await lost.start({ jobs: false });
  expect(await service.rows(sql`select from pieces where delete_at is not null`)).toHaveLength(2);
  await collectPieces(service);
});

test("the edge runtime makes pieces and hands them out", async () => {
  const edge = await onWorkerd();
  onTestFinished(() => edge.stop());
  const client = new Warmstart({ url: edge.url, key: edge.key, environment: { HOME: scratch() } });
  await client.publish(folderWith({ weights: seeded("edge", 2 * PART + MIB) }), "edge");
  await client.deploy("edge", { models: ["edge"], ...LAZY });
  const call = (method, path, body) => callApi(edge.url, edge.key, method, path, body);
  const { ask, untilIt } = await miss({ call }, "edge");
  await until("all pieces are there", async () => (await ask()).pieces.length === 3);
  await untilIt("done");
});
