// npm run soak -- [--operations 100000] [--kills 200] [--drills 48] [--sequences 60] [--seed N] [--only crashes|model]

import { spawnSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { chmod, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import { wholeNumber } from "../../client/cli/flags.ts";
import { CrashRun } from "./crashes.ts";
import { progressOf, summaryOf } from "./report.ts";

/** Enough to keep two cores busy while some wait for a dead runner's leases. */
const ACTORS = 16;
const WAIT_S = 12;
const PROGRESS_EVERY_MS = 10_000;

// The SDK's notice about later versions and Node 20 has nothing to do with the run.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";

const { operations, kills, drills, sequences, seed, only } = new Command("npm run soak --")
  .option("--operations <count>", "acknowledged operations", wholeNumber(1, 1e9), 100_000)
  .option("--kills <count>", "processes to kill meanwhile", wholeNumber(0, 1e6), 200)
  .option("--drills <count>", "bursts, outages and floods meanwhile", wholeNumber(0, 1e6), 48)
  .option("--sequences <count>", "sequences of the model-based test", wholeNumber(1, 1e6), 60)
  .option("--seed <number>", "for both parts", wholeNumber(0, 2 ** 31 - 1), randomInt(2 ** 31))
  .addOption(new Option("--only <part>", "run one of the two parts").choices(["crashes", "model"]))
  .parse()
  .opts<{ operations: number; kills: number; drills: number; sequences: number; seed: number; only?: string }>();

const interruption = new AbortController();

async function crashes(): Promise<boolean> {
  const folder = await mkdtemp(join(tmpdir(), "warmstart-soak-"));
  // Postgres may run as another user.
  await chmod(folder, 0o755);
  for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => interruption.abort());
  const { signal } = interruption;
  const run = new CrashRun({ operations, kills, drills, seed, actors: ACTORS, waitS: WAIT_S, folder, signal });
  const progress = setInterval(() => console.log(progressOf(run, process.uptime())), PROGRESS_EVERY_MS);
  await run.run();
  clearInterval(progress);
  console.log(`\n${summaryOf(run)}`);
  if (run.violations.length > 0) console.log(`The logs, the database and the stores are kept in ${folder}.`);
  else await rm(folder, { recursive: true });
  return run.violations.length === 0;
}

function model(): boolean {
  const env = { ...process.env, MODEL_RUNS: String(sequences), MODEL_SEED: String(seed) };
  const args = ["node_modules/vitest/vitest.mjs", "run", "--project", "tests", "test/model/sequences"];
  return spawnSync(process.execPath, args, { env, stdio: "inherit" }).status === 0;
}

console.log(`Seed ${seed}.`);
const passed = (only === "model" || (await crashes())) && (only === "crashes" || model());
// An operation that hung may still hold a socket.
process.exit(passed ? 0 : 1);
