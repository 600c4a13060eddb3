// Plants each bug in a throwaway copy of the checkout, and sees its test fail. First it sees the tests pass without.
// Arguments are the numbers of the invariants to try; with none it tries all.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { PLANTED_BUGS, planted } from "./planted-bugs.mjs";

/** @typedef {import("./planted-bugs.mjs").PlantedBug} PlantedBug */
/** @typedef {{ fullName: string, status: string, failureMessages: string[] }} Result */

const chosen = process.argv.slice(2).map(Number);
const bugs = PLANTED_BUGS.filter(({ invariant }) => chosen.length === 0 || chosen.includes(invariant));
if (bugs.length === 0) throw new Error("Give the numbers of invariants, from 1 to 10, or nothing.");

const copy = mkdtempSync(join(tmpdir(), "warmstart-planted-"));
process.on("exit", () => rmSync(copy, { recursive: true, force: true }));
const listed = execFileSync("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
  encoding: "utf8",
});
for (const file of listed.split("\0").filter(existsSync)) cpSync(file, join(copy, file));
for (const folder of ["node_modules", ".tools"].filter(existsSync)) symlinkSync(resolve(folder), join(copy, folder));

/**
 * Builds the copy and runs these bugs' tests in it.
 * @param {PlantedBug[]} some
 * @param {string[]} flags
 * @returns {Result[]}
 */
function runTests(some, ...flags) {
  const report = join(copy, "report.json");
  rmSync(report, { force: true });
  execFileSync(process.execPath, ["tools/build.mjs"], { cwd: copy });
  const names = some.map(({ test }) => test[1].replace(/[^\w ]/g, "\\$&")).join("|");
  const files = new Set(some.map(({ test }) => test[0]));
  const args = ["run", "--project=tests", "--reporter=json", `--outputFile=${report}`, ...flags, ...files, "-t", names];
  // The model-based tests must run their default sequences, which are known to catch these bugs.
  const env = { ...process.env, MODEL_RUNS: undefined, MODEL_SEED: undefined, MODEL_SHRINK: undefined };
  const { stderr } = spawnSync(process.execPath, ["node_modules/vitest/vitest.mjs", ...args], {
    cwd: copy,
    env,
    encoding: "utf8",
  });
  if (!existsSync(report)) throw new Error(`The tests did not run.\n${stderr}`);
  /** @type {{ testResults: { assertionResults: Result[] }[] }} */
  const { testResults } = JSON.parse(readFileSync(report, "utf8"));
  return testResults
    .flatMap(({ assertionResults }) => assertionResults)
    .filter(({ status }) => ["passed", "failed"].includes(status));
}

/** @param {Result[]} results */
function describe(results) {
  const lines = results.map(
    ({ fullName, status, failureMessages }) =>
      `  ${status}: ${fullName}\n    ${failureMessages[0]?.slice(0, 300) ?? ""}`,
  );
  return lines.join("\n") || "  No such test ran. It may need Postgres and MinIO.";
}

const sound = runTests(bugs);
for (const { test } of bugs) {
  const results = sound.filter(({ fullName }) => fullName.includes(test[1]));
  if (results.length === 0 || results.some(({ status }) => status !== "passed"))
    throw new Error(`"${test[1]}" must pass with no bug planted.\n${describe(results)}`);
}
console.log(`With no bug planted, the ${sound.length} tests pass.`);

for (const bug of bugs) {
  const read = (/** @type {string} */ file) => readFileSync(join(copy, file), "utf8");
  const originals = new Map(bug.edits.map(([file]) => [file, read(file)]));
  for (const edit of bug.edits) writeFileSync(join(copy, edit[0]), planted(read(edit[0]), edit));
  const results = runTests([bug], "--bail=1");
  for (const [file, text] of originals) writeFileSync(join(copy, file), text);
  const catcher = results.find(({ failureMessages }) => failureMessages.some((message) => bug.failure.test(message)));
  console.log(`${catcher ? "caught" : "MISSED"}  invariant ${bug.invariant}: ${bug.bug}`);
  console.log(catcher ? `        by "${catcher.fullName}"` : describe(results));
  if (!catcher) process.exitCode = 1;
}
