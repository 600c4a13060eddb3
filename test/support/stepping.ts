import { existsSync, rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { sleep } from "../../protocol/waiting.ts";
import type { cliWith } from "./cli.ts";
import { folderWith } from "./files.ts";
import type { Finished } from "./processes.ts";

// Both make the file GATE before each rename or unlink of a file that a worker sees, and wait until it is removed.
const NODE_HOOK = `
const fs = require("node:fs");
const { FOLDER, GATE } = process.env;
const isSeen = (path) => typeof path === "string" && path.startsWith(FOLDER) && !path.includes("/.warmstart");
for (const name of ["renameSync", "unlinkSync"]) {
  const real = fs[name];
  fs[name] = (...paths) => {
    if (paths.some(isSeen)) fs.writeFileSync(GATE, "");
    while (fs.existsSync(GATE)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
    return real(...paths);
  };
}
require("node:module").syncBuiltinESMExports();
`;
const PYTHON_HOOK = `
import os, sys, time
FOLDER, GATE = os.environ["FOLDER"], os.environ["GATE"]
def pause(event, paths):
    if event in ("os.rename", "os.remove"):
        if any(str(path).startswith(FOLDER) and "/.warmstart" not in str(path) for path in paths):
            open(GATE, "w").close()
        while os.path.exists(GATE):
            time.sleep(0.002)
sys.addaudithook(pause)
`;

/**
 * Runs a real pull into `dir`, and holds it before each change to the folder's files, so that `look` sees every state
 * that a reader could. If `look` gives a signal, the pull gets it there.
 */
export async function stepThrough(
  cli: ReturnType<typeof cliWith>,
  dir: string,
  flags: string[],
  look: () => NodeJS.Signals | undefined | Promise<NodeJS.Signals | undefined>,
): Promise<Finished> {
  const hooks = folderWith({ "hook.cjs": NODE_HOOK, "sitecustomize.py": PYTHON_HOOK });
  const gate = join(hooks, "gate");
  const pull = cli.start(["pull", dir, ...flags], {
    env: {
      FOLDER: dir,
      GATE: gate,
      NODE_OPTIONS: `--require ${join(hooks, "hook.cjs")}`,
      PYTHONPATH: hooks + delimiter + cli.env.PYTHONPATH,
    },
  });
  try {
    for (; pull.child.exitCode === null && pull.child.signalCode === null; await sleep(2)) {
      if (!existsSync(gate)) continue;
      const signal = await look();
      if (signal) return await pull.stop(signal);
      rmSync(gate);
    }
    return await pull.finished;
  } finally {
    pull.child.kill("SIGKILL");
  }
}
