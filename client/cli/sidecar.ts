// `pull --follow`: keeps a folder at an endpoint's release, for a program that does not know Warmstart.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { tryOrUndefined } from "../../protocol/errors.ts";
import { within } from "../../protocol/waiting.ts";
import type { FollowOptions, Update } from "../library/followers/follow.ts";
import { atExit } from "../library/local/exit.ts";
import { type Invocation, interruption } from "./command.ts";

const LOOK_EVERY_MS = 200;
/** A command that is told to stop has this long to do so. */
const KILL_AFTER_MS = 10_000;

function send({ pid }: ChildProcess, name: NodeJS.Signals): void {
  tryOrUndefined(() => pid && process.kill(-pid, name));
}

/** The shell ends at once on SIGTERM. What it has started may not, and must not go on loading beside the next command. */
async function stop(child: ChildProcess): Promise<void> {
  send(child, "SIGTERM");
  await within(KILL_AFTER_MS, once(child, "close")).catch(() => {});
  send(child, "SIGKILL");
}

/** Runs the command in a shell, and throws unless it succeeds. */
async function runFor(update: Update, command: string, isJson: boolean, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  const child = spawn(command, {
    shell: true,
    // In a process group of its own, so that a signal reaches all that the shell has started.
    detached: true,
    // They inherit the pipe, so it closes when the last of them ends.
    stdio: ["ignore", isJson ? process.stderr : process.stdout, process.stderr, "pipe"],
    env: { ...process.env, WARMSTART_DIR: update.path, WARMSTART_RELEASE: update.release },
  });
  let stopping: Promise<void> | undefined;
  const looking = setInterval(() => {
    if (signal.aborted || update.isAbandoned()) stopping ??= stop(child);
  }, LOOK_EVERY_MS);
  const cancelAtExit = atExit(() => send(child, "SIGTERM"));
  const [status, endedBy] = await once(child, "exit").finally(async () => {
    clearInterval(looking);
    await stopping;
    child.stdio[3]?.destroy();
    cancelAtExit();
  });
  // Whatever its status, a command that was stopped may not have loaded the release.
  if (stopping !== undefined) throw new Error("The command was stopped, since the endpoint has moved on.");
  if (status !== 0) throw new Error(`The command ended with ${endedBy ?? `status ${status}`}.`);
}

/** Prints a line for each release, until a signal ends it. That is a success. */
export async function runSidecar(
  { client, view, globals, print }: Invocation,
  dir: string,
  { exec, ...options }: FollowOptions & { exec?: string },
  describe: (update: Update) => string,
): Promise<void> {
  const signal = interruption();
  const load = exec ? (update: Update) => runFor(update, exec, Boolean(globals.json), signal) : undefined;
  try {
    for await (const update of client.follow(dir, { ...options, ...view, signal, load, keepPrevious: !exec })) {
      view.finish();
      print(update, [describe(update)]);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}
