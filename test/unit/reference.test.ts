import { execFileSync, spawnSync } from "node:child_process";
import { appendFileSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { EXAMPLES, examplesOf, fullNameOf, leavesOf } from "../../client/cli/help.ts";
import { createProgram } from "../../client/cli/program.ts";
import { ROUTES } from "../../functions/api/api.ts";
import { scratch } from "../support/files.ts";

const docs = (folder, ...flags) =>
  spawnSync(process.execPath, [".tools/docs/main.js", "--folder", folder, ...flags], { encoding: "utf8" });
const page = (name) => readFileSync(join(folder, name), "utf8");
let folder;

beforeAll(() => {
  execFileSync(process.execPath, ["tools/build.mjs", "docs"]);
  folder = scratch();
  expect(docs(folder)).toMatchObject({ status: 0 });
});

test("the references have every command, flag and route, and their links lead to headings", () => {
  const sections = page("commands.md").split("\n### ");
  for (const command of leavesOf(createProgram())) {
    const section = sections.find((text) => `warmstart ${text}`.startsWith(`${fullNameOf(command)}\n`));
    expect(section, fullNameOf(command)).toBeDefined();
    for (const { long } of command.options.filter(({ hidden }) => !hidden)) expect(section).toContain(long);
  }
  for (const { method, path } of ROUTES) expect(page("api.md")).toContain(`### ${method.toUpperCase()} /v1${path}\n`);
  for (const text of [page("commands.md"), page("api.md")]) {
    const anchors = [...text.matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title.toLowerCase().replaceAll("'", "").replaceAll(" ", "-"),
    );
    expect(anchors).toEqual(expect.arrayContaining([...text.matchAll(/\]\(#(.*?)\)/g)].map(([, anchor]) => anchor)));
  }
});

test("the check passes on fresh pages, and fails on a changed or missing one without mending it", () => {
  const other = scratch();
  docs(other);
  expect(docs(other, "--check").status).toBe(0);
  appendFileSync(join(other, "api.md"), "\nA route that is gone.\n");
  rmSync(join(other, "commands.md"));
  const { status, stderr } = docs(other, "--check");
  expect([status, stderr.match(/\w+\.md is stale/g)]).toEqual([1, ["commands.md is stale", "api.md is stale"]]);
  expect(readFileSync(join(other, "api.md"), "utf8")).toContain("A route that is gone.");
});

test.each(EXAMPLES)("the example `%s` is a right call of the command whose help shows it", async (example) => {
  const program = createProgram();
  const reached = new Error("It would have run.");
  let command;
  program.hook("preAction", (_, chosen) => {
    command = chosen;
    throw reached;
  });
  const words = example.split(/ [<>]/)[0].split(" ").slice(1);
  const parsing = program.parseAsync(
    words.map((word) => word.replaceAll("'", "")),
    { from: "user" },
  );
  await expect(parsing).rejects.toBe(reached);
  expect(examplesOf(command)).toContain(example);
});
