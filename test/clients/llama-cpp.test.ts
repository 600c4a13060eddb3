import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { BIN } from "../support/cli.ts";
import { folderWith, pathsIn, scratch, seeded } from "../support/files.ts";
import { freePort, launch, ready, succeed } from "../support/processes.ts";
import { requireProgram } from "../support/servers.ts";
import { useService } from "../support/service.ts";
import { ggufStart, uint32, uint64, withLength } from "../support/weights.ts";

const service = useService();
const [UINT32, FLOAT32, STRING, ARRAY] = [4, 6, 8, 9].map(uint32);
const WIDTH = 32;
const ALIGNMENT = 32;
const BYTE_TOKENS = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
const TOKENS = ["<unk>", "<s>", "</s>", ...BYTE_TOKENS];

function floats(values) {
  return Buffer.from(Float32Array.from(values).buffer);
}

/** A Llama of one layer, with arbitrary weights. It is the least that llama.cpp will load and run. */
function tinyLlama() {
  const values = Object.entries({
    "general.architecture": [STRING, withLength("llama")],
    "llama.context_length": [UINT32, uint32(256)],
    "llama.embedding_length": [UINT32, uint32(WIDTH)],
    "llama.feed_forward_length": [UINT32, uint32(WIDTH)],
    "llama.block_count": [UINT32, uint32(1)],
    "llama.attention.head_count": [UINT32, uint32(1)],
    "llama.attention.layer_norm_rms_epsilon": [FLOAT32, floats([1e-5])],
    "tokenizer.ggml.model": [STRING, withLength("llama")],
    "tokenizer.ggml.tokens": [ARRAY, STRING, uint64(TOKENS.length), ...TOKENS.map(withLength)],
  });
  const norms = ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"];
  const matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
  const tensors = [
    ["token_embd", [WIDTH, TOKENS.length]],
    ...norms.map((name) => [name, [WIDTH]]),
    ...matrices.map((name) => [`blk.0.${name}`, [WIDTH, WIDTH]]),
  ];
  let count = 0;
  const descriptions = tensors.flatMap(([name, shape]) => {
    const offset = 4 * count;
    count += shape.reduce((a, b) => a * b);
    return [withLength(`${name}.weight`), uint32(shape.length), ...shape.map(uint64), uint32(0), uint64(offset)];
  });
  const header = Buffer.concat([
    ggufStart(tensors.length, values.length),
    ...values.flatMap(([name, value]) => [withLength(name), ...value]),
    ...descriptions,
  ]);
  const weights = floats([...seeded("weights", count)].map((byte) => byte / 1000));
  return Buffer.concat([header, Buffer.alloc(-header.length & (ALIGNMENT - 1)), weights]);
}

test("llama.cpp downloads a model with -hf, from an S3 store, and runs it", async () => {
  const { client, url, proxies } = service;
  const gguf = tinyLlama();
  const { version } = await client.publish(folderWith({ "tiny-F32.gguf": gguf }), "acme/tiny");
  const { key } = await client.createKey({ name: "llama", role: "read" });
  const cache = scratch();
  proxies.global.reset();
  const flags = ["--prompt", "hi", "--n-predict", "1", "--threads", "1", "--no-conversation"];
  await succeed(requireProgram("llama"), ["-hf", "acme/tiny:F32", ...flags], {
    env: { HOME: scratch(), LLAMA_CACHE: cache, MODEL_ENDPOINT: `${url}/hub/r/eu-1`, HF_TOKEN: key },
  });
  expect(readFileSync(join(cache, "models--acme--tiny/snapshots", version, "tiny-F32.gguf")).equals(gguf)).toBe(true);
  const fromLlama = proxies.global.requests.filter(({ headers }) => headers["user-agent"]?.startsWith("llama-cpp"));
  expect(fromLlama.map(({ method, status }) => [method, status])).toEqual([["GET", 200]]);
});

/** Starts a llama-server, and gives the tokens that it generates, with their probabilities. */
async function generate(program, args, env) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const server = launch(program, [...args, "--port", `${port}`, "--threads", "1"], { env });
  onTestFinished(() => server.stop());
  await ready(server, "llama-server answers", async () => (await fetch(`${url}/health`)).ok);
  const request = { prompt: "hi", n_predict: 4, temperature: 0, n_probs: 1, ignore_eos: true };
  const reply = await fetch(`${url}/completion`, { method: "POST", body: JSON.stringify(request) });
  const { completion_probabilities: tokens } = await reply.json();
  await server.stop();
  return tokens;
}

test("the example worker pulls one model of a release, split or whole, and generates what the local file does", async () => {
  const programs = dirname(requireProgram("llama"));
  const source = folderWith({ "tiny-whole.gguf": tinyLlama(), "mmproj-whole.gguf": tinyLlama(), "README.md": "Tiny" });
  const whole = join(source, "tiny-whole.gguf");
  mkdirSync(join(source, "in parts"));
  await succeed(`${programs}/llama-gguf-split`, ["--split-max-tensors", "4", whole, `${source}/in parts/tiny-split`]);
  await service.client.publish(source, "tiny");
  await service.cli.json("deploy tiny --model tiny --wait".split(" "));
  const { key } = await service.client.createKey({ name: "tiny", role: "worker", endpoint: "tiny" });
  const [bin, dir] = [scratch(), scratch()];
  symlinkSync(BIN, join(bin, "warmstart"));
  const PATH = [bin, dirname(process.execPath), process.env.PATH, programs].join(":");
  const env = { ...service.cli.env, PATH, WARMSTART_KEY: key, MODEL_DIR: dir };

  const expected = await generate(`${programs}/llama-server`, ["--model", whole], env);
  expect(expected).toHaveLength(4);
  expect(await generate("examples/llama-cpp.sh", [], { ...env, GGUF: "*split*" })).toEqual(expected);
  expect(pathsIn(dir)).toEqual([1, 2, 3].map((part) => `in parts/tiny-split-0000${part}-of-00003.gguf`));
  expect(await generate("examples/llama-cpp.sh", [], { ...env, GGUF: "*whole.gguf" })).toEqual(expected);
  expect(await launch("examples/llama-cpp.sh", [], { env }).finished).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("Set GGUF to choose"),
  });
});
