import type * as NodeDoctor from "../../server/runtimes/node/doctor.ts";
import type * as NodeRecovery from "../../server/runtimes/node/recover.ts";
import type * as NodeRuntime from "../../server/runtimes/node/start.ts";

export type Runtime = typeof NodeRuntime;

/** The command line's only way to the service's code. It is loaded late, so that `pull` starts without it. */
export function loadRuntime(): Promise<Runtime> {
  return import("../../server/runtimes/node/start.ts");
}

export function loadRecovery(): Promise<typeof NodeRecovery> {
  return import("../../server/runtimes/node/recover.ts");
}

export function loadDoctor(): Promise<typeof NodeDoctor> {
  return import("../../server/runtimes/node/doctor.ts");
}
