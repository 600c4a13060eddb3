import { createHash, randomUUID } from "node:crypto";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Warmstart } from "../../client/library/warmstart.ts";
import { range } from "../../protocol/batches.ts";
import { blockCount, chunkCount, digestOf } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { migrate } from "../../server/runtimes/node/start.ts";
import { cappedWorkerd } from "../support/capped-workerd.ts";
import { seeded } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { withConnection } from "../support/servers.ts";

const TB = 1e12;
/** Of the edge runtime's 128 MB. The rest is left for buffers, which are outside the heap. */
const HEAP_MB = 48;
let installation;
let workerd;
let client;

beforeAll(async () => {
  installation = await createInstallation({ direct: true, regions: [] });
  await migrate(installation);
  workerd = await cappedWorkerd(installation, HEAP_MB);
  client = new Warmstart({ url: workerd.url, key: OPERATOR_KEY, environment: {} });
}, 120_000);
afterAll(() => workerd?.stop("SIGKILL"));

function shard(model, number, size, tensorCount) {
  const length = Math.floor(size / tensorCount);
  const tensors = range(0, tensorCount).map((at) => ({
    name: `model.layers.${number}.mlp.experts.${at}.down_proj.weight_scale_inv`,
    dtype: "F8_E4M3",
    shape: [1, length],
    offset: at * length,
    length,
  }));
  const [blockSums, chunkSums] = [
    seeded(`${model} blocks ${number}`, 4 * blockCount(size)),
    seeded(`${model} chunks ${number}`, 32 * chunkCount(size)),
  ];
  return { path: `model-${String(number).padStart(3, "0")}.safetensors`, size, tensors, blockSums, chunkSums };
}

/** Gives a model its rows. No object stands behind them, and a resolve looks for none. */
async function seed(model, shards, tensorCount) {
  const files = range(0, shards).map((number) => shard(model, number, TB / shards, tensorCount / shards));
  const versionId = randomUUID();
  await withConnection(installation.environment.DATABASE_URL, async (db) => {
    await db.unsafe(
      `with model as (insert into models (account_id, name, home_id) select account_id, $1, id from volumes returning id),
        version as (insert into versions (id, model_id, hash, labels, files, bytes) select $2, id, $3, '{}', $4, $5 from model)
      insert into tags (model_id, name, version_id) select id, 'main', $2 from model`,
      [model, versionId, createHash("sha1").update(model).digest("hex"), shards, TB],
    );
    for (const { path, size, tensors, blockSums, chunkSums } of files) {
      await db.unsafe(
        `with blob as (
            insert into blobs (account_id, size, digest, block_sums, chunk_sums) select id, $1, $2, $3, $4 from accounts returning *),
          home as (insert into copies (blob_id, volume_id, role, state, size) select blob.id, v.id, 'home', 'ready', blob.size from blob, volumes v),
          indexed as (insert into weight_indexes select id, '{}', $5 from blob)
        insert into version_files (version_id, path, kind, blob_id) select $6, $7, 'file', id from blob`,
        [size, digestOf(size, chunkSums), blockSums, chunkSums, JSON.stringify(tensors), versionId, path],
      );
    }
  });
  return files;
}

test.each([
  ["200 shards of 5 GB and 150,000 tensors", "shards", 200, 150_000],
  ["one file of 10,000 tensors", "single", 1, 10_000],
])(
  "a 1 TB model in %s is planned within the edge runtime's memory",
  { timeout: 120_000 },
  async (_, model, shards, tensorCount) => {
    const files = await seed(model, shards, tensorCount);
    const plan = async (request) => (await client.resolve({ model, chunks: true, ...request })).files;
    const hashOf = (texts) => createHash("sha256").update(texts.join()).digest("hex");
    const whole = await plan({});
    expect(hashOf(whole.flatMap(({ crc32, chunks }) => [crc32, chunks]))).toBe(
      hashOf(files.flatMap(({ blockSums, chunkSums }) => [blockSums.toString("base64"), chunkSums.toString("base64")])),
    );

    const tensorsOf = (planned) => planned.flatMap(({ tensors }) => tensors);
    const namesOf = (tensors) => hashOf(tensors.map(({ name }) => name));
    expect(namesOf(tensorsOf(await plan({ tensors: {} })))).toBe(namesOf(tensorsOf(files)));
    const ranks = [];
    for (const rank of [0, 1]) ranks.push(tensorsOf(await plan({ tensors: { rank, worldSize: 2 } })));
    expect(namesOf(ranks.flat())).toBe(namesOf(tensorsOf(files)));
    for (const share of ranks) expect(sum(share, ({ length }) => length) / TB).toBeCloseTo(0.5, 3);
  },
);
