// The command line's only way to the service's code. It is loaded late, so that `pull` starts without it.
import type * as NodeDoctor from "../../server/runtimes/node/doctor.ts";
import type * as NodeRecovery from "../../server/runtimes/node/recover.ts";
import type * as NodeRuntime from "../../server/runtimes/node/start.ts";

export type Started = Awaited<ReturnType<typeof NodeRuntime.start>>;

export const loadRuntime = (): Promise<typeof NodeRuntime> => import("../../server/runtimes/node/start.ts");
export const loadRecovery = (): Promise<typeof NodeRecovery> => import("../../server/runtimes/node/recover.ts");
export const loadDoctor = (): Promise<typeof NodeDoctor> => import("../../server/runtimes/node/doctor.ts");
