import type { PullReport } from "../../../../protocol/wire/monitoring.ts";
import { requireEndpoint } from "../../accounts/endpoints.ts";
import { type Caller, hiddenFrom } from "../../caller.ts";
import { findRegion } from "../../configuration/configuration.ts";
import type { Context } from "../../context.ts";

/** Counts a pull. For a worker key that takes no statement: the next flush writes it, with all the others. */
export async function acceptReport(ctx: Context, caller: Caller, name: string, report: PullReport): Promise<void> {
  if (caller.role === "worker" && caller.endpoint !== name) throw hiddenFrom(caller, `endpoint "${name}"`);
  const endpointId = caller.endpointId ?? (await requireEndpoint(ctx.db, caller.accountId, name)).id;
  const region = findRegion(ctx.configuration.regions, report.region ?? "")?.name ?? "";
  ctx.memory.tally.reported({ endpointId, release: report.release, region }, report);
}
