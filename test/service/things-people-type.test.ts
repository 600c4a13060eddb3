import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { cliWith } from "../support/cli.ts";
import { folderWith, scratch } from "../support/files.ts";
import { OPERATOR_KEY } from "../support/installation.ts";
import { freePort } from "../support/processes.ts";
import { useService } from "../support/service.ts";

const service = useService({ regions: ["EU-RO-1", "US-KS-2"] });

test("a trailing slash, a trailing newline, any case, `100 gb` and spaces after commas count as if typed cleanly", async () => {
  const { name, dir } = await service.deployed({ a: "bytes" });
  const env = {
    WARMSTART_URL: `${service.url}/`,
    WARMSTART_KEY: `${OPERATOR_KEY}\r\n`,
    WARMSTART_REGION: " eu-ro-1\n",
  };
  const { endpoint } = await service.cli.json(
    ["deploy", name, "--regions", "eu-ro-1, us-ks-2,", "--volume-size", "100 gb", "--wait"],
    { env },
  );
  expect(endpoint.regions).toMatchObject([
    { region: "EU-RO-1", size: 100e9 },
    { region: "US-KS-2", size: 100e9 },
  ]);
  expect((await service.cli.json(["pull", dir, "--endpoint", name], { env })).sources.network).toBe(5);
});

test("flags win over variables, and variables over the saved login", async () => {
  const { key } = await service.client.createKey({ name: "reader", role: "read" });
  const cli = cliWith({});
  await cli.json(["login", service.url], { input: OPERATOR_KEY });
  expect((await cli.json(["whoami"])).role).toBe("operator");
  expect((await cli.json(["whoami"], { env: { WARMSTART_KEY: key } })).role).toBe("read");
  expect((await cli.json(["whoami", "--key", `hf_${OPERATOR_KEY}`], { env: { WARMSTART_KEY: key } })).role).toBe(
    "operator",
  );
});

test("a saved key is not sent to another service, and a wrong one is not saved", async () => {
  const cli = cliWith({});
  await cli.json(["login", service.url], { input: OPERATOR_KEY });
  await cli.run(["whoami", "--url", service.proxies.global.url]);
  expect(
    service.proxies.global.requests.find(({ path }) => path === "/v1/whoami").headers.authorization,
  ).toBeUndefined();
  expect(await cli.fails(["login", service.url], { input: "mistyped" })).toContain("does not know this key");
  await cli.json(["whoami"]);
});

describe("an unknown name is an error that suggests or lists the valid ones", () => {
  test.each([
    [["deploy", "e", "--model", "lama"], 1, 'Did you mean "llama"?'],
    [["deploy", "e", "--model", "llama:mian"], 1, 'Did you mean "main"?'],
    [["deploy", "e", "--model", "llama", "--regions", "eu-r0-1"], 1, 'Did you mean "EU-RO-1"?'],
    [["deploy", "e", "--model", "llama", "--regions", "mars"], 1, "Known regions: EU-RO-1, US-KS-2."],
    [
      ["deploy", "e", "--model", "llama", "--regions", "eu-ro-1", "--tier", "high-performance"],
      1,
      "Use --tier standard.",
    ],
    [["status", "nothing"], 1, "Known endpoints:"],
    [["deploy", "e", "--region", "x"], 2, "Did you mean --regions?"],
    [["deploy", "e", "--zzz"], 2, "Flags: --model, --from, --canary, --regions"],
    [["deploy", "e", "--tier", "standrd"], 2, 'Did you mean "standard"?'],
    [["deploy", "e", "--volume-size", "big"], 2, "Write it like 500MB"],
    [["publsh"], 2, "Did you mean publish?"],
    [["publish", ".", "a/b/c"], 2, "one slash at most"],
    [["pull"], 2, "The required argument <dir> is missing."],
  ])("%j", async (args, code, text) => {
    await service.client.publish(folderWith({ a: "1" }), "llama");
    await service.client.deploy("known", { models: ["llama"] });
    expect(await service.cli.fails(args, { code })).toContain(text);
  });
});

test("a service that is not there is named, with what to do", async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  expect(await service.cli.fails(["whoami", "--url", url])).toMatch(
    new RegExp(`Cannot reach the service at ${url}.*\nhint: `),
  );
});

test("`serve` stops at a bad configuration, and says where it is", async () => {
  const config = join(scratch(), "typo.toml");
  writeFileSync(config, readFileSync(service.config, "utf8").replace("region =", "regoin ="));
  expect(await service.cli.fails(["serve", "--config", config, "--data", scratch()])).toContain(
    'stores.EU-RO-1 has an unknown key "regoin". Did you mean "region"?',
  );
});

test("control characters in a name or label reach the terminal as text", async () => {
  await service.cli.json(["publish", folderWith({ "\x1b[2Jfile": "1" }), "escapes", "--label", "note=\x1b[31m"]);
  const { stdout } = await service.cli.run(["model", "show", "escapes"]);
  expect([stdout.includes("\x1b"), stdout.includes("\\x1b[2Jfile")]).toEqual([false, true]);
});
