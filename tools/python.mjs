// Makes a Python environment under .tools, if there is a Python to make it with: `clients`, or the larger `torch`.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { findInstaller, findProgram, PYTHON_ENVIRONMENTS } from "./find-program.mjs";

const name = process.argv[2] === "torch" ? "torch" : "clients";
const folder = PYTHON_ENVIRONMENTS[name];
const requirements = `test/requirements-${name}.txt`;
const [wanted, stamp] = [readFileSync(requirements, "utf8"), `${folder}/requirements.txt`];

/** @type {(program: string | undefined, args: string[]) => boolean} */
const run = (program, args) =>
  program !== undefined && spawnSync(program, args, { stdio: ["ignore", 2, 2] }).status === 0;

if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== wanted) {
  console.error(`Installing ${requirements} into .tools.`);
  // PyPI's PyTorch brings gigabytes of CUDA with it, and conda-forge has one without.
  const packages = ["python=3.11", "pip", ...(name === "torch" ? ["pytorch-cpu", "libblas=*=*openblas"] : [])];
  const byConda = () =>
    run(findInstaller(), [
      "create",
      "--yes",
      "--quiet",
      "--prefix",
      folder,
      "--override-channels",
      "--channel",
      "conda-forge",
      ...packages,
    ]);
  const byVenv = () => run(findProgram("python3"), ["-m", "venv", folder]);
  const isMade = existsSync(`${folder}/bin/pip`) || (name === "torch" ? byConda() || byVenv() : byVenv() || byConda());
  const install = ["install", "--quiet", "--disable-pip-version-check", "--requirement", requirements];
  if (isMade && run(`${folder}/bin/pip`, install)) writeFileSync(stamp, wanted);
}
