import { counted, formatSize, percent, sum } from "../../../protocol/quantities.ts";
import type { ColdStartFigures, StuckList } from "../../../protocol/wire/monitoring.ts";
import type { CliCommand } from "../command.ts";
import { describeEndpoint, NO_ENDPOINTS } from "../rollouts.ts";
import { joined, type Line } from "../text.ts";

const PLACES = { disk: "disk", network: "network volumes", global: "global volumes", external: "external volumes" };

/** The reports of one endpoint's pulls over a day. */
function describeColdStarts(figures: ColdStartFigures): Line[] {
  const { count, failures, medianSeconds, p95Seconds, sources, bytesFetched, bytesOnWire } = figures;
  const bytes = sum(Object.values(sources), Number);
  const shares = Object.entries(PLACES).flatMap(([source, place]) => {
    const part = sources[source as keyof typeof PLACES];
    return part > 0 ? `${percent(part, bytes)} from ${place}` : [];
  });
  const seconds = (value = 0): string => `${Number(value.toPrecision(2))} s`;
  const parts = [
    `${counted(count, "cold start")} in the last day${failures > 0 ? `, and ${failures} that failed` : ""}`,
    count > 0 && `median ${seconds(medianSeconds)}, 95% within ${seconds(p95Seconds)}`,
    shares.length > 0 && `bytes ${shares.join(", ")}`,
  ];
  return [
    `  ${joined(parts, "; ")}.`,
    bytesFetched > 0 &&
      `  They fetched ${formatSize(bytesFetched)}, with ${formatSize(bytesOnWire)} on the wire (${percent(bytesOnWire, bytesFetched)}).`,
  ];
}

/** Without the rollouts, which each endpoint's own lines tell of. */
function describeStuck({ items, more }: StuckList): Line[] {
  const lines = items.flatMap(({ kind, message, hint }) => (kind === "rollout" ? [] : [`  ${message}`, `    ${hint}`]));
  return lines.length > 0 ? ["", "Stuck in this account:", ...lines, more && "  There is more."] : [];
}

export function addStatus(program: CliCommand): void {
  program
    .subcommand("status", "show what is warm, and what is stuck")
    .description("show how warm each region is, how cold starts go, and what is stuck")
    .argument("[endpoint]", "only this endpoint (default: all of them)")
    .run(async ({ client, globals, print }, name?: string) => {
      const endpoints = name === undefined ? await client.listEndpoints() : [await client.status(name.trim())];
      if (globals.json) return print(name === undefined ? endpoints : endpoints[0], []);
      const [reported, stuck] = await Promise.all([client.coldStarts({ endpoint: name?.trim() }), client.stuck()]);
      const lines = endpoints.flatMap((endpoint) => {
        const figures = reported.endpoints.find((each) => each.endpoint === endpoint.name);
        return ["", ...describeEndpoint(endpoint), ...(figures ? describeColdStarts(figures) : [])];
      });
      print(undefined, [...(lines.length > 0 ? lines.slice(1) : [NO_ENDPOINTS]), ...describeStuck(stuck)]);
    });
}
