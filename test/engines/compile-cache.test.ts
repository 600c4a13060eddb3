import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { cachingEndpoint } from "../support/compile-caches.ts";
import { pathsIn, scratch } from "../support/files.ts";
import { succeed } from "../support/processes.ts";
import { ownService } from "../support/service.ts";

/** Each with the second in which it was built, which an archive keeps. */
function kernelsIn(folder) {
  const kernels = pathsIn(folder).filter((path) => path.endsWith(".so"));
  return kernels.map((path) => [path, Math.floor(statSync(join(folder, path)).mtimeMs / 1000)]);
}

test("a second worker, with empty folders, compiles nothing and gives the same answer", async () => {
  const service = await ownService({ direct: true });
  const { key } = await cachingEndpoint(service);
  const work = async (home) => {
    const own = { HOME: home, TMPDIR: home, USER: "worker", PATH: process.env.PATH, PYTHONPATH: resolve("python") };
    // Inductor would import torch once more for each set of vector instructions, to try it.
    const env = { ...own, WARMSTART_URL: service.url, WARMSTART_KEY: key, TORCHINDUCTOR_VEC_ISA_OK: "1" };
    const script = resolve("test/engines/compiling_worker.py");
    return JSON.parse(await succeed(resolve(PYTHON_ENVIRONMENTS.torch, "bin/python"), [script], { env }));
  };
  const homes = [scratch(), scratch()];
  const first = await work(homes[0]);
  expect(first).toMatchObject({ restored: false, hit: 0, miss: 1 });
  expect(await work(homes[1])).toEqual({ restored: true, hit: 1, miss: 0, answer: first.answer });
  expect(kernelsIn(homes[0])).not.toEqual([]);
  expect(kernelsIn(homes[1])).toEqual(kernelsIn(homes[0]));
});
