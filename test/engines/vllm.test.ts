// The plugin in vLLM's own engine and server, on the CPU. test/engines/vllm_on_pytorch stands in for the compiled kernels.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { sum } from "../../protocol/quantities.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { FaultProxy } from "../support/fault-proxy.ts";
import { scratch } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { freePort, launch, succeed, until } from "../support/processes.ts";
import { downloaded, SMOL } from "../support/real-models.ts";
import { useService } from "../support/service.ts";

const BIN = `${PYTHON_ENVIRONMENTS.vllm}/bin`;
/** Longer than a block of vLLM's prefix cache, which must not outlive an adapter's version. */
const PROMPT = "A cold worker waits for its weights. ".repeat(6).trim();
const SMALL_ENGINE = {
  enforce_eager: true,
  max_model_len: 64,
  block_size: 32,
  kv_cache_memory_bytes: 2 ** 25,
  kernel_config: { enable_jit_warmup: false },
};

const service = useService();
let packages, llamas, answers, real;
const llama = (name) => join(llamas, name);

beforeAll(async () => {
  [packages, llamas, real] = [scratch(), scratch(), await downloaded(SMOL)];
  // Installed, since vLLM finds its plugins by their entry points.
  const install = "install --quiet --no-deps --no-build-isolation --target".split(" ");
  await succeed(`${BIN}/pip`, [...install, packages, "./python", "./test/engines/vllm_on_pytorch"]);
  answers = JSON.parse(await succeed(`${BIN}/python`, ["test/engines/make_llamas.py", llamas, real, PROMPT]));
  expect(new Set(Object.values(answers)).size).toBe(Object.keys(answers).length);
});

const environmentWith = (key, more = {}) => ({
  PATH: process.env.PATH,
  HOME: scratch(),
  PYTHONPATH: packages,
  WARMSTART_URL: service.url,
  WARMSTART_KEY: key,
  WARMSTART_FORM: "plain",
  HF_HUB_OFFLINE: "1",
  // vLLM starts a process to inspect a model's class, unless it has the result here.
  VLLM_CACHE_ROOT: resolve(".tools/vllm-cache"),
  VLLM_NO_USAGE_STATS: "1",
  VLLM_HOST_IP: "127.0.0.1",
  VLLM_CPU_OMP_THREADS_BIND: "nobind",
  GLOO_SOCKET_IFNAME: "lo",
  OMP_NUM_THREADS: "1",
  TORCHDYNAMO_DISABLE: "1",
  ...more,
});

/** Gives a worker's key. */
async function deploy(endpoint, ...flags) {
  await service.cli.json(["deploy", endpoint, ...flags, "--wait"]);
  return (await service.client.createKey({ name: endpoint, role: "worker", endpoint })).key;
}

/** An endpoint that serves the first Llama, and goes to the second when it is rolled back. */
async function deployBoth(endpoint, ...flags) {
  await service.client.publish(llama("second"), endpoint);
  const key = await deploy(endpoint, "--model", endpoint, ...flags);
  const releases = [(await service.cli.json(["resolve", endpoint])).release];
  await service.cli.json(["publish", llama("first"), endpoint, "--wait"]);
  releases.unshift((await service.cli.json(["resolve", endpoint])).release);
  service.proxies.global.reset();
  return { key, releases };
}

const bytesIn = (folder, kind) =>
  sum(readdirSync(folder), (name) => (kind.test(name) ? statSync(join(folder, name)).size : 0));
const bytesReadByWorkers = () => sum(service.proxies.global.requests, (seen) => (seen.isSigned ? seen.down : 0));

test("a real model gives the logits that it gives from a folder, and each way to name a model loads its weights", async () => {
  await service.client.publish(real, "smol");
  for (const name of ["second", "pickled", "misleading"]) await service.client.publish(llama(name), `acme/${name}`);
  await service.client.publish(llama("config-only"), "acme/empty");
  const { version } = await service.client.publish(llama("first"), "acme/first:prod");
  const mounts = ["--model", "acme/first:prod", "--model", "acme/second=draft", "--model", "acme/pickled=old"];
  const [realKey, key] = [await deploy("smol", "--model", "smol"), await deploy("tiny", ...mounts)];
  const misleadingKey = await deploy("misleading", "--model", "acme/misleading");

  const by = (model, more = {}) => ({ key, model, load_format: "warmstart", ...more });
  const cases = {
    first: { key, model: llama("first") },
    second: { key, model: llama("second") },
    misleading: { key, model: llama("misleading") },
    endpoint: { key: OPERATOR_KEY, model: "warmstart://endpoints/tiny/" },
    version: { key: OPERATOR_KEY, model: `warmstart://models/acme/first@${version}` },
    name: by("acme/first"),
    tag: by("acme/first", { key: OPERATOR_KEY, revision: "prod" }),
    mount: by("acme/second"),
    subfolder: by("warmstart://", { model_loader_extra_config: { subfolder: "draft" } }),
    pickled: by("acme/pickled"),
    configOnly: by(llama("config-only")),
    staleFolder: by(llama("second")),
    loaderAlone: { key, model: llama("config-only"), is_loader_alone: true },
    throughHub: { key, model: "acme/second", is_loader_alone: true },
    draft: by("warmstart://", { draft: llama("second") }),
    headers: by("warmstart://", { key: misleadingKey }),
    headersBesideFolder: by(llama("misleading-config"), { key: misleadingKey }),
    hidden: by("smol"),
    noWeights: by("acme/empty", { key: OPERATOR_KEY }),
    noFolder: by("/no/such/folder"),
    badUri: by("warmstart://tiny"),
    otherFormat: by("warmstart://", { load_format: "safetensors" }),
  };
  const output = join(scratch(), "found.json");
  await succeed(`${BIN}/python`, ["test/engines/with_vllm.py", output, real, JSON.stringify(cases)], {
    env: environmentWith(realKey, {
      ENGINE_ARGS: JSON.stringify({ ...SMALL_ENGINE, logprobs_mode: "raw_logits", max_logprobs: -1 }),
      VLLM_ENABLE_V1_MULTIPROCESSING: "0",
      HF_HUB_OFFLINE: "0",
      HF_ENDPOINT: `${service.url}/hub`,
      HF_TOKEN: key,
    }),
  });

  const found = JSON.parse(readFileSync(output, "utf8"));
  expect(JSON.parse(found.printed)).toEqual({ text: " Paris" });
  expect(found.byPlugin).toEqual({ count: 2 * 49_152, hash: found.fromFolder.hash });
  const { first, second, misleading, ...others } = found.cases;
  expect(new Set([first, second, misleading]).size).toBe(3);
  expect(others).toEqual({
    endpoint: first,
    version: first,
    name: first,
    tag: first,
    mount: second,
    subfolder: second,
    pickled: first,
    configOnly: first,
    staleFolder: first,
    loaderAlone: first,
    throughHub: second,
    draft: second,
    headers: misleading,
    headersBesideFolder: misleading,
    hidden: expect.stringMatching(/^not_found: .*smol/),
    noWeights: expect.stringMatching(/^not_found: acme\/empty has no weights/),
    noFolder: 'not_found: There is no folder "/no/such/folder".',
    badUri: expect.stringMatching(/^invalid: .*warmstart:\/\/endpoints\/NAME/),
    otherFormat: expect.stringMatching(/^invalid: The load format safetensors cannot read/),
  });
});

test("vllm serve has its ranks fetch each byte once from one release, and follows its adapters' tags", async () => {
  for (const name of ["loras/pirate", "loras/spoilt", "loras/steady", "private/pirate"])
    await service.client.publish(llama("pirate-1"), name);
  await service.client.publish(llama("config-only"), "loras/no-adapter");
  const { key } = await deployBoth("chat", "--allow", "loras/*");
  const [port, front] = [await freePort(), await FaultProxy.start(service.url)];
  onTestFinished(() => front.stop());
  const flags = Object.entries({
    ...SMALL_ENGINE,
    dtype: "float32",
    tensor_parallel_size: 2,
    enable_lora: true,
    host: "127.0.0.1",
    port,
  })
    .map(([name, value]) => [`--${name}`, typeof value === "object" ? JSON.stringify(value) : String(value)])
    .flatMap(([flag, value]) => (value === "true" ? [flag] : [flag, value]));
  const server = launch(`${BIN}/vllm`, ["serve", "warmstart://", "--load-format", "warmstart", ...flags], {
    env: environmentWith(key, { WARMSTART_URL: front.url, VLLM_ALLOW_RUNTIME_LORA_UPDATING: "1" }),
  });
  onTestFinished(() => server.stop());
  const isOver = () => server.child.exitCode !== null;

  // The endpoint switches once the download has begun, which is long before the ranks start.
  await until("the download begins", () => isOver() || bytesReadByWorkers() > 0, 300_000);
  await service.cli.json(["rollback", "chat"]);
  await until("vLLM is up", async () => isOver() || (await fetch(`http://127.0.0.1:${port}/health`)).ok, 600_000);
  expect(isOver(), server.output()).toBe(false);

  async function ask(model) {
    const response = await fetch(`http://127.0.0.1:${port}/v1/completions`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ model, prompt: PROMPT, max_tokens: 3, temperature: 0 }),
    });
    return response.ok ? (await response.json()).choices[0].text : response.status;
  }
  expect(await ask("warmstart://"), server.output()).toBe(answers.first);
  expect(bytesReadByWorkers()).toBe(bytesIn(llama("first"), /./));

  const adapters = ["loras/pirate", "loras/pirate", "loras/spoilt", "loras/steady"];
  expect(await Promise.all(adapters.map(ask)), server.output()).toEqual(adapters.map(() => answers["pirate-1"]));
  const unknown = [
    "private/pirate",
    "loras/absent",
    "loras/no-adapter",
    "loras/pirate:no-tag",
    "a/../b",
    "x".repeat(9000),
  ];
  expect(await Promise.all(unknown.map(ask))).toEqual(unknown.map(() => 404));

  await service.client.publish(llama("too-wide"), "loras/spoilt");
  const { version } = await service.client.publish(llama("pirate-2"), "loras/pirate");
  const seen = new Set();
  await until("the new adapter answers", async () => {
    for (const answer of await Promise.all([ask("loras/pirate"), ask("loras/pirate")])) seen.add(answer);
    expect([...seen], server.output().slice(-3000)).toContain(answers["pirate-2"]);
    return true;
  });
  expect(await ask(`loras/pirate@${version.slice(0, 8)}`)).toBe(answers["pirate-2"]);
  await until("a version that cannot be loaded is refused", async () => (await ask("loras/spoilt")) === 400);
  expect(await ask("loras/steady")).toBe(answers["pirate-1"]);

  front.reset();
  front.rule = () => ({ status: 503 });
  await until("a loaded adapter is checked in an outage", async () => {
    seen.add(await ask("loras/steady"));
    return front.requests.length > 0;
  });
  expect(seen).toEqual(new Set([answers["pirate-1"], answers["pirate-2"]]));
  expect(await ask("loras/absent")).toBe(500);
  front.reset();

  await service.cli.json(["deploy", "chat", "--allow", "loras/steady"]);
  await until("an adapter that is no longer allowed is not found", async () => (await ask("loras/pirate")) === 404);
  expect([await ask("loras/steady"), await ask("warmstart://")]).toEqual([answers["pirate-1"], answers.first]);
});

test("ranks that are started apart share one download, and refuse to load two releases", async () => {
  const { key, releases } = await deployBoth("apart");
  const folder = scratch();
  const outcomes = await Promise.all(
    [0, 1].map(async (rank) => {
      const output = join(folder, `${rank}.json`);
      const args = [output, join(folder, "meeting"), String(rank), releases[rank], releases[0]];
      await succeed(`${BIN}/python`, ["test/engines/with_vllm_rank.py", ...args], {
        env: environmentWith(key, { RANK: String(rank), LOCAL_RANK: String(rank), WORLD_SIZE: "2" }),
      });
      return JSON.parse(readFileSync(output, "utf8"));
    }),
  );
  expect(outcomes).toEqual([0, 1].map(() => [expect.stringContaining("different releases"), expect.any(Array)]));
  expect(outcomes[0][1]).not.toEqual(outcomes[1][1]);
  // Each rank has read the config and the tokenizer for itself, before they met.
  expect(bytesReadByWorkers()).toBeLessThan(2 * bytesIn(llama("first"), /safetensors$/));
});
