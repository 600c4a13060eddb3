// Python's `tensors` and `fetch` over the compact form. Its pulls are in test/transfer/compact.test.ts.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import { sha256Hex } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import { objectKey } from "../../server/core/copies/copies.ts";
import { copiesOf } from "../support/copies.ts";
import { MIB, scratch } from "../support/files.ts";
import { python } from "../support/s3.ts";
import { useService } from "../support/service.ts";

const service = useService();
const RIGHT = { wrong: [], missing: 0 };
let endpoint;
let source;
let files;
let compactKeys;

const run = (scenario, ...args) =>
  python("clients", "with_warmstart.py", [scenario, JSON.stringify(args)], {
    ...service.cli.env,
    WARMSTART_FORM: "compact",
  });
const compare = (...choices) =>
  run(
    "compare_tensors",
    source,
    choices.map((choice) => ({ endpoint, ...choice })),
  );
const isCompact = ({ path }) => compactKeys.some((key) => path.endsWith(key));
const plainReads = () => service.proxies.global.requests.filter((seen) => seen.isSigned && !isCompact(seen));
const onCompactReads = (choose) =>
  service.proxies.global.onReads((seen, count) => (isCompact(seen) ? choose(count) : undefined));

beforeAll(async () => {
  source = scratch();
  await run("write_model", source);
  files = Object.fromEntries(readdirSync(source).map((name) => [name, readFileSync(join(source, name))]));
  endpoint = (await service.deployed(files)).name;
  compactKeys = (await copiesOf(service, endpoint, "global", "compact")).map(({ id }) => objectKey(id));
});

test.each(["2GiB", 1])("tensors equal the safetensors library's, with a budget of %s", async (max_memory) => {
  expect(await compare({ max_memory })).toMatchObject(RIGHT);
  expect(plainReads()).toEqual([]);
});

test.each(["tensors", "slices"])("ranks that split by %s add up to the whole", async (split) => {
  expect(await compare(...range(0, 3).map((rank) => ({ rank, world_size: 3, split })))).toMatchObject(RIGHT);
  expect(plainReads()).toEqual([]);
});

test("tensors stay with the compact form through a refused URL, a cut and a stall", async () => {
  onCompactReads((count) => [{ status: 403 }, { cutAfter: MIB }, { stallAfter: 5000 }][count]);
  expect(await compare({})).toMatchObject(RIGHT);
  expect(plainReads()).toEqual([]);
});

test.each([{ flipAt: 2 }, { flipAt: 5000 }, { status: 404 }, { status: 500 }])(
  "tensors come from the plain copy if the compact one has the fault %j",
  async (fault) => {
    onCompactReads(() => fault);
    expect(await compare({})).toMatchObject(RIGHT);
    expect(plainReads()).not.toEqual([]);
  },
);

test("fetch reads the compact form", async () => {
  const sums = await run("fetch", Object.keys(files), { dir: scratch(), endpoint });
  expect(sums).toEqual(Object.values(files).map(sha256Hex));
  expect(plainReads()).toEqual([]);
  expect(service.proxies.global.bytesRead).toBeLessThan(0.9 * sum(Object.values(files), ({ length }) => length));
});

test("a cache's saved plan has no signed URL", async () => {
  const cache = scratch();
  await run("call", "pull", [scratch()], { endpoint, cache });
  expect(plainReads()).toEqual([]);
  const [saved] = readdirSync(join(cache, "releases"));
  expect(readFileSync(join(cache, "releases", saved), "utf8")).not.toMatch(/signature/i);
});
