import { expect, test } from "vitest";
import { fullNameOf, leavesOf } from "../../client/cli/help.ts";
import { createProgram } from "../../client/cli/program.ts";
import { cliWith } from "../support/cli.ts";
import { pythonCli } from "../support/publishers.ts";

const [node, python] = [cliWith({}), pythonCli({})];

test.each([
  "pull",
  "pull a b",
  "pull x --regoin eu-1",
  "pull x --token=ws_secret",
  "pull x --region",
  "pull x --verify sha265",
  "pull x --cache-size big",
  "pull x --include=",
  "publish x a/b/c",
  "publish x m --label run",
  "deploy chat --model m:",
  "deploy chat --canary 101",
  "model tag m a/b",
  "rollback chat --timeout soon",
])("both clients say the same of `%s`", async (call) => {
  const [expected, said] = await Promise.all([node, python].map((cli) => cli.run(["--json", ...call.split(" ")])));
  expect([expected.code, said.code]).toEqual([2, 2]);
  expect(said.stderr.replace("python -m ", "")).toBe(expected.stderr);
  expect(JSON.parse(said.stdout.replace("python -m ", ""))).toEqual(JSON.parse(expected.stdout));
});

test("both clients have the same flags, with the same help", async () => {
  const program = createProgram();
  const names = [...(await python.run(["--help"])).stdout.matchAll(/^ {2}(\w+(?: tag)?) /gm)].map(([, name]) => name);
  expect(names).toEqual(expect.arrayContaining(["publish", "deploy", "pull", "status", "rollback", "model tag"]));
  for (const name of names) {
    const { stdout } = await python.run([...name.split(" "), "--help"], { env: { COLUMNS: "500" } });
    const command = leavesOf(program).find((each) => fullNameOf(each) === `warmstart ${name}`);
    const options = [...command.options, ...program.options.filter(({ long }) => long !== "--version")];
    for (const { flags, description } of options)
      expect(stdout.replace(/\s+/g, " ")).toContain(`${flags} ${description}`);
  }
});
