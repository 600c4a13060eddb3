// Installs those of the named programs that are missing, from conda-forge, if there is a tool to do it with.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { CONDA_PREFIX, findInstaller, findProgram, PROGRAMS_APART } from "./find-program.mjs";

/** @type {Record<string, string>} */
const PACKAGES = {
  postgres: "postgresql",
  minio: "minio-server",
  weed: "seaweedfs",
  s5cmd: "s5cmd",
  rclone: "rclone",
  nginx: "nginx",
  zsh: "zsh",
  fish: "fish",
};

const missing = process.argv.slice(2).filter((name) => !findProgram(name));
const installer = findInstaller();
for (const name of installer ? missing : []) {
  const [, apart] = Object.entries(PROGRAMS_APART).find(([each]) => each === name) ?? [];
  const { prefix, spec } = apart ?? { prefix: CONDA_PREFIX, spec: PACKAGES[name] ?? name };
  console.error(`Installing ${spec} from conda-forge into ${relative(".", prefix)}.`);
  const verb = existsSync(join(prefix, "conda-meta")) ? "install" : "create";
  const flags = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"];
  // One at a time, so that a package which this platform lacks does not hold up the others.
  spawnSync(installer ?? "", [verb, ...flags, spec], { stdio: ["ignore", 2, 2] });
}
