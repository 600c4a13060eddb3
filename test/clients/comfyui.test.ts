// ComfyUI's makers publish no package, so the extension runs in the stand-in in comfyui/, started by the example worker.

import { cpSync, existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, pathsIn, scratch } from "../support/files.ts";
import { freePort, launch, ready, until } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService();
/** The files hold text, which is easier to compare than tensors. */
const FORCE = { force: true };
const weights = (name) => name.padEnd(1000, ".");
const filesNamed = (...names) => Object.fromEntries(names.map((name) => [name, weights(name)]));
const lora = (name) => ["loras", `${name}.safetensors`];
const LORAS = filesNamed("a.safetensors", "b.safetensors", "styles/é c.safetensors", "notes.txt");
const BASE = filesNamed("checkpoints/sd.safetensors", "unet/flux.safetensors", "embeddings/blurry.pt");

/** A lazy endpoint with two mounts, and a ComfyUI folder that has one LoRA of its own. */
async function setUp() {
  const [name, loras] = [fresh("images"), fresh("loras")];
  await service.client.publish(folderWith(BASE), name, FORCE);
  await service.client.publish(folderWith(LORAS), loras, FORCE);
  await service.client.wait({
    endpoint: name,
    release: (await service.client.deploy(name, { models: [name, `${loras}=loras`], lazy: true })).release,
  });
  const { key } = await service.client.createKey({ name, role: "worker", endpoint: name });
  const home = folderWith({ "models/loras/mine.safetensors": "mine" });
  cpSync("test/clients/comfyui", home, { recursive: true });
  mkdirSync(join(home, "custom_nodes"));

  async function start(variables) {
    const port = await freePort();
    const PATH = `${PYTHON_ENVIRONMENTS.clients}/bin:${process.env.PATH}`;
    const env = { ...service.cli.env, PATH, WARMSTART_KEY: key, ...variables };
    const server = launch("examples/comfyui.sh", [home, "--port", `${port}`], { env });
    onTestFinished(() => server.stop());
    await ready(server, "ComfyUI listens", async () => server.output().includes("Listening"));
    const ask = async (...request) =>
      (await fetch(`http://127.0.0.1:${port}`, { method: "POST", body: JSON.stringify(request) })).json();
    return { server, ask };
  }
  return { name, loras, home, start, fetched: () => pathsIn(join(home, "models/warmstart")) };
}

test("pickers list the library beside local files, and only the files that a workflow loads are fetched", async () => {
  const { home, start, fetched } = await setUp();
  folderWith({ "models/loras/b.safetensors": "my own b" }, home);
  const { ask } = await start();
  expect(await ask("list", "loras")).toEqual(["a", "b", "mine", "styles/é c"].map((name) => `${name}.safetensors`));
  for (const kind of ["unet", "diffusion_models"]) expect(await ask("list", kind)).toEqual(["flux.safetensors"]);
  expect(Object.keys(await ask("scan", "loras"))).toHaveLength(4);
  expect(await ask("run", lora("a"), lora("unknown"))).toEqual({ error: "unknown.safetensors is not in the list." });
  expect(await ask("script", "loras", "../checkpoints/sd.safetensors")).toHaveProperty("error");
  expect(fetched()).toEqual([]);

  const others = [
    ["diffusion_models", "flux.safetensors"],
    ["embeddings", "blurry"],
    ["embeddings", "unknown"],
  ];
  expect((await ask("run", lora("styles/é c"), lora("b"), ...others)).outputs).toEqual([
    LORAS["styles/é c.safetensors"],
    "my own b",
    BASE["unet/flux.safetensors"],
    BASE["embeddings/blurry.pt"],
    null,
  ]);
  expect(fetched()).toEqual(["embeddings/blurry.pt", "loras/styles/é c.safetensors", "unet/flux.safetensors"]);
});

test("the disk keeps to its cap, except for the files that a workflow or a script is loading", async () => {
  const dir = scratch();
  const { ask } = await (await setUp()).start({ WARMSTART_LIBRARY: dir, WARMSTART_LIBRARY_SIZE: "1.5 kb" });
  const both = [LORAS["a.safetensors"], LORAS["b.safetensors"]];
  expect((await ask("run", lora("a"), lora("b"))).outputs).toEqual(both);
  expect(pathsIn(dir)).toHaveLength(1);
  await ask("run", ["checkpoints", "sd.safetensors"]);
  expect(pathsIn(dir)).toEqual(["checkpoints/sd.safetensors"]);
  expect(await ask("script", "loras", "a.safetensors", "b.safetensors")).toEqual(both);
  expect(pathsIn(dir)).toHaveLength(1);
});

test("a changed file replaces what ComfyUI has cached, and a release that leaves it alone does not", async () => {
  const { loras, start } = await setUp();
  const { ask } = await start();
  async function publish(files, added) {
    await service.client.publish(folderWith({ ...LORAS, ...files, [added]: "new" }), loras, FORCE);
    await until("the picker has the new file", async () => (await ask("list", "loras")).includes(added));
  }
  expect(await ask("run", lora("a"))).toEqual({ outputs: [LORAS["a.safetensors"]], loaded: 1 });
  await publish({}, "d.safetensors");
  expect(await ask("run", lora("a"))).toEqual({ outputs: [LORAS["a.safetensors"]], loaded: 0 });
  await publish({ "a.safetensors": "retrained" }, "e.safetensors");
  expect(existsSync((await ask("scan", "loras"))["a.safetensors"])).toBe(false);
  expect(await ask("run", lora("a"))).toEqual({ outputs: ["retrained"], loaded: 1 });
  expect(await ask("run", lora("a"))).toEqual({ outputs: ["retrained"], loaded: 0 });
  expect(readFileSync((await ask("scan", "loras"))["a.safetensors"], "utf8")).toBe("retrained");
});

test("ComfyUI starts with no service and runs what its disk holds, and a refused key empties the library", async () => {
  const { name, start } = await setUp();
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const goDown = () => Object.assign(proxy, { rule: () => ({ status: 503 }) });

  goDown();
  const first = await start({ WARMSTART_URL: proxy.url });
  expect(await first.ask("list", "loras")).toEqual(["mine.safetensors"]);
  expect((await first.ask("run", lora("mine"))).outputs).toEqual(["mine"]);
  expect(first.server.output()).toContain("Warmstart cannot list the endpoint's files.");
  proxy.reset();
  await until("the library is listed", async () => (await first.ask("run", lora("a"))).outputs);
  await first.server.stop();

  goDown();
  const { ask } = await start({ WARMSTART_URL: proxy.url });
  expect((await ask("run", lora("a"))).outputs).toEqual([LORAS["a.safetensors"]]);
  expect(await ask("run", lora("b"))).toEqual({ error: expect.stringContaining("answered 503") });
  await service.cli.json(["key", "revoke", name]);
  proxy.reset();
  await until("the library has gone", async () => (await ask("list", "loras")).length === 1);
});
