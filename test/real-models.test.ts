// Needs Python and huggingface.co, so it runs by itself: npm run test:models

import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Warmstart } from "../client/library/index.ts";
import { range } from "../protocol/batches.ts";
import { PYTHON_ENVIRONMENTS } from "../tools/find-program.mjs";
import { cliWith } from "./support/cli.ts";
import { contentsOf, folderWith, MIB, scratch, seeded } from "./support/files.ts";
import { OPERATOR_KEY } from "./support/installation.ts";
import { downloaded, SMOL } from "./support/real-models.ts";
import { python, s3Access } from "./support/s3.ts";
import { ownService, useService } from "./support/service.ts";
import { safetensors } from "./support/weights.ts";

const PYTHON = `${PYTHON_ENVIRONMENTS.torch}/bin/python`;
const MINI = "sentence-transformers/all-MiniLM-L6-v2";

const service = useService({ direct: true });

const RANKS = 3;
/** On a busy machine a few reads are taken over, and what they had of a block crosses again. */
const TAKEN_OVER_BYTES = 4 * MIB;
/** On loopback a client soon leaves the compact form, unless it is told to stay. */
const IN_COMPACT_FORM = { WARMSTART_REGION: "eu-1", WARMSTART_FORM: "compact" };
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

let casts;
async function castsOfMini() {
  const folders = { fp16: scratch(), gguf: scratch() };
  const source = join(await downloaded(MINI), "model.safetensors");
  const targets = [join(folders.fp16, "model.safetensors"), join(folders.gguf, "model.gguf")];
  await python("torch", "with_casts.py", [source, ...targets], {});
  return folders;
}

async function cast(kind) {
  casts ??= await castsOfMini();
  return casts[kind];
}

const randomModel = () =>
  folderWith({ "model.safetensors": safetensors({ noise: ["F16", [4 * MIB], seeded("noise", 8 * MIB)] }) });

/** Each tensor's name and SHA-256, sorted. */
function tensorsIn(file) {
  const bytes = readFileSync(file);
  const start = 8 + Number(bytes.readBigUInt64LE());
  const { __metadata__: _, ...tensors } = JSON.parse(bytes.subarray(8, start));
  return Object.entries(tensors)
    .map(([name, { data_offsets }]) => [name, sha256(bytes.subarray(...data_offsets.map((at) => start + at)))])
    .sort();
}

describe.each([
  { name: "bf16", folder: () => downloaded(SMOL), onWire: 0.67 },
  { name: "fp32", folder: () => downloaded(MINI), onWire: 0.83 },
  { name: "fp16", folder: () => cast("fp16"), onWire: 0.85 },
  { name: "gguf", folder: () => cast("gguf"), onWire: 1 },
  { name: "random", folder: randomModel, onWire: 1 },
])("a model in $name", ({ name, folder, onWire }) => {
  let source;

  beforeAll(async () => {
    source = await folder();
    await service.cli.json(["publish", source, name]);
  });

  test("is pulled byte for byte by both clients: from its home by default, and from its region in compact form", async () => {
    const expected = await contentsOf(source);
    for (const from of ["global", "network"]) {
      const isNear = from === "network";
      await service.cli.json(["deploy", name, "--model", name, "--wait", ...(isNear ? ["--regions", "eu-1"] : [])]);
      for (const puller of ["TypeScript", "Python"]) {
        const [cli, dir] = [cliWith({ ...service.cli.env, ...(isNear && IN_COMPACT_FORM) }, puller), scratch()];
        const { sources, bytes, bytesOnWire } = await cli.json(["pull", dir, "--endpoint", name]);
        expect(await contentsOf(dir)).toEqual(expected);
        expect(sources[from]).toBe(bytes);
        if (isNear) {
          expect(bytesOnWire / bytes, puller).toBeGreaterThan(onWire - 0.02);
          expect((bytesOnWire - TAKEN_OVER_BYTES) / bytes, puller).toBeLessThan(onWire + 0.02);
        }
        rmSync(dir, { recursive: true });
      }
    }
  });

  if (name === "gguf") return;
  test("reaches the ranks of both clients with each tensor once, and right", async () => {
    const expected = tensorsIn(join(source, "model.safetensors"));
    const environment = { ...service.cli.env, ...IN_COMPACT_FORM };
    const found = [];
    for (const rank of range(0, RANKS))
      for await (const tensor of new Warmstart({ environment }).tensors({ endpoint: name, rank, worldSize: RANKS }))
        found.push([tensor.name, sha256(tensor.data)]);
    expect(found.sort()).toEqual(expected);
    expect((await python("torch", "with_shares.py", [name, String(RANKS)], environment)).sort()).toEqual(expected);
  });
});

test("runai-model-streamer streams a model's tensors over the S3 API", async () => {
  const snapshot = await downloaded(MINI);
  const { version } = await service.client.publish(snapshot, "streamed");
  const { env } = await s3Access(service, { role: "read" });
  const args = [`s3://models/streamed/${version}/model.safetensors`, join(snapshot, "model.safetensors")];
  const { tensors, equal } = await python("torch", "with_streamer.py", args, {
    ...env,
    RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING: "0",
  });
  expect([tensors > 100, equal]).toEqual([true, tensors]);
});

test("transformers computes the same embedding from an imported model as from the Hub", async () => {
  const own = await ownService({ direct: true });
  await own.cli.json([
    "publish",
    `hf://${MINI}`,
    MINI,
    "--include",
    "*.json",
    "--include",
    "*.txt",
    "--include",
    "*.safetensors",
  ]);
  const { HF_ENDPOINT, HF_TOKEN } = (await s3Access(own, { role: "read" })).env;
  const fromHub = await python("torch", "with_transformers.py", [MINI], {
    ...process.env,
    HF_HUB_CACHE: resolve(".tools/hub-cache"),
  });
  expect(fromHub.embedding).toHaveLength(384);
  // With equal weights, two processes still round PyTorch's sums differently now and then, by about 1e-6.
  expect(await python("torch", "with_transformers.py", [MINI], { HOME: scratch(), HF_ENDPOINT, HF_TOKEN })).toEqual({
    weights: fromHub.weights,
    embedding: fromHub.embedding.map((value) => expect.closeTo(value, 4)),
  });
});

test("a model that is built from streamed tensors gives the same output as one loaded offline", async () => {
  const [repo, hubCache] = [SMOL, scratch()];
  const snapshot = await downloaded(repo);
  await service.client.publish(snapshot, repo);
  await service.cli.json(["pull", hubCache, "--model", repo, "--layout", "hf"]);
  const env = { ...service.cli.env, HF_HUB_CACHE: hubCache, HF_HUB_OFFLINE: "1" };
  expect(await python("torch", "with_streamed_model.py", [repo, join(snapshot, "model.safetensors")], env)).toEqual({
    tensorsEqual: true,
    sharesAddUp: true,
    slicesAddUp: true,
    sameOutput: true,
  });
});

test("the ranks of a torch.distributed job read one release, although a switch or a retry comes between them", async () => {
  const own = await ownService();
  const weightsOf = (value) => {
    const tensor = ["U8", [2 ** 17], Buffer.alloc(2 ** 17, value)];
    return { "model.safetensors": safetensors({ a: tensor, b: tensor }) };
  };
  const { name } = await own.deployed(weightsOf(1));
  const env = {
    WARMSTART_URL: own.url,
    WARMSTART_KEY: OPERATOR_KEY,
    PYTHONPATH: "python",
    GLOO_SOCKET_IFNAME: "lo",
  };
  const meetingFile = join(scratch(), "ranks");
  const [first, second] = ["0", "1"].map((rank) => {
    const args = ["test/clients/with_ranks.py", name, rank, meetingFile];
    const child = spawn(PYTHON, args, { env, stdio: ["pipe", "ignore", "inherit", "pipe"] });
    onTestFinished(() => child.kill());
    const lines = createInterface(child.stdio[3])[Symbol.asyncIterator]();
    return async () => child.stdin.write("\n") && (await lines.next()).value;
  });
  expect(await first()).toBe("[1]");
  const moveTo = async (value) =>
    own.client.wait((await own.client.publish(folderWith(weightsOf(value)), name)).rollouts[0]);
  const failing = async (rank) => {
    own.proxies.global.onReads(() => ({ status: 404 }));
    expect(await rank()).toBe("failed");
    own.proxies.global.reset();
  };
  await moveTo(2);
  await failing(second);
  expect([await second(), await second(), await first()]).toEqual(["[1]", "[2]", "[2]"]);

  // A release that no rank could read does not bind the retries.
  await failing(first);
  await moveTo(3);
  expect([await second(), await first()]).toEqual(["[3]", "[3]"]);
});
