import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { contentsOf, folderWith, scratch } from "../support/files.ts";

test("the embedded service keeps its folder to itself, its secrets private, and its data through kill -9", async () => {
  const data = scratch();
  const first = await serve(["--data", data], {});
  onTestFinished(() => first.stop("SIGKILL"));
  const keyFile = join(data, "operator.key");
  expect(first.output()).toContain(`warmstart login ${first.url} < ${keyFile}`);
  expect(statSync(keyFile).mode & 0o777).toBe(0o600);
  const cli = cliWith({ WARMSTART_URL: first.url, WARMSTART_KEY: readFileSync(keyFile, "utf8") });
  expect(await cli.fails(["serve", "--data", data, "--port", "0"])).toContain(
    "Another process is using the embedded database",
  );

  const source = folderWith({ a: "survives" });
  await cli.json(["publish", source, "model"]);
  await first.stop("SIGKILL");
  const refused = await cli.fails(["serve", "--data", data, "--port", "0"], {
    env: { WARMSTART_SECRET: "x".repeat(32) },
  });
  expect(refused).toContain("WARMSTART_SECRET is not the one");
  const second = await serve(["--data", data], {}, Number(new URL(first.url).port));
  onTestFinished(() => second.stop("SIGKILL"));
  const dir = scratch();
  await cli.json(["pull", dir, "--model", "model"]);
  expect(await contentsOf(dir)).toEqual(await contentsOf(source));
  await cli.json(["check", "--deep"]);
  expect((await second.stop()).code).toBe(0);
});

test("short secrets are refused", async () => {
  const stderr = await cliWith({ WARMSTART_ADMIN_KEY: "short" }).fails(["serve", "--data", scratch()]);
  expect(stderr).toContain("WARMSTART_ADMIN_KEY must be 24 characters or more");
});

test("the demo pulls a user's folder cold, then warm, then not at all", async () => {
  const { cold, warm, again } = await cliWith({}).json(["demo", folderWith({ "weights.bin": "0123456789" })]);
  expect([cold.sources.global, warm.sources.network, again.sources.disk]).toEqual([10, 10, 10]);
});
