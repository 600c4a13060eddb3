import type { Command } from "commander";
import { counted, formatSize } from "../../protocol/quantities.ts";
import type { Endpoint, Release, Warmth } from "../../protocol/wire/endpoints.ts";
import { invocationOf } from "../invocation.ts";
import { formatModels, percent, table } from "../text.ts";

function releaseRow({ id, state, models, files, bytes }: Release): string[] {
  return [state, id, formatModels(models), `${counted(files, "file")}, ${formatSize(bytes)}`];
}

function warmthCell({ warm, problem, readyBytes, bytes }: Warmth): string {
  const word = warm ? (readyBytes === bytes ? "warm" : "on demand") : problem ? "held" : "warming";
  return `${word} ${percent(readyBytes, bytes)}`;
}

export function describeEndpoint({ name, models, lazy, live, next, regions }: Endpoint): string[] {
  const grid = [
    ["REGION", "LIVE", ...(next ? ["NEXT"] : []), "VOLUME", "USED"],
    ...regions.map((region) => [
      region.region,
      warmthCell(region.live),
      ...(region.next ? [warmthCell(region.next)] : []),
      region.volume,
      `${formatSize(region.usedBytes)} of ${formatSize(region.size)}`,
    ]),
  ];
  const problems = regions.flatMap(({ region, live, next }) => {
    const problem = next?.problem ?? live.problem;
    return problem ? [`${region} is held: ${problem}`] : [];
  });
  const body = [
    ...table([live, ...(next ? [next] : [])].map(releaseRow)),
    ...(regions.length > 0 ? table(grid) : ["It has no regions, so workers read from the home volume."]),
    ...problems,
  ];
  return [`${name} mounts ${models.join(", ")}${lazy ? " (lazy)" : ""}`, ...body.map((line) => `  ${line}`)];
}

export function addStatusCommand(program: Command): void {
  const command = program
    .command("status")
    .description("show how warm each region is")
    .argument("[endpoint]", "default: all of them");
  command.action(async (name: string | undefined) => {
    const { client, print } = invocationOf(command);
    const endpoints = name === undefined ? await client.listEndpoints() : [await client.status(name.trim())];
    const lines = endpoints.flatMap((endpoint) => ["", ...describeEndpoint(endpoint)]).slice(1);
    print(
      name === undefined ? endpoints : endpoints[0],
      lines.length > 0 ? lines : ["There are no endpoints yet. `warmstart deploy` makes one."],
    );
  });
}
