import { chmodSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { BIN } from "../support/cli.ts";
import { folderWith, fresh, scratch } from "../support/files.ts";
import { launch, succeed } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();
const PYTHON = `${PYTHON_ENVIRONMENTS.clients}/bin/python`;

const WRITE_MODELS = `
import sys, numpy as np, safetensors.numpy
weights = {"linear.weight": np.float32([[1, 2], [3, 4]]), "linear.bias": np.float32([10, 20])}
safetensors.numpy.save_file(weights, sys.argv[1] + "/model.safetensors")
np.savez(sys.argv[2] + "/style.npz", up=np.float32([[100], [200]]), down=np.float32([[1, 1]]))
`;

test("the handler loads its model, fetches a LoRA and uploads its output, with a worker's key", async () => {
  const [model, loras, back] = [scratch(), scratch(), scratch()];
  await succeed(PYTHON, ["-c", WRITE_MODELS, model, loras]);
  await service.client.publish(model, "linear");
  await service.client.publish(loras, "loras");
  await service.cli.json("deploy linear --model linear --allow loras --wait".split(" "));
  const { key } = await service.cli.json(
    "key create worker --role worker --endpoint linear --write vol://global/outputs".split(" "),
  );
  const env = { ...service.cli.env, WARMSTART_KEY: key, PYTHONPATH: resolve("python"), LORA_DIR: scratch() };
  const handle = async (input) =>
    JSON.parse(await succeed(PYTHON, ["examples/handler.py", "--test_input", JSON.stringify({ input })], { env }));

  const { output } = await handle({ x: [1, 2], lora: "style.npz" });
  await service.client.copy(output, join(back, "y"));
  expect(JSON.parse(readFileSync(join(back, "y"), "utf8"))).toEqual([315, 631]);
  expect(await handle({ x: [1, 2], lora: "unknown.npz" })).toEqual({ error: expect.stringContaining("unknown.npz") });
});

describe("the pipeline", () => {
  async function setUp() {
    const model = fresh("model");
    const { version: first } = await service.client.publish(folderWith({ w: fresh("first") }), `${model}:staging`);
    await service.client.tag(`${model}:staging`, "production");
    for (const tag of ["staging", "production"])
      await service.cli.json(["deploy", `${model}-${tag}`, "--model", `${model}:${tag}`, "--wait"]);
    const bin = folderWith({ warmstart: `#!/bin/sh\nexec "${process.execPath}" "${BIN}" "$@"\n` });
    chmodSync(join(bin, "warmstart"), 0o755);
    const env = { ...service.cli.env, PATH: `${bin}:${process.env.PATH}` };
    const promote = (...args) =>
      launch("examples/promote.sh", [folderWith({ w: fresh("next") }), model, ...args], { env }).finished;
    const served = async (tag) => (await service.client.resolve({ endpoint: `${model}-${tag}` })).models[0].version;
    return { model, first, promote, served, env };
  }

  test("promotes the version that staging serves", async () => {
    const { model, first, promote, served } = await setUp();
    const { code, stderr } = await promote(`${model}-staging`);
    expect(code, stderr).toBe(0);
    expect(await served("production")).toBe(await served("staging"));
    expect(await served("production")).not.toBe(first);
  });

  test("promotes a canary that passes its check, and rolls back one that fails it", async () => {
    const { model, first, promote, served, env } = await setUp();
    const { release: live } = await service.client.deploy(`${model}-production`, { canary: 10 });
    env.CANARY_CHECK = "false";
    expect(await promote(`${model}-staging`)).toMatchObject({ code: 1, stderr: expect.stringMatching(/rolled back/) });
    expect(await service.client.status(`${model}-production`)).toMatchObject({ live: { id: live }, rolledBack: true });
    env.CANARY_CHECK = "true";
    expect(await promote(`${model}-staging`)).toMatchObject({ code: 0 });
    expect((await service.client.status(`${model}-production`)).live.switchedBy.action).toBe("promote");
    expect(await served("production")).not.toBe(first);
  });

  test("leaves a canary that is newer than the one that failed its check", async () => {
    const { model, promote, env } = await setUp();
    await service.client.deploy(`${model}-production`, { canary: 10 });
    const newer = `warmstart publish ${folderWith({ w: fresh("newer") })} ${model}:production --wait`;
    env.CANARY_CHECK = join(folderWith({ check: `#!/bin/sh\n${newer}\nexit 1\n` }), "check");
    chmodSync(env.CANARY_CHECK, 0o755);
    expect((await promote(`${model}-staging`)).stderr).toMatch(/Nothing was changed/);
    expect((await service.client.status(`${model}-production`)).next.state).toBe("canary");
  });

  test("promotes nothing if another version is served, the smoke test fails, or either tag has moved", async () => {
    const { model, first, promote, served } = await setUp();
    expect(await promote(`${model}-production`)).toMatchObject({ code: 1, stderr: expect.stringMatching(/Nothing/) });
    expect(await promote(`${model}-staging`, "false")).toMatchObject({ code: 1 });
    expect(await served("production")).toBe(first);
    const overtaking = ["warmstart", "publish", folderWith({ w: fresh("newer") }), `${model}:staging`, "--wait"];
    expect(await promote(`${model}-staging`, ...overtaking)).toMatchObject({ code: 1 });
    expect(await served("production")).toBe(first);
    const hotfix = ["warmstart", "publish", folderWith({ w: fresh("hotfix") }), `${model}:production`, "--wait"];
    expect(await promote(`${model}-staging`, ...hotfix)).toMatchObject({ code: 1 });
    expect(await served("production")).not.toBe(await served("staging"));
  });
});
