// Frees locks and leases when the process ends in mid-work, so that the next one need not wait for them to expire.

import { constants } from "node:os";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;
const cleanups = new Set<() => void>();
let isListening = false;

function cleanUp(): void {
  for (const cleanup of [...cleanups].reverse()) {
    try {
      cleanup();
    } catch {
      // What is left is taken over in a few seconds, as after kill -9.
    }
  }
  cleanups.clear();
}

/** If the program listens for the signal itself, it decides whether to end, and must not count this listener. */
function onSignal(signal: NodeJS.Signals): void {
  process.off(signal, onSignal);
  if (process.listenerCount(signal) > 0) {
    process.nextTick(() => isListening && process.prependListener(signal, onSignal));
    return;
  }
  cleanUp();
  process.kill(process.pid, signal);
}

function listen(): void {
  isListening = true;
  process.on("exit", cleanUp);
  // A container's first process is not ended by a signal that it does not handle.
  if (process.pid !== 1) for (const signal of SIGNALS) process.prependListener(signal, onSignal);
}

function stopIfIdle(): void {
  if (cleanups.size > 0) return;
  isListening = false;
  process.off("exit", cleanUp);
  for (const signal of SIGNALS) process.off(signal, onSignal);
}

/** Runs `cleanup`, the latest first, if the process exits or is ended by a signal. Gives a function that cancels it. */
export function atExit(cleanup: () => void): () => void {
  cleanups.add(cleanup);
  if (!isListening) listen();
  return () => {
    cleanups.delete(cleanup);
    // A signal that has been caught is delivered in the event loop's next turn, and would be lost with no listener.
    if (cleanups.size === 0) setImmediate(() => setImmediate(stopIfIdle));
  };
}

/** For a command, which should end on a signal even as a container's first process. */
export function exitOnSignals(): void {
  if (process.pid === 1)
    for (const signal of SIGNALS) process.on(signal, () => process.exit(128 + constants.signals[signal]));
}
