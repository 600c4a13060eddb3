import { expect, test } from "vitest";
import { createProgram } from "../../client/cli/program.ts";
import { cliWith } from "../support/cli.ts";

const [node, python] = [cliWith({}), cliWith({}, "Python")];

test.each([
  "",
  "a b",
  "x --regoin eu-1",
  "x --token=ws_secret",
  "x --region",
  "x --verify sha265",
  "x --cache-size big",
  "x --include=",
])("both clients say the same of `pull %s`", async (call) => {
  const args = ["pull", ...call.split(" ").filter(Boolean)];
  const [expected, said] = await Promise.all([node, python].map((cli) => cli.fails(args, { code: 2 })));
  expect(said.replace("python -m ", "")).toBe(expected);
});

test("both clients have the same flags, with the same help", async () => {
  const { stdout } = await python.run(["pull", "--help"], { env: { COLUMNS: "500" } });
  const pull = createProgram().commands.find((command) => command.name() === "pull");
  const options = [...pull.options, ...pull.parent.options.filter(({ long }) => long !== "--version")];
  for (const { flags, description } of options)
    expect(stdout.replace(/\s+/g, " ")).toContain(`${flags} ${description}`);
});
