// Needs Python and huggingface.co, so it runs by itself: npm run test:models

import { spawn } from "node:child_process";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { expect, onTestFinished, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../tools/find-program.mjs";
import { contentsOf, folderWith, scratch } from "./support/files.ts";
import { OPERATOR_KEY } from "./support/installation.ts";
import { downloaded, SMOL } from "./support/real-models.ts";
import { python, s3Access } from "./support/s3.ts";
import { ownService, useService } from "./support/service.ts";
import { safetensors } from "./support/weights.ts";

const PYTHON = `${PYTHON_ENVIRONMENTS.torch}/bin/python`;
const MINI = "sentence-transformers/all-MiniLM-L6-v2";

const service = useService({ direct: true });

test.each([MINI, SMOL])(
  "%s is published from the Hub's cache, and pulled byte for byte from the global volume and then the region's",
  async (repo) => {
    const snapshot = await downloaded(repo);
    const expected = await contentsOf(snapshot);
    expect(expected).toHaveProperty(["model.safetensors"]);
    await service.cli.json(["publish", snapshot, repo]);
    const endpoint = repo.split("/")[1];
    for (const [flags, from, notFrom] of [
      [[], "global", "network"],
      [["--regions", "eu-1", "--wait"], "network", "global"],
    ]) {
      await service.cli.json(["deploy", endpoint, "--model", repo, ...flags]);
      const dir = scratch();
      const { sources, bytesFetched } = await service.cli.json([
        "pull",
        dir,
        "--endpoint",
        endpoint,
        "--region",
        "eu-1",
      ]);
      expect(sources).toMatchObject({ [from]: bytesFetched, [notFrom]: 0 });
      expect(await contentsOf(dir)).toEqual(expected);
    }
  },
);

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
