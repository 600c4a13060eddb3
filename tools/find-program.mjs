import { existsSync, readdirSync, realpathSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";

/** Where missing programs are installed. Git ignores it. */
export const CONDA_PREFIX = resolve(".tools/conda");

export const PYTHON_ENVIRONMENTS = {
  clients: resolve(".tools/venv"),
  torch: resolve(".tools/python"),
  vllm: resolve(".tools/vllm"),
};

/**
 * These have a prefix of their own. They bring many libraries, and AWS CLI 2 has the same name as version 1.
 * @type {Record<string, { prefix: string, spec: string, program: string }>}
 */
export const PROGRAMS_APART = {
  aws2: { prefix: resolve(".tools/aws2"), spec: "awscli>=2", program: "aws" },
  llama: { prefix: resolve(".tools/llama"), spec: "llama.cpp=*=cpu*", program: "llama-completion" },
};

const DEBIAN_POSTGRES = "/usr/lib/postgresql";

/**
 * The path of a program on the PATH, in Debian's Postgres folders, or among those installed here.
 * @param {string} name
 * @returns {string | undefined}
 */
export function findProgram(name) {
  const apart = PROGRAMS_APART[name];
  if (apart) return [join(apart.prefix, "bin", apart.program)].find((path) => existsSync(path));
  const debian = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES).sort().reverse() : [];
  const folders = [
    ...(process.env.PATH ?? "").split(delimiter),
    ...debian.map((version) => join(DEBIAN_POSTGRES, version, "bin")),
    // Debian's servers, which are not on an ordinary user's PATH.
    "/usr/sbin",
    join(CONDA_PREFIX, "bin"),
  ];
  const paths = folders.map((folder) => join(folder, name)).filter((path) => existsSync(path));
  // Postgres is of use only with the tools that are installed beside it.
  return name === "postgres"
    ? paths.map((path) => realpathSync(path)).find((path) => existsSync(join(dirname(path), "initdb")))
    : paths[0];
}

const CHROMIUM_NAMES = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const MAC_CHROMIUMS = ["Chromium", "Google Chrome"].map((name) => `/Applications/${name}.app/Contents/MacOS/${name}`);

export const NO_CHROMIUM =
  "The console's tests and screenshots need Chromium or Chrome. Install one (on Debian: sudo apt-get install chromium), " +
  "or set CHROMIUM to its path.";

/** @returns {string | undefined} */
export function findChromium() {
  const { CHROMIUM } = process.env;
  const paths = CHROMIUM ? [CHROMIUM] : [...CHROMIUM_NAMES.map(findProgram), ...MAC_CHROMIUMS];
  return paths.find((path) => path && existsSync(path));
}
