// Schemathesis against the service's own description. FUZZ_SEED and FUZZ_SCALE make it a longer run.

import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, inject, test } from "vitest";
import { groupBy } from "../../protocol/batches.ts";
import { PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";
import { usersBucket } from "../support/buckets.ts";
import { fence } from "../support/fence.ts";
import { folderWith, scratch } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { launch, until } from "../support/processes.ts";
import { FUZZ } from "../support/properties.ts";
import { ownService } from "../support/service.ts";
import { FILES, furnish } from "./openapi-world.ts";

const EXAMPLES_PER_OPERATION = 15;
const CHECKS = [
  "not_a_server_error",
  "status_code_conformance",
  "content_type_conformance",
  "response_headers_conformance",
  "response_schema_conformance",
];

test("no generated request gets a 5xx or a reply outside the description", {
  timeout: 600_000 * FUZZ.scale,
}, async () => {
  const [hub, bucket] = [await startHub(FILES), await usersBucket(inject("shared").minio, FILES)];
  const service = await ownService({ direct: true, policy: { allow_private_buckets: true, hub_url: hub.url } });
  const strays = fence(service.ctx, [bucket.proxy.url, hub.url, hub.cdn.url, service.url]);
  // Without one, a rotation is refused before it does anything.
  service.ctx.oldSecret = "the-secret-that-the-service-had-before";
  const folder = scratch();
  const world = { ...(await furnish(service, bucket)), seed: FUZZ.seed, tally: join(folder, "tally") };

  const description = `${service.url}/v1/openapi.json`;
  const flags = {
    header: `Authorization: Bearer ${OPERATOR_KEY}`,
    checks: CHECKS.join(),
    // The coverage phase tries every bound of every field, which takes minutes.
    phases: FUZZ.scale > 1 ? "coverage,fuzzing" : "fuzzing",
    seed: FUZZ.seed,
    "max-examples": EXAMPLES_PER_OPERATION * FUZZ.scale,
    "max-redirects": 0,
    "request-timeout": 60,
    "generation-database": "none",
    "generation-with-security-parameters": false,
    "suppress-health-check": "all",
    warnings: "off",
  };
  const { code, stdout, stderr } = await launch(
    resolve(PYTHON_ENVIRONMENTS.clients, "bin/schemathesis"),
    [
      "run",
      description,
      "--no-shrink",
      "--continue-on-failure",
      ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
    ],
    {
      cwd: folder,
      env: {
        SCHEMATHESIS_HOOKS: resolve("test/clients/openapi_hooks.py"),
        PYTHONDONTWRITEBYTECODE: "1",
        WORLD: JSON.stringify(world),
      },
    },
  ).finished;
  expect(strays).toEqual([]);
  expect.soft(service.logs.filter(({ level }) => level === "error")).toEqual([]);
  expect.soft(code, stdout + stderr).toBe(0);

  const replies = readFileSync(world.tally, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const succeeded = new Set(replies.filter(([, status]) => status < 300).map(([operation]) => operation));
  const operations = Object.entries((await (await fetch(description)).json()).paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );
  const statuses = [...groupBy(replies, ([, status]) => status)].map(([status, all]) => `${status}: ${all.length}`);
  console.log(`${replies.length} requests to ${operations.length} operations. ${statuses.sort().join(", ")}`);
  const neverSucceeded = operations.filter((operation) => !succeeded.has(operation));
  expect(neverSucceeded, "openapi-world.ts must give these a sound call").toEqual([]);
});

test("the fence stops a request's or a job's call to a server that it was not given", async () => {
  const { request, proxy } = await usersBucket(inject("shared").minio, {});
  const service = await ownService({ direct: true, policy: { allow_private_buckets: true } });
  const strays = fence(service.ctx, []);
  await expect(service.client.createVolume({ ...request, name: "outside" })).rejects.toThrow("outside the fence");
  expect(strays.splice(0)).toContain(proxy.url);
  await service.client.addWebhook(`${proxy.url}/events`);
  await service.client.publish(folderWith({ w: "an event" }), "model");
  await until("the delivery is stopped", () => strays.includes(proxy.url));
});
