// Installs what the tests and benchmarks need, if it is missing and this machine has a way to. The arguments are
// programs, such as `postgres`, and the Python environments `clients`, `torch` and `vllm`.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import {
  CONDA_PREFIX,
  findChromium,
  findProgram,
  NO_CHROMIUM,
  PROGRAMS_APART,
  PYTHON_ENVIRONMENTS,
} from "./find-program.mjs";

/** @type {Record<string, string>} The conda-forge packages that do not have their program's name. */
const PACKAGES = { postgres: "postgresql", minio: "minio-server", weed: "seaweedfs" };
const CONDA_FLAGS = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"];
/** PyPI's PyTorch brings gigabytes of CUDA with it, and conda-forge has one without. vLLM is made for one version of it. */
const PYTHON_PACKAGES = {
  clients: ["python=3.11"],
  torch: ["python=3.11", "pytorch-cpu", "libblas=*=*openblas"],
  vllm: ["python=3.13", "pytorch-cpu=2.14"],
};

const conda = ["micromamba", "mamba", "conda"].map(findProgram).find(Boolean);

/** @type {(program: string | undefined, args: string[], env?: NodeJS.ProcessEnv) => boolean} */
const run = (program, args, env) =>
  program !== undefined && spawnSync(program, args, { env, stdio: ["ignore", 2, 2] }).status === 0;

/** @type {(verb: "create" | "install", prefix: string, packages: string[]) => boolean} */
const runConda = (verb, prefix, packages) => run(conda, [verb, "--prefix", prefix, ...CONDA_FLAGS, ...packages]);

/** @param {string} name */
function installFromCondaForge(name) {
  if (!conda) return;
  const { prefix, spec } = PROGRAMS_APART[name] ?? { prefix: CONDA_PREFIX, spec: PACKAGES[name] ?? name };
  console.error(`Installing ${spec} from conda-forge into ${relative(".", prefix)}.`);
  runConda(existsSync(join(prefix, "conda-meta")) ? "install" : "create", prefix, [spec]);
}

/** @param {string} name A package that conda-forge lacks. It is installed only where there is apt-get, and by root. */
function installFromDebian(name) {
  const apt = findProgram("apt-get");
  if (!apt || process.getuid?.() !== 0) return;
  console.error(`Installing ${name} with apt-get.`);
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  run(apt, ["-qq", "update"], env);
  run(apt, ["-qq", "install", "--yes", "--no-install-recommends", name], env);
}

/** @param {keyof typeof PYTHON_ENVIRONMENTS} name */
function makePythonEnvironment(name) {
  const folder = PYTHON_ENVIRONMENTS[name];
  const requirements = `test/requirements-${name}.txt`;
  const [wanted, stamp] = [readFileSync(requirements, "utf8"), `${folder}/requirements.txt`];
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) return;
  console.error(`Installing ${requirements} into .tools.`);
  const byConda = () => runConda("create", folder, ["pip", ...PYTHON_PACKAGES[name]]);
  const byVenv = () => run(findProgram("python3"), ["-m", "venv", folder]);
  const ways = { clients: [byVenv, byConda], torch: [byConda, byVenv], vllm: [byConda] }[name];
  const isMade = existsSync(`${folder}/bin/pip`) || ways.some((make) => make());
  const flags = name === "vllm" ? ["--no-deps", "--no-compile"] : [];
  const install = ["install", "--quiet", "--disable-pip-version-check", ...flags, "--requirement", requirements];
  if (isMade && run(`${folder}/bin/pip`, install)) writeFileSync(stamp, wanted);
}

// One at a time, so that a package which this platform lacks does not hold up the others.
for (const name of process.argv.slice(2)) {
  if (name === "clients" || name === "torch" || name === "vllm") {
    makePythonEnvironment(name);
  } else if (name === "chromium") {
    if (!findChromium() && !process.env.CHROMIUM) installFromDebian(name);
    if (!findChromium()) console.error(NO_CHROMIUM);
  } else if (!findProgram(name)) {
    (name === "pgbouncer" ? installFromDebian : installFromCondaForge)(name);
  }
}
