import { writeFileSync } from "node:fs";
import { stringify } from "smol-toml";
import { expect, inject, onTestFinished, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { serve, wranglerDev } from "../support/deployments.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith, fresh, IN_PARTS, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { ownService } from "../support/service.ts";

function stoppedAfterwards(started) {
  onTestFinished(() => started.stop());
  return started;
}

test("several processes migrate one empty database at once, and `work` runs the jobs of `serve --no-jobs`", async () => {
  const { config, environment } = await createInstallation({ direct: true });
  const operator = cliWith(environment);
  stoppedAfterwards(operator.start(["work", "--config", config]));
  const starting = [1, 2].map(() => serve(["--config", config, "--no-jobs"], environment).then(stoppedAfterwards));
  const [first, second] = await Promise.all([...starting, operator.json(["migrate"])]);
  const cli = cliWith({ WARMSTART_KEY: OPERATOR_KEY });
  await cli.json(["publish", folderWith({ a: "bytes" }), "model", "--url", first.url]);
  await cli.json(["deploy", "chat", "--model", "model", "--regions", "eu-1", "--wait", "--url", second.url]);
  await cli.json(["check", "--url", first.url]);
});

test("URLs are signed for public_url, while the service uses endpoint_url", async () => {
  const { config, tables, environment } = await createInstallation({ direct: true });
  const outside = stoppedAfterwards(await FaultProxy.start(inject("shared").minio));
  tables.stores.global.public_url = `${outside.url}/`;
  writeFileSync(config, stringify(tables));
  const { url } = stoppedAfterwards(await serve(["--config", config], environment));
  const cli = cliWith({ WARMSTART_URL: url, WARMSTART_KEY: OPERATOR_KEY });
  await cli.json(["publish", folderWith({ a: "bytes".padEnd(IN_PARTS) }), "model"]);
  await cli.json(["pull", scratch(), "--model", "model"]);
  expect(outside.requests).toMatchObject([
    { method: "PUT", isSigned: true, status: 200 },
    { method: "GET", isSigned: true, status: 206 },
  ]);
  await cli.json(["check"]);
});

test("a completion whose answer is lost, and which is then retried, is a success", async () => {
  const service = await ownService();
  const isCompletion = ({ method, url }) => method === "POST" && url.includes("uploadId=");
  const proxy = service.proxies.global;
  proxy.rule = (seen) => ({ loseReply: isCompletion(seen) && proxy.requests.filter(isCompletion).length === 1 });
  expect(
    (await service.client.publish(folderWith({ a: "bytes".padEnd(IN_PARTS) }), fresh("model"))).bytesUploaded,
  ).toBe(IN_PARTS);
  expect(proxy.requests.filter(isCompletion).length).toBeGreaterThan(1);
});

test("the edge runtime refuses a directory store", async () => {
  const installation = await createInstallation({ direct: true, directories: true });
  const response = await fetch(`${stoppedAfterwards(await wranglerDev(installation)).url}/healthz`);
  expect([response.status, (await response.json()).detail]).toEqual([500, expect.stringContaining("is a directory")]);
});
