import { resolve } from "node:path";
import { expect, test } from "vitest";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { succeed } from "../support/processes.ts";

test("the Python client's own tests pass, and none is skipped", async () => {
  const options = { env: { PYTHONPATH: resolve("python"), PATH: process.env.PATH } };
  const summary = await succeed(
    `${PYTHON_ENVIRONMENTS.clients}/bin/python`,
    ["-m", "pytest", "-q", "python/tests"],
    options,
  );
  expect(summary.trim().split("\n").at(-1)).toMatch(/^\d+ passed in /);
});
