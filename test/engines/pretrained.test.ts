// `from_pretrained` against the libraries' own loading from a folder. The tests share one process, for its imports.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, MIB, pathsIn, scratch, seeded } from "../support/files.ts";
import { pythonSession } from "../support/python-session.ts";
import { downloaded, SMOL } from "../support/real-models.ts";
import { useService } from "../support/service.ts";

const service = useService();
let python;
let temporary;

beforeAll(async () => {
  temporary = scratch();
  python = pythonSession("torch", {
    ...service.cli.env,
    PYTHONPATH: ["python", "test/engines"].map((folder) => resolve(folder)).join(":"),
    HF_HUB_OFFLINE: "1",
    TMPDIR: temporary,
  });
  await python.run(`
    import os, runpy, warmstart
    from diffusers import DiffusionPipeline, UNet2DConditionModel
    from transformers import AutoConfig, AutoModelForCausalLM as Model, AutoProcessor, AutoTokenizer
    from tiny_models import *
    from warmstart import from_pretrained
    from warmstart.prefetching import client, start

    def restart(**variables):
        """Forgets all that a new process would not know."""
        for child in start._children:
            child.kill()
            child.wait()
        client._prefetchers.clear()
        for name in ("WARMSTART_RELEASES", "WARMSTART_CACHE"):
            os.environ.pop(name, None)
        os.environ.update(variables)`);
});
afterAll(async () => {
  expect(await python.end()).toBe(0);
  expect(readdirSync(temporary).filter((name) => name.startsWith("warmstart"))).toEqual([]);
});

const bytesRead = () => service.proxies.global.bytesRead;
const sizeOf = (folder, pattern) =>
  pathsIn(folder).reduce((total, path) => total + (pattern.test(path) && statSync(join(folder, path)).size), 0);

/** Runs code that saves a model in `folder`, and publishes that. */
async function published(code, { folder = scratch(), name = fresh("model") } = {}) {
  await python.run(code, { folder });
  for (const rollout of (await service.client.publish(folder, name)).rollouts) await service.client.wait(rollout);
  return { name, folder };
}

/** The process then is a new worker of the endpoint. */
async function deploy(models, request = {}) {
  const endpoint = fresh("endpoint");
  await service.client.wait({
    endpoint,
    release: (await service.client.deploy(endpoint, { models, ...request })).release,
  });
  const { key } = await service.client.createKey({ name: endpoint, role: "worker", endpoint });
  await service.settle();
  await python.run("restart(WARMSTART_KEY=key, WARMSTART_URL=url)", { key, url: service.url, endpoint });
  return endpoint;
}

async function deployed(code, options) {
  const model = await published(code, options);
  return { ...model, endpoint: await deploy([model.name], { compact: false }) };
}

test("the real model gives the same logits as from its folder, and the example worker answers", async () => {
  const { folder, endpoint } = await deployed("pass", { folder: await downloaded(SMOL) });
  const code = `
    worker = runpy.run_path("examples/transformers_worker.py")
    answer = worker["handler"]({"input": {"prompt": "What is the capital of France?", "max_new_tokens": 8}})
    [is_same(worker.pop("model"), Model.from_pretrained(folder)), answer]`;
  expect(await python.run(code)).toEqual([true, { text: expect.stringContaining("Paris") }]);
  const size = sizeOf(folder, /\.(json|txt|safetensors)$/);
  // A read that falls behind is taken over, and loses the block that it was in.
  expect(bytesRead() / size).toBeCloseTo(1, 1);
  const coldStarts = async () => (await service.call("GET", `/cold-starts?endpoint=${endpoint}`)).body.total;
  await expect.poll(coldStarts, { timeout: 10_000 }).toMatchObject({ count: 1, bytesFetched: size });
});

test("a pipeline with a LoRA gives the same image, in the example worker too, and takes only its own variant", async () => {
  const loras = scratch();
  await python.run("pass", { loras });
  const { name, folder } = await published("save_pipeline(folder, loras)", {
    folder: folderWith({ "all-in-one.ckpt": seeded("single file", 5000) }),
  });
  await service.client.publish(loras, "loras");
  await deploy([name], { allow: ["loras"], compact: false });
  const code = `
    os.environ["LORA_DIR"] = dir
    worker = runpy.run_path("examples/diffusers_worker.py")
    ours, theirs = worker["pipeline"], DiffusionPipeline.from_pretrained(folder)
    plain = image_of(theirs)
    theirs.load_lora_weights(f"{loras}/style.safetensors")
    with worker["styled"]("style.safetensors"):
        styled = image_of(ours)
    answer = worker["handler"]({"input": {"prompt": "a cat", "steps": 1}})
    [torch.equal(styled, image_of(theirs)), torch.equal(styled, plain), torch.equal(image_of(ours), plain), answer]`;
  expect(await python.run(code, { dir: scratch() })).toEqual([
    true,
    false,
    true,
    { png: expect.stringMatching(/^iVBOR/) },
  ]);
  expect(bytesRead()).toBe(sizeOf(folder, /^(?!.*fp16.*safetensors$|all-in-one)/) + sizeOf(loras, /./));

  service.proxies.global.reset();
  const parts = `
    restart()
    unet = from_pretrained(UNet2DConditionModel, subfolder="unet", variant="fp16")
    ours = from_pretrained(DiffusionPipeline, variant="fp16", dtype=torch.float32, unet=unet)
    torch.equal(image_of(ours), image_of(DiffusionPipeline.from_pretrained(folder, variant="fp16", dtype=torch.float32)))`;
  expect(await python.run(parts)).toBe(true);
  expect(bytesRead()).toBe(sizeOf(folder, /fp16.*safetensors$/));
});

const SAVE = "llama(1).save_pretrained(folder)";
const SHARDED = "llama(2).save_pretrained(folder, max_shard_size='100KB')";
const VARIANTS = `${SAVE}; llama(3).save_pretrained(folder, variant='other', max_shard_size='1MB')`;
const BOTH = `${SAVE}; save_bin(llama(4), folder)`;
const WEIGHTS = /\.safetensors$/;

test.each([
  ["tied weights, beside a .bin", BOTH, "", WEIGHTS],
  ["shards that are cast", SHARDED, "dtype=torch.float32", WEIGHTS],
  ["a variant", VARIANTS, "variant='other'", /other.*safetensors$/],
  ["a device map", SHARDED, "device_map='auto'", WEIGHTS],
  ["only a .bin", "save_bin(llama(5), folder)", "", /\.bin$/],
  ["the .bin by choice", BOTH, "use_safetensors=False", /\.bin$/],
  ["no memory mapping", SHARDED, "disable_mmap=True", WEIGHTS],
  ["its own code", "save_with_code(llama(6), folder)", "trust_remote_code=True", /\.(safetensors|py|jinja)$|tokenizer/],
  ["an adapter", `${SAVE}; save_adapter(llama(1), folder)`, "", WEIGHTS],
])("a model with %s is as from its folder, and only its files cross", async (_, save, options, read) => {
  const { folder } = await deployed(`${save}; tokenizer('a').save_pretrained(folder)`);
  const code = `
    ours, theirs = from_pretrained(Model, ${options}), Model.from_pretrained(folder, ${options})
    is_tied = ours.lm_head.weight is ours.model.embed_tokens.weight
    [is_same(ours, theirs), is_tied, ours.generation_config.max_new_tokens == theirs.generation_config.max_new_tokens]`;
  expect(await python.run(code)).toEqual([true, true, true]);
  expect(bytesRead()).toBe(sizeOf(folder, read) + sizeOf(folder, /^(?!tokenizer).*(config|index.*)\.json$/));
  expect(sizeOf(temporary, /^warmstart.*\.(safetensors|bin)$/)).toBe(0);
});

test("a tokenizer, a processor and a configuration fetch no weights", async () => {
  const { folder } = await deployed(`
    ${SAVE}
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 5})
    transformers.CLIPProcessor(images, tokenizer("a", "b")).save_pretrained(folder)`);
  expect(await python.run("from_pretrained(AutoConfig, num_hidden_layers=1).num_hidden_layers")).toBe(1);
  expect(bytesRead()).toBe(sizeOf(folder, /config\.json$/));
  const code = `
    words, chat = from_pretrained(AutoTokenizer, padding_side="left"), [{"role": "user", "content": "b"}]
    texts = [words.apply_chat_template(chat, tokenize=False, chat_template=name) for name in ("default", "terse")]
    [words.encode("b a"), words.padding_side, texts, from_pretrained(AutoProcessor).image_processor.size["shortest_edge"]]`;
  expect(await python.run(code)).toEqual([[2, 1], "left", ["user: b", "b"], 5]);
  expect(bytesRead()).toBe(sizeOf(folder, /\.(json|jinja)$/));
});

test("all that a process loads is of one release, however it is named, although a switch comes in between", async () => {
  const { name, folder, endpoint } = await deployed(`${SAVE}; tokenizer('old').save_pretrained(folder)`);
  expect(await python.run("from_pretrained(AutoTokenizer).encode('old')")).toEqual([1]);
  await published(SHARDED, { name });
  const code = `
    choices = [{}, {"model": name}, {"endpoint": endpoint}]
    [is_same(from_pretrained(Model, **choice), Model.from_pretrained(old)) for choice in choices]`;
  expect(await python.run(code, { old: folder, name, endpoint })).toEqual([true, true, true]);
  expect(await python.run("restart(); is_same(from_pretrained(Model), Model.from_pretrained(folder))")).toBe(true);
});

test("mounts are chosen by subfolder or by model, and errors name the model and no temporary path", async () => {
  const [base, adapter] = [await published(SAVE), await published("save_adapter(llama(1), folder)")];
  await deploy([`${base.name}=llm`, `${adapter.name}=style`]);
  const code = `
    warmstart.prefetch()
    ours = from_pretrained(peft.PeftModel, from_pretrained(Model, subfolder="llm"), model=adapter["name"])
    is_same(ours, peft.PeftModel.from_pretrained(Model.from_pretrained(base["folder"]), adapter["folder"]))`;
  expect(await python.run(code, { base, adapter })).toBe(true);
  await expect(python.run("from_pretrained(Model)")).rejects.toThrow(/no files at its top.*"llm", "style"/);
  await expect(python.run("from_pretrained('llm')")).rejects.toThrow(/not a class/);
  await expect(python.run("from_pretrained(Model, subfolder='llm', variant='none')")).rejects.toThrow(
    new RegExp(`^OSError: .*model.none.safetensors.* directory ${base.name}\\.$`),
  );
  service.proxies.global.onReads(() => ({ status: 404 }));
  await expect(python.run("from_pretrained(Model, subfolder='llm')")).rejects.toThrow(
    /^WarmstartError: Cannot read "llm\/model.safetensors"/,
  );
});

test("a model that is offloaded to the disk runs", async () => {
  await deployed(SHARDED);
  const code = `
    places = {"model.embed_tokens": "cpu", "lm_head": "cpu", "model.rotary_emb": "cpu", "model.norm": "cpu", "model.layers": "disk"}
    is_same(from_pretrained(Model, device_map=places), Model.from_pretrained(folder, device_map=places))`;
  expect(await python.run(code)).toBe(true);
});

test("a load goes on when the prefetch is killed under it", async () => {
  await deployed(SAVE);
  await python.run("from_pretrained(AutoConfig)");
  let helper;
  // Only the load asks for the second block, and that may come in one read with the first.
  service.proxies.global.onReads(({ last }) => {
    if (last < MIB || !helper) return;
    process.kill(helper, "SIGKILL");
    helper = undefined;
    return { reset: true };
  });
  helper = await python.run("warmstart.prefetch(include='*.safetensors', max_memory=1); start._children[-1].pid");
  const code = "[is_same(from_pretrained(Model), Model.from_pretrained(folder)), start._children[-1].wait(60)]";
  expect(await python.run(code)).toEqual([true, -9]);
});

test("a disk cache serves the next worker, also while the service is away, and is checked", async () => {
  const { folder } = await deployed(`${SHARDED}; tokenizer('a').save_pretrained(folder)`);
  const [api, cache] = [await FaultProxy.start(service.url), scratch()];
  onTestFinished(() => api.stop());
  const startWorker = (first) =>
    python.run(
      `restart(WARMSTART_CACHE=cache, WARMSTART_URL=url); ${first}
[is_same(from_pretrained(Model), Model.from_pretrained(folder)), from_pretrained(AutoTokenizer).encode("a")]`,
      { cache, url: api.url },
    );
  for (const first of ["warmstart.prefetch()", "pass"]) expect(await startWorker(first)).toEqual([true, [1]]);
  expect(bytesRead()).toBe(sizeOf(folder, /./));

  const blobs = pathsIn(join(cache, "blobs")).map((name) => join(cache, "blobs", name));
  const blob = blobs.find((path) => readFileSync(path).includes('embed_tokens.weight":{'));
  await python.run("os.chmod(blob, 0o644); Path(blob).write_bytes(Path(blob).read_bytes()[:-2] + b'xx')", { blob });
  expect(await startWorker("pass")).toEqual([true, [1]]);
  api.stop();
  for (const first of ["warmstart.prefetch()", "pass"]) expect(await startWorker(first)).toEqual([true, [1]]);
});

test("tensors go to a device, piece by piece through its buffers", async () => {
  await deployed(SAVE);
  const code = `
    from warmstart.memory.device import Uploader
    sources = [torch.randn(5_000_001, 2), torch.tensor(1.5).bfloat16(), torch.empty(0, 3)]

    def uploaded(source):
        raw = memoryview(source.view(-1).view(torch.uint8).numpy())
        return Uploader("cpu").upload(source, lambda at, buffer: buffer.__setitem__(slice(None), raw[at : at + len(buffer)]))

    places = lambda device: list({tensor.device.type for _, tensor in warmstart.tensors("torch", device=device)})
    [[torch.equal(uploaded(each), each) for each in sources], places("meta"), warmstart.prefetch(), places("meta")]`;
  expect(await python.run(code)).toEqual([[true, true, true], ["meta"], null, ["meta"]]);
  await expect(python.run("places('cuda:99')")).rejects.toThrow(
    /^WarmstartError: PyTorch cannot use the device cuda:99/,
  );
});
