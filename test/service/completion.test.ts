import { existsSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { escaped, readLine } from "../../client/cli/completion/shells.ts";
import { wantedAfter } from "../../client/cli/completion/wanted.ts";
import { fullNameOf, leavesOf } from "../../client/cli/help.ts";
import { createProgram } from "../../client/cli/program.ts";
import { shells } from "../support/available.ts";
import { FaultProxy } from "../support/fault-proxy.ts";
import { folderWith } from "../support/files.ts";
import { freePort } from "../support/processes.ts";
import { holds } from "../support/properties.ts";
import { useService } from "../support/service.ts";
import { afterTab } from "../support/shells.ts";

const ODD = `odd $(touch pwned) \`touch pwned\`; it's "é" *!:\\.txt`;
const service = useService();
const wanted = (line) => wantedAfter(createProgram(), readLine(line).words.slice(1));
const offered = (line) => wanted(line).candidates.map(({ text }) => text);
let cwd;

beforeAll(async () => {
  cwd = folderWith({ "weights/a": "1", "weights.toml": "", [`up/${ODD}`]: "1", "up/odd\x1b[2J": "2", "up/sub/b": "3" });
  await service.client.publish(join(cwd, "weights"), "acme/llama:staging");
  await service.client.deploy("chat", { models: ["acme/llama:staging"] });
  await service.client.copy(join(cwd, "up"), "vol://global/", { recursive: true });
});

test("every command and every flag is offered where it can stand", () => {
  for (const command of leavesOf(createProgram())) {
    expect(offered(`${fullNameOf(command.parent)} `)).toContain(command.name());
    const flags = command.options.filter(({ hidden }) => !hidden).map(({ long }) => long);
    expect(offered(`${fullNameOf(command)} --`)).toEqual(expect.arrayContaining([...flags, "--json", "--help"]));
  }
  expect(offered("warmstart completion --")).not.toContain("--line");
});

test.each([
  ["warmstart pull ", "dir"],
  ["warmstart pull --region eu-1 --link ", "dir"],
  ["warmstart pull --region=eu-1 x ", undefined],
  ["warmstart --url http://x pull x --model ", "ref"],
  ["warmstart deploy e --model ", "ref"],
  ["warmstart model diff a ", "ref"],
  ["warmstart model retain ", "model"],
  ["warmstart publish . m --volume ", "volume"],
  ["warmstart rm -r a b ", "place"],
  ["warmstart rm -- -", "place"],
  ["warmstart serve --config ", "file"],
  ["warmstart volume create v --s3-region ", undefined],
  ["warmstart key create k --endpoint ", "endpoint"],
])("after `%s` comes a value of the kind %s", (line, kind) => {
  expect(wanted(line).kind).toBe(kind);
});

test("what is escaped for a quote reads back as it was", () => {
  holds(fc.string(), fc.constantFrom("", "'", '"'), (text, quote) => {
    expect(readLine(`x ${quote}${escaped(text, quote)}`)).toEqual({ words: ["x", text], quote });
  });
});

describe.each(shells)("in %s", (shell) => {
  const tab = (line, env) => afterTab(shell, line, { env: { ...service.cli.env, ...env }, cwd });

  test.each([
    ["warmstart mod", "model"],
    ["warmstart pull x --verify=sh", "--verify=sha256"],
    ["warmstart serve --config weights.t", "weights.toml"],
    ["warmstart pull wei", /^weights\/?$/],
    ["warmstart deploy chat --regions eu-1,u", "eu-1,us-1"],
    ["warmstart status c", "chat"],
    ["warmstart model show acme/llama:s", "acme/llama:staging"],
    ["warmstart ls vol://global/s", "vol://global/sub/"],
    ["warmstart rm vol://global/o", `vol://global/${ODD}`],
    ["warmstart rm 'vol://global/odd $", `vol://global/${ODD}`],
  ])("a tab completes `%s`", async (line, word) => {
    const asExpected = typeof word === "string" ? word : expect.stringMatching(word);
    // On a loaded machine the service may be too slow for one tab.
    await expect.poll(async () => (await tab(line)).word, { timeout: 60_000 }).toEqual(asExpected);
    expect(existsSync(join(cwd, "pwned"))).toBe(false);
  });
});

test("a service that is down, silent, unwilling or no Warmstart gives no names and no error", async () => {
  const proxy = await FaultProxy.start(service.url);
  onTestFinished(() => proxy.stop());
  const ask = (url) => service.cli.run(["completion", "zsh", `--line=warmstart --url ${url} status `]);
  const nothing = { code: 0, stdout: "words\n", stderr: "" };
  for (const fault of [{ stall: true }, { status: 403 }, { status: 200 }, { editBody: (body) => body.fill(" ") }]) {
    proxy.rule = () => fault;
    expect(await ask(proxy.url)).toEqual(nothing);
  }
  expect(await ask(`http://127.0.0.1:${await freePort()}`)).toEqual(nothing);
});
