// A stranger's machine: a git repository with this tree in it, and a home folder and an npm prefix that start empty.
import { cpSync, existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll } from "vitest";
import { succeed } from "../support/processes.ts";

const root = realpathSync(mkdtempSync(join(tmpdir(), "warmstart-package-")));
afterAll(() => rmSync(root, { recursive: true, force: true }));

export function folder(name) {
  return mkdtempSync(join(root, `${name}-`));
}

/** The way to the registries and their caches is kept. What points at this checkout or at a service is not. */
export async function newUser() {
  const home = folder("home");
  const prefix = join(home, "npm");
  mkdirSync(join(prefix, "lib"), { recursive: true });
  const npmSetting = async (name) => (await succeed("npm", ["config", "get", name])).trim();
  // Only the packages are shared, so that what npx installs goes away with the home folder.
  const packages = join(await npmSetting("cache"), "_cacache");
  for (const path of [packages, join(home, ".npm")]) mkdirSync(path, { recursive: true });
  symlinkSync(packages, join(home, ".npm/_cacache"));
  const isOurs = /^(npm_(?!config_registry$)|WARMSTART_|DATABASE_URL$|XDG_|PYTHONPATH$|NODE_(ENV|PATH)$|INIT_CWD$)/;
  const path = process.env.PATH.split(delimiter).filter((entry) => !entry.includes("node_modules"));
  const pipConfig = [".config/pip/pip.conf", ".pip/pip.conf"].map((file) => join(homedir(), file)).find(existsSync);
  const env = {
    PIP_CONFIG_FILE: pipConfig,
    PIP_CACHE_DIR: join(homedir(), ".cache/pip"),
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !isOurs.test(name))),
    HOME: home,
    PATH: [join(prefix, "bin"), ...path].join(delimiter),
    npm_config_prefix: prefix,
    npm_config_cache: join(home, ".npm"),
    npm_config_userconfig: await npmSetting("userconfig"),
    npm_config_globalconfig: await npmSetting("globalconfig"),
    npm_config_prefer_offline: "true",
    npm_config_audit: "false",
  };
  return { env, prefix, run: (cwd, program, ...args) => succeed(program, args, { cwd, env }) };
}

/** Commits the working tree to a new repository, so that changes are tested before they are committed here. */
export async function newRepository() {
  const path = folder("repository");
  const listed = await succeed("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  for (const file of listed.split("\0").filter(existsSync)) cpSync(file, join(path, file));
  const settings = ["user.name=test", "user.email=test@example.com", "commit.gpgsign=false"];
  const git = (...args) => succeed("git", [...settings.flatMap((one) => ["-c", one]), ...args], { cwd: path });
  await git("init");
  await git("add", ".");
  await git("commit", "--no-verify", "--message=All of it");
  const clone = async () => {
    const copy = folder("clone");
    await git("clone", path, copy);
    return copy;
  };
  return { url: `git+${pathToFileURL(path)}`, clone };
}

/** Checks a program as strictly as a user's project might, with the package's own declarations. */
export async function typeCheck(project, source) {
  writeFileSync(join(project, "typed.mts"), source);
  const flags = ["--ignoreConfig", "--noEmit", "--strict", "--module", "nodenext", "--target", "es2023"];
  const nodeTypes = ["--types", "node", "--typeRoots", resolve("node_modules/@types")];
  await succeed(resolve("node_modules/.bin/tsc"), [...flags, ...nodeTypes, "typed.mts"], { cwd: project });
}
