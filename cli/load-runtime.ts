import type * as NodeDoctor from "../runtimes/node/doctor.ts";
import type * as NodeRecovery from "../runtimes/node/recover.ts";
import type * as NodeRuntime from "../runtimes/node/start.ts";

export type Runtime = typeof NodeRuntime;

/** The command line's only way to the service's code. It is loaded late, so that `pull` starts without it. */
export function loadRuntime(): Promise<Runtime> {
  return import("../runtimes/node/start.ts");
}

export function loadRecovery(): Promise<typeof NodeRecovery> {
  return import("../runtimes/node/recover.ts");
}

export function loadDoctor(): Promise<typeof NodeDoctor> {
  return import("../runtimes/node/doctor.ts");
}
